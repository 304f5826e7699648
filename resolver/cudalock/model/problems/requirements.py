"""Requirements that nothing meets, or that disagree, among wheels and among conda's packages."""

from cudalock.model.causes import Code, Demand, Problem, Qualified
from cudalock.model.host import Python
from cudalock.model.problems.releases import PythonMisfit
from cudalock.model.values import Detail, Value


class Published(Value):
    """The releases that a package has: its oldest and newest, its only one, or none."""

    name: str
    span: tuple[str, ...]


class Disagreement(Problem):
    code: Code
    demands: tuple[Demand, ...]


class NoMatch(Problem, code=Code.NO_BUILD):
    """No release matches. It is said of the package that `is_declared` by, or else of its own."""

    requirement: str
    is_declared: bool
    cutoff: str
    published: Detail[Published]


class NotInBase(Problem, code=Code.VERSION_CONFLICT):
    demand: Demand
    published: Published


class NotInChannels(Problem, code=Code.NO_BUILD):
    """A wheel requires a release of a project that conda installs, and conda has none."""

    requirement: str
    cutoff: str
    demand: Detail[Demand]
    published: Detail[Published]


class NoCondaMatch(Problem, code=Code.NO_BUILD):
    spec: str
    subdir: str
    name: Detail[str]
    versions: Detail[tuple[str, ...]]


class CondaConflict(Problem, code=Code.VERSION_CONFLICT):
    specs: tuple[str, ...]
    cutoff: str
    account: Detail[str]
    """The explanation that conda's solver gives."""


class FitsOnlyForCpu(Problem, code=Code.CPU_BUILD):
    account: Detail[str]


class HasCudaBuild(Problem, code=Code.CPU_BUILD):
    name: str


class NotThatPython(PythonMisfit):
    specs: tuple[str, ...]
    python: Python


class NoCondaPython(PythonMisfit):
    """The channels lack a package's build for that Python, or with `is_python` Python itself."""

    python: Python
    is_python: bool
    fitting: Detail[Python | None]


class UnfitForPython(PythonMisfit):
    python: Python


class UnfitForTheRest(Problem, code=Code.VERSION_CONFLICT): ...


class RuledOut(Problem, code=Code.VERSION_CONFLICT):
    requirement: str


class NotTogether(Problem, code=Code.VERSION_CONFLICT):
    other: str


class FromConda(Qualified): ...
