"""The loop against brute force, with undeclared needs, soft evidence and several targets."""

from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from unittest.mock import patch

from hypothesis import example, given, settings
from hypothesis import strategies as st
from packaging.version import Version

from cudalock.errors import Incompatible
from cudalock.lock.lockfile import parse_lock
from cudalock.lock.targets import Target, aligned, differing
from cudalock.lock.write import lock_text
from cudalock.model.causes import Code, Finding, Quoted
from cudalock.model.earlier import Earlier
from cudalock.solve.checks.pairs import PairCheck
from cudalock.solve.resolve import resolve
from support.universes import (
    HOST,
    NAMES,
    MemoryRepository,
    all_solutions,
    cases,
    is_solution,
    parsed,
    random_case,
    request_for,
)

randoms = st.randoms(use_true_random=True)


@dataclass(frozen=True)
class Misfit:
    """One release of a package does not work with some releases of another."""

    name: str
    version: str
    partner: str
    bad: frozenset[str]
    hard: bool

    def is_in(self, pins):
        return pins.get(self.name) == self.version and pins.get(self.partner) in self.bad


@dataclass(frozen=True)
class Rule:
    misfit: Misfit
    release: object

    def finding(self, other):
        cause = self.release.has(
            Quoted(Code.TORCH_ABI, f"does not work with {self.misfit.partner}")
        )
        is_bad = str(other.version) in self.misfit.bad
        return Finding(cause, self.misfit.hard) if is_bad else None


def resolved_with(misfits, universe, roots):
    """As with a wheel's symbols, a misfit shows only once its release is chosen."""

    class Hidden(PairCheck):
        def read(self, release, solution):
            if release not in found:
                found[release] = [
                    self.need(release, each.partner, "misfit", Rule(each, release))
                    for each in misfits
                    if (each.name, each.version) == (release.name, str(release.version))
                ]
            return found[release]

    found = {}
    with patch("cudalock.solve.start.PAIR_CHECKS", (Hidden,)):
        return resolve(request_for(roots), HOST, MemoryRepository(universe))


def random_misfit(random, universe, *, hard):
    name, partner = random.sample(NAMES, 2)
    bad = random.sample(list(universe[partner]), random.randint(1, len(universe[partner])))
    return Misfit(name, random.choice(list(universe[name])), partner, frozenset(bad), hard)


def pins_of(resolution):
    return {pin.name: str(pin.version) for pin in resolution.pins}


@settings(max_examples=300)
@given(cases, randoms)
def test_only_hard_needs_refuse_and_each_doubt_that_stays_is_said(case, random):
    universe, roots = case
    misfits = [random_misfit(random, universe, hard=random.random() < 0.5) for _ in range(12)]
    hard = [each for each in misfits if each.hard]
    solutions = [s for s in all_solutions(universe, roots) if not any(m.is_in(s) for m in hard)]
    try:
        resolution = resolved_with(misfits, universe, roots)
    except Incompatible as refusal:
        assert not solutions
        assert refusal.causes
        return
    pins = pins_of(resolution)
    assert is_solution(universe, roots, pins)
    assert not any(each.is_in(pins) for each in hard)
    warned = {(w.package, w.problem.says) for w in resolution.warnings if w.code is Code.TORCH_ABI}
    assert warned == {
        (each.name, f"does not work with {each.partner}") for each in misfits if each.is_in(pins)
    }


@settings(max_examples=300)
@given(cases, randoms)
@example(random_case(Random(2537720183)), Random(0))
def test_a_doubt_moves_a_dependency_that_is_free_and_costs_no_requested_release(case, random):
    universe, roots = case
    solutions = list(all_solutions(universe, roots))
    plain = pins_of(resolved_with([], universe, roots)) if solutions else {}
    requested = {parsed(root).name for root in roots}
    if len(free := sorted(plain.keys() - requested)) < 2:
        return
    name, partner = random.sample(free, 2)
    doubt = Misfit(name, plain[name], partner, frozenset([plain[partner]]), hard=False)
    pins = pins_of(resolved_with([doubt], universe, roots))
    assert all(Version(pins[each]) >= Version(plain[each]) for each in requested)
    if doubt.is_in(pins):
        # Then no other release of the partner would have done, with all else left as it is.
        others = (s for s in solutions if s == {**pins, partner: s.get(partner)} and s != pins)
        assert not any(universe[partner][s[partner]]["state"] == "fit" for s in others)


@dataclass(frozen=True)
class MemoryTarget(Target):
    universe: dict
    roots: list

    @classmethod
    def solved(cls, universe, roots, earlier=None):
        request = replace(request_for(roots), earlier=earlier or Earlier())
        return cls(resolve(request, HOST, MemoryRepository(universe)), True, universe, roots)

    @property
    def lock(self):
        path = Path("pylock.toml")
        return parse_lock(path, lock_text(path, request_for(self.roots), HOST, self.resolution))

    def again(self, earlier, only_binary=()):
        return self.solved(self.universe, self.roots, earlier)


@settings(max_examples=100)
@given(cases, randoms)
def test_a_target_that_can_use_more_follows_the_one_that_can_use_less(case, random):
    wide, roots = case
    narrow = {
        name: {v: r | {"state": "unfit"} if random.random() < 0.25 else r for v, r in own.items()}
        for name, own in wide.items()
    }
    if not any(all_solutions(narrow, roots)):
        return
    universes = random.sample([wide, narrow], 2)
    targets = aligned([MemoryTarget.solved(universe, roots) for universe in universes])
    for target in targets:
        assert is_solution(target.universe, roots, pins_of(target.resolution))
    assert not differing(targets)
