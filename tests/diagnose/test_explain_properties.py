"""Every fix that is offered resolves, and every conflict that is reported is minimal."""

from itertools import combinations
from pathlib import Path

import tomlkit
from hypothesis import given, settings
from hypothesis import strategies as st

from cudalock.diagnose.explain.refusal import resolve_or_explain
from cudalock.errors import Incompatible
from support.fakes import publish_torch_family
from support.universes import HOST, MemoryRepository, all_solutions, random_case, request_for


def larger_case(random):
    """Without yanked releases, which a requirement can make available as well as rule out."""
    universe, roots = random_case(random)
    for release in (release for releases in universe.values() for release in releases.values()):
        release["state"] = release["state"].replace("yanked", "fit")
    return universe, list(dict.fromkeys([*roots, *random_case(random)[1]]))


@settings(max_examples=100)
@given(st.randoms(use_true_random=True).map(larger_case))
def test_conflicts_between_requirements_are_exactly_those_of_brute_force(case):
    universe, roots = case

    def solvable(requirements):
        return next(all_solutions(universe, requirements), None) is not None

    try:
        resolve_or_explain(request_for(roots), HOST, MemoryRepository(universe))
    except Incompatible as error:
        refusal = error
    else:
        return
    smallest = []
    for size in range(1, len(roots) + 1):
        for subset in map(frozenset, combinations(roots, size)):
            if not any(each <= subset for each in smallest) and not solvable(subset):
                smallest.append(subset)
    reported = {frozenset(each) for cause in refusal.causes for each in cause.conflicts}
    assert reported == set(smallest)
    assert all(solvable(fix.requirements) for fix in refusal.fixes)


PYTHONS = ("3.11", "3.12")
requests = st.lists(
    st.sampled_from(
        [
            *("torch", "torch==2.0.1", "torch==2.1.2", "torch==2.8.0", "torch>=2.11"),
            *("torchvision==0.20.1", "torchvision==0.26.0", "numpy>=2"),
        ]
    ),
    min_size=1,
    max_size=3,
    unique=True,
)
hosts = st.fixed_dictionaries(
    {
        "driver": st.sampled_from(["470.256.02", "535.183.01", "575.57.08", "595.45"]),
        "gpus": st.sampled_from(["3.7", "6.1", "7.0", "8.0", "12.0"]),
        "glibc": st.sampled_from(["2.17", "2.35"]),
        "python": st.sampled_from(PYTHONS),
    }
)
LABELS = {"driver": "driver", "gpus": "compute", "glibc": "glibc", "python": "Python"}


def test_conflicts_with_the_host_are_minimal_and_their_fixes_resolve(index, cudalock, for_linux):
    publish_torch_family(index)

    def explain(requirements, facts):
        table = {"platform": "linux-x86_64", "glibc": "2.40", **facts}
        table |= {
            "unknown": ["distro", "driver"],
            "gpus": facts.get("gpus", [{"capability": "unknown"}]),
        }
        Path("host.toml").write_text(tomlkit.dumps(table))
        return cudalock("explain", *requirements, "--host", "host.toml", "--json")

    def works(members, host):
        """On a host with no other fault, and on any Python unless that is a member."""
        facts = {k: v for k, v in host.items() if any(m.startswith(LABELS[k]) for m in members)}
        requirements = [member for member in members if " " not in member]
        pythons = [facts["python"]] if "python" in facts else PYTHONS
        results = (explain(requirements, facts | {"python": python}) for python in pythons)
        return not requirements or any(result.code == 0 for result in results)

    @settings(max_examples=25)
    @given(requests, hosts)
    def check(requirements, host):
        answer = explain(requirements, host).json
        assert answer["compatible"] or answer["fixes"]
        for fix in answer["fixes"]:
            assert cudalock("resolve", *fix["args"]).code == 0
        for conflict in {
            tuple(c) for cause in answer["causes"] for c in cause.get("conflicts", ())
        }:
            assert not works(conflict, host)
            assert all(works(set(conflict) - {member}, host) for member in conflict)

    check()
