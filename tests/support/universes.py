"""Small random universes of packages, held in memory, and their solutions by brute force."""

from functools import cache
from itertools import product

from hypothesis import strategies as st
from packaging.requirements import Requirement
from packaging.version import Version

from cudalock.model.host import Host, Python
from cudalock.model.metadata import Metadata
from cudalock.model.request import Request
from cudalock.net.settings import IndexSettings
from cudalock.net.simple import DistFile
from support.packages import metadata_text

HOST = Host("test", "linux-x86_64", Python(11), glibc=Version("2.35"), gpus=())
NAMES = "abcde"
parsed = cache(Requirement)


class MemoryRepository:
    """`universe[name][version]` has `requires`, `extra` (what `[x]` adds) and `state`."""

    def __init__(self, universe):
        self.universe = universe
        self.indexes, self.settings = self, IndexSettings(has_public_indexes=False)
        self.torch_index_failures = self.publisher_failures = self.passed_over = {}

    def files(self, name):
        return [
            DistFile(
                f"{name}-{version}-py3-none-any.whl",
                f"memory:{name}/{version}",
                requires_python=">=4" if release["state"] == "unfit" else None,
                yanked="" if release["state"] == "yanked" else None,
            )
            for version, release in self.universe[name].items()
        ]

    def metadata(self, file, python, day_end=None):
        name, version = file.url.removeprefix("memory:").split("/")
        release = self.universe[name][version]
        requires = [*release["requires"], *(f"{r}; extra == 'x'" for r in release["extra"])]
        return Metadata.parse(metadata_text(name, version, requires, extras=["x"]))

    def remember(self, kind, _, compute, **__):
        if kind.startswith("python-answer"):
            return compute()
        assert kind.startswith("python-files")
        return []

    def speculate(self, work):
        pass

    def sha256(self, file):
        return "0" * 64

    def size(self, file):
        return 1


def is_solution(universe, roots, pins, pinned=any):
    """Written apart from the solver: exactly the needed packages, each acceptable.

    A yanked release is acceptable if any requirement on it is an exact pin. The solver promises
    to find one only if all are.
    """
    pending, seen, exact = list(map(parsed, roots)), set(), {name: [] for name in pins}
    for requirement in pending:
        version = pins.get(requirement.name)
        if version is None or not requirement.specifier.contains(version, prereleases=True):
            return False
        exact[requirement.name].append(str(requirement.specifier).startswith("=="))
        for part in ("requires", "extra") if requirement.extras else ("requires",):
            if (requirement.name, part) not in seen:
                seen.add((requirement.name, part))
                pending += map(parsed, universe[requirement.name][version][part])
    states = {name: universe[name][version]["state"] for name, version in pins.items()}
    return {name for name, _ in seen} == set(pins) and all(
        state == "fit" or (state == "yanked" and pinned(exact[name]))
        for name, state in states.items()
    )


def all_solutions(universe, roots):
    for versions in product(*([None, *releases] for releases in universe.values())):
        pins = {name: version for name, version in zip(universe, versions, strict=True) if version}
        if is_solution(universe, roots, pins, pinned=all):
            yield pins


def random_case(random):
    def requirement():
        bound = random.choice(["", "", ">=", "<", "==", "!=", "<="])
        extra = random.choice(["", "", "", "[x]"])
        return f"{random.choice(NAMES)}{extra}{bound}{random.choice('123') if bound else ''}"

    def release():
        return {
            "requires": [requirement() for _ in range(random.choice([0, 1, 1, 2]))],
            "extra": [requirement() for _ in range(random.choice([0, 0, 1]))],
            "state": random.choice(["fit"] * 8 + ["unfit", "yanked"]),
        }

    versions = [["1", "2", "3"]] * 3 + [["1", "2", "3rc1"], ["2", "3"]]
    universe = {name: {v: release() for v in random.choice(versions)} for name in NAMES}
    return universe, [requirement() for _ in range(random.randint(1, 3))]


cases = st.randoms(use_true_random=True).map(random_case)


def request_for(roots):
    return Request(tuple(map(Requirement, roots)))
