"""The English for causes, held-back reasons and fixes: a module for each of the model's."""

from typing import NamedTuple

from cudalock.model.causes import Advice, Cause, Problem, Qualified, Quoted
from cudalock.model.problems.host import MissingLibrary
from cudalock.model.problems.installed import Beside, OnlyWithVariables, Without
from cudalock.model.problems.releases import CutOff, InOptionalCode, NoBackEnd, OnlyInPart, OnUse
from cudalock.model.problems.requirements import FromConda
from cudalock.model.values import english
from cudalock.report.problems import advice, host, installed, pairs, releases, requirements
from cudalock.report.problems.held_back import held_back_line
from cudalock.report.problems.words import Words

__all__ = ["Wording", "held_back_line", "wording"]

_SUBJECTS = (
    host.of_gpu,
    host.of_system,
    releases.without_facts,
    releases.of_files,
    releases.of_accelerator,
    releases.of_sources,
    pairs.of_binaries,
    pairs.of_torch,
    pairs.of_python_code,
    requirements.of_wheels,
    requirements.of_conda,
    installed.of_lock,
    installed.of_validation,
    installed.of_environment,
    installed.of_program,
)


class Wording(NamedTuple):
    """The texts of one cause, as the JSON output and the Python API give them."""

    message: str
    found: str
    needed: str
    source: str


def wording(cause: Cause) -> Wording:
    says, found, _ = _words(cause.problem)
    message = " ".join(filter(None, (cause.package, cause.version, says)))
    return Wording(message, cause.found or found, _needed(cause), cause.source)


@english.register
def _message(cause: Cause) -> str:
    return wording(cause).message


@english.register
def _says(problem: Problem) -> str:
    return _words(problem).says


english.register(Advice, advice.instruction)


def _needed(cause: Cause) -> str:
    if cause.folded:
        newest, *others = dict.fromkeys(map(_needed, cause.folded))
        return f"{newest} (for {cause.folded[0].version})" if others else newest
    return cause.needed or _words(cause.problem).needed or " and ".join(map(str, cause.demands))


def _words(problem: Problem) -> Words:
    match problem:
        case Quoted(_, says, needed):
            return Words(says, needed=needed)
        case Qualified(inner) | OnlyInPart(rest=inner):
            words = _words(inner)
            return words._replace(says=_qualified(problem, words))
    return next(filter(None, (subject(problem) for subject in _SUBJECTS)))


def _qualified(problem: Problem, inner: Words) -> str:
    match problem:
        case CutOff(cutoff=cutoff):
            return f"{inner.says}, except for what {cutoff} leaves out"
        case OnlyInPart(library=library):
            return f"can run only part of {library}: the rest {inner.says}"
        case OnUse(library=library):
            return f"fails where it uses {library}: that {inner.says} (it needs {inner.needed})"
        case NoBackEnd(MissingLibrary(is_host_known=False)):
            return inner.says
        case NoBackEnd():
            return f"has no back end that loads; one {inner.says}"
        case InOptionalCode():
            return f"has optional code that will not load, since it {inner.says}"
        case FromConda():
            return f"from conda {inner.says}"
        case OnlyWithVariables(variables=variables):
            return f"{inner.says}, and works only with your {' and '.join(variables)}"
        case Beside(other=other):
            return f"{inner.says} beside {other}"
        case Without(package=package):
            return f"{inner.says} without {package}"
    raise NotImplementedError(problem)
