"""A search by resolvelib. Its answers are checked, and its refusals are not believed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import resolvelib
from resolvelib.resolvers import Criterion, ResolverException

from cudalock.solve.need import Candidate, Key, Need
from cudalock.solve.order import Order, StartOver
from cudalock.solve.solution import Solution
from cudalock.solve.universe import Universe

_MAX_ROUNDS = 20_000
_MAX_BACKJUMPS = 200


class _Absent(NamedTuple):
    """The choice to leave out a package that nothing brings in."""

    key: Key


_Choice = Candidate | _Absent


class _GiveUp(Exception):
    pass


def quick_search(universe: Universe) -> Solution | None:
    roots, order = universe.needs.roots, universe.order
    while not order.is_tangled:
        order.start()
        for root in roots:
            order.see(root)
        watcher = _Watcher(order)
        resolver = resolvelib.Resolver(_Provider(universe, watcher), watcher)
        try:
            mapping = resolver.resolve(roots, max_rounds=_MAX_ROUNDS).mapping
        except StartOver:
            continue
        except (ResolverException, _GiveUp, RecursionError):  # The last from a dependency cycle.
            return None
        return universe.verified({k: c for k, c in mapping.items() if isinstance(c, Candidate)})
    return None


class _Provider(resolvelib.AbstractProvider[Need, _Choice, Key]):
    def __init__(self, universe: Universe, watcher: "_Watcher") -> None:
        self._universe, self._watcher = universe, watcher
        self._order = universe.order
        # resolvelib asks about every need in every round.
        self._accepts = cache(Need.accepts)

    def identify(self, requirement_or_candidate: Need | _Choice) -> Key:
        each = requirement_or_candidate
        return each.on if isinstance(each, Need) else each.key

    def get_preference(
        self,
        identifier: Key,
        resolutions: Mapping[Key, _Choice],
        candidates: Mapping[Key, Iterator[_Choice]],
        information: Mapping[Key, Iterator[Any]],
        backtrack_causes: Sequence[Any],
    ) -> Any:
        return self._order.rank(identifier, (each.requirement for each in information[identifier]))

    def find_matches(
        self,
        identifier: Key,
        requirements: Mapping[Key, Iterator[Need]],
        incompatibilities: Mapping[Key, Iterator[_Choice]],
    ) -> Callable[[], Iterator[_Choice]]:
        wanted = list(requirements[identifier])
        ruled_out = set(incompatibilities[identifier])

        def choices() -> Iterator[_Choice]:
            found: Iterable[_Choice] = [_Absent(identifier)]
            if any(need.brings_in for need in wanted):
                found = self._universe.matches(identifier, wanted)
            return (choice for choice in found if choice not in ruled_out)

        return choices

    def is_satisfied_by(self, requirement: Need, candidate: _Choice) -> bool:
        if isinstance(candidate, _Absent):
            return not requirement.brings_in
        return self._accepts(requirement, candidate.release)

    def get_dependencies(self, candidate: _Choice) -> Iterator[Need]:
        if isinstance(candidate, Candidate):
            if self._watcher.backjumps and not candidate.release.is_wheel:
                raise _GiveUp  # It also goes back on bystanders, which are not worth a build.
            for need in self._universe.dependencies(candidate):
                self._order.see(need)
                yield need


class _Watcher(resolvelib.BaseReporter[Need, _Choice, Key]):
    def __init__(self, order: Order) -> None:
        self._order = order
        self.backjumps = 0

    def rejecting_candidate(self, criterion: Criterion[Need, _Choice], candidate: _Choice) -> None:
        self._order.rejected(candidate.key.name, (p.key.name for p in criterion.iter_parent() if p))

    def resolving_conflicts(self, causes: object) -> None:
        self.backjumps += 1
        if self.backjumps > _MAX_BACKJUMPS:
            raise _GiveUp
