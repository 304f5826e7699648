"""The needs that are in force, as the loop learns them and gives up soft ones."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cudalock.model.causes import Cause
from cudalock.solve.need import Aim, Need, Preference
from cudalock.solve.offers.offer import Offer
from cudalock.solve.solution import Proof, Solution


class GivenUp(NamedTuple):
    proof: Proof
    doubts: int
    """How many doubts had been cleared by then. Clearing another may make room for it."""


class NeedSet:
    """A new preference is on trial, with its guards, until it is granted or given up."""

    def __init__(self, roots: Iterable[Need]) -> None:
        self._roots = list(roots)
        self._learned: dict[Offer, list[Need]] = {}
        self._known: set[Need] = set()
        self.preferences = dict.fromkeys(need.preference for need in self._roots if need.preference)
        """The preferences in force, strongest first."""
        self.trials: dict[Preference, Solution] = {}
        """The preferences on trial, each with the solution to go back to."""
        self.given_up: dict[Preference, GivenUp] = {}
        self._stages: dict[Preference, int] = {}

    @property
    def roots(self) -> list[Need]:
        return list(self.in_force(self._roots))

    def of(self, release: Offer) -> list[Need]:
        """Returns what the checks have found that a release needs."""
        return self._learned.get(release, [])

    def faults(self, release: Offer) -> tuple[Cause, ...]:
        learned = self._learned.get(release)  # A search asks at every step, and most have none.
        return tuple(cause for need in learned for cause in need.faults) if learned else ()

    def in_force(self, needs: Iterable[Need]) -> Iterator[Need]:
        for need in needs:
            if need.doubt and need.doubt in self.preferences:
                yield need.with_doubts
            elif not need.preference or need.preference in (
                self.trials if need.is_guard else self.preferences
            ):
                yield need

    def is_open(self, preference: Preference) -> bool:
        """Returns whether a preference is worth making."""
        earlier = self.given_up.get(preference)
        return preference not in self.preferences and not (
            earlier and earlier.doubts == self._doubts
        )

    def learn(self, needs: Iterable[Need], solution: Solution, stage: int) -> bool:
        """Adds the needs, and returns whether any was new.

        `stage` is the place in the loop's order of the check that has found them in `solution`.
        """
        new = [need for need in dict.fromkeys(needs) if need not in self._known]
        for need in new:
            if need.preference and need.preference not in self.preferences:
                self._try(need.preference, solution, stage)
            self._known.add(need)
            (self._learned.setdefault(need.by, []) if need.by else self._roots).append(need)
        return bool(new)

    def grant(self) -> None:
        """End the trials."""
        self.trials.clear()

    def weakest(self, proof: Proof) -> Preference | None:
        """Returns the newest of the preferences that a proof rests on, or None if there is none.

        Any proof rests on a trial, since there was a solution before. And since no preference is
        worth compiling for, it may rest on the pins that are kept without naming one.
        """
        stuck = {need.preference for end in proof.dead_ends for need in end.needs}
        kept = [preference for preference in self.preferences if preference.aim is Aim.KEEP_PIN]
        # No pin is worth keeping if something does not import with it.
        is_for_import = any(preference.aim is Aim.IMPORT for preference in self.trials)
        in_the_way = {*stuck, *proof.preferences}.intersection(kept) if is_for_import else ()
        for suspects in (in_the_way, self.trials, stuck, proof.preferences, kept):
            if found := [preference for preference in self.preferences if preference in suspects]:
                return found[-1]
        return None

    def give_up(self, preference: Preference, proof: Proof) -> Solution | None:
        """Return the solution that there was before its trial."""
        del self.preferences[preference]
        self._roots = [need for need in self._roots if need.preference != preference]
        self.given_up[preference] = GivenUp(proof, self._doubts)
        return self.trials.pop(preference, None)

    @property
    def _doubts(self) -> int:
        return sum(preference.aim is Aim.CLEAR_DOUBT for preference in self.preferences)

    def _try(self, preference: Preference, solution: Solution, stage: int) -> None:
        """Starts a trial, and ends those of its own and earlier checks, which have succeeded.

        The newest release is sought anew within each later trial, so that does not end those.
        """
        for other in list(self.trials):
            if stage >= self._stages[other]:
                del self.trials[other]
        self.preferences[preference] = None
        self.trials[preference] = solution
        self._stages[preference] = stage
