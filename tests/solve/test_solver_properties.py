"""The solver against brute force, on small random universes held in memory."""

from itertools import combinations_with_replacement

import pytest
from hypothesis import given, settings
from packaging.requirements import Requirement
from packaging.version import Version

from cudalock.errors import Incompatible, NoAnswer
from cudalock.solve.catalog import Catalog
from cudalock.solve.need import Key, Need
from cudalock.solve.order import Order, StartOver
from cudalock.solve.resolve import resolve
from cudalock.solve.search.complete import complete_search, straight_search
from cudalock.solve.search.quick import quick_search
from cudalock.solve.solution import Proof
from cudalock.solve.start import prepared
from support.universes import HOST, MemoryRepository, all_solutions, cases, is_solution, request_for


@settings(max_examples=300)
@given(cases)
def test_an_answer_is_found_exactly_when_there_is_one(case):
    universe, roots = case
    solutions = list(all_solutions(universe, roots))
    try:
        resolution = resolve(request_for(roots), HOST, MemoryRepository(universe))
    except Incompatible as refusal:
        assert not solutions
        assert refusal.causes
        return
    pins = {pin.name: str(pin.version) for pin in resolution.pins}
    assert is_solution(universe, roots, pins)
    # No requested package could have been newer with everything else left as it is.
    for name in {Requirement(root).name for root in roots}:
        for other in solutions:
            newer = Version(other[name]) > Version(pins[name])
            ordinary = "rc" not in other[name] and universe[name][other[name]]["state"] == "fit"
            assert not (newer and ordinary and other == {**pins, name: other[name]})


@settings(max_examples=300)
@given(cases)
def test_the_complete_search_alone_agrees_with_brute_force(case):
    universe, roots = case
    catalog = Catalog(request_for(roots), HOST, MemoryRepository(universe))
    outcome = complete_search(prepared(catalog)[0])
    if isinstance(outcome, Proof):
        assert next(all_solutions(universe, roots), None) is None
    else:
        pins = {name: str(release.version) for name, release in outcome.releases.items()}
        assert is_solution(universe, roots, pins)


def plain(requires=()):
    return {"requires": list(requires), "extra": [], "state": "fit"}


def test_a_chain_deeper_than_the_stack_is_searched():
    universe = {f"p{n}": {"1": plain([f"p{n + 1}"])} for n in range(1100)} | {"p1100": {}}
    catalog = Catalog(request_for(["p0"]), HOST, MemoryRepository(universe))
    failure = complete_search(prepared(catalog)[0])
    assert [end.key.name for end in failure.dead_ends] == ["p1100"]


def test_a_search_that_would_not_end_stops_with_no_answer():
    # Eight packages that each need a hole of their own, and seven holes.
    pigeons = range(8)
    universe = {f"p{p}": {str(h): plain([f"h{h}=={p}"]) for h in range(7)} for p in pigeons}
    universe |= {f"h{h}": {str(p): plain() for p in pigeons} for h in range(7)}
    catalog = Catalog(request_for(f"p{p}" for p in pigeons), HOST, MemoryRepository(universe))
    with pytest.raises(NoAnswer, match=r"gave up after trying 500 releases, mostly of p\d"):
        complete_search(prepared(catalog)[0], max_steps=500)


def test_a_release_that_cannot_work_is_tried_only_once():
    # Every sdk accepts every core from its own version up, and only the oldest core fits.
    versions = range(1, 101)
    universe = {
        "sdk": {str(v): plain([f"core>={v}"]) for v in versions},
        "core": {str(v): plain(["http>=2"] if v > 1 else []) for v in versions},
        "http": {"1": plain(), "2": plain()},
    }
    catalog = Catalog(request_for(["sdk", "http<2"]), HOST, MemoryRepository(universe))
    solution = complete_search(prepared(catalog)[0], max_steps=350)
    assert {str(release.version) for release in solution.releases.values()} == {"1"}


@settings(max_examples=200)
@given(cases)
def test_the_straight_search_gives_resolvelibs_answer_or_none(case):
    universe, roots = case
    catalog = Catalog(request_for(roots), HOST, MemoryRepository(universe))
    straight = straight_search(prepared(catalog)[0])
    quick = quick_search(prepared(catalog)[0])
    assert not (straight and quick) or straight.pins == quick.pins


def test_bounds_leave_out_no_release_that_matches():
    versions = [
        "0.9",
        "1.0.dev1",
        "1.0rc1",
        "1",
        "1.0+cpu",
        "1.0.post1",
        "1.0.1",
        "1.1",
        "2.0a1",
        "2.0.0",
        "1!0.1",
    ]
    catalog = Catalog(
        request_for(["a"]), HOST, MemoryRepository({"a": dict.fromkeys(versions, plain())})
    )
    public = [version for version in versions if "+" not in version]
    clauses = [
        op + version for op in ("<", "<=", "==", "!=", ">=", ">", "===") for version in public
    ]
    clauses += ["==1.0+cpu", "==1.*", "!=1.0.*", "~=1.0", "~=1.0.0rc1"]
    for pair in combinations_with_replacement(clauses, 2):
        (need,) = catalog.as_roots(f"a{','.join(pair)}")
        assert list(catalog.named_by(need)) == list(filter(need.names, catalog.releases("a")))


def test_a_package_that_keeps_losing_moves_to_the_front_again():
    order = Order()
    needs = {name: Need(Key(name)) for name in "abc"}
    for need in needs.values():
        order.see(need)

    def lose(victim, times):
        order.start()
        for _ in range(times - 1):
            order.rejected(victim, ["a"])
        with pytest.raises(StartOver):
            order.rejected(victim, ["a"])
        return "".join(sorted(needs, key=lambda name: order.rank(Key(name), [needs[name]])))

    assert (lose("b", 5), lose("c", 5), order.is_tangled) == ("bca", "bca", False)
    assert (lose("c", 20), order.is_tangled) == ("cba", True)
