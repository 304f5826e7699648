"""The English for why a package is held back."""

from cudalock.model import held_back as p
from cudalock.model.causes import Code
from cudalock.model.values import Value, english

_FIXED: dict[type[Value], str] = {
    p.DependenciesUnfit: "its dependencies do not fit with the rest",
    p.NoWheelForPython: "some wheel has no build for it",
    p.WheelsNeedIt: "the wheels need that",
}


@english.register
def _fixed(reason: p.DependenciesUnfit | p.NoWheelForPython | p.WheelsNeedIt) -> str:
    return _FIXED[type(reason)]


@english.register
def _faults(faults: p.Faults) -> str:
    problems = {cause.code: str(cause.problem) for cause in faults.causes if cause.package}
    if Code.GLIBC_TOO_OLD in problems:  # The same old distro, said twice.
        problems.pop(Code.LIBSTDCXX_TOO_OLD, None)
    return f"that {'; '.join(problems.values())}" if problems else str(faults.causes[0])


@english.register
def _requires(reason: p.Requires) -> str:
    start = f"that requires {', which requires '.join(reason.chain)}" if reason.chain else ""
    if reason.fault:
        return f"{start}, and {reason.fault}"
    return f"{start}, but {reason.rival}" if reason.rival else start


@english.register
def _nor(reason: p.Nor) -> str:
    return f"{reason.of_host}. Nor {reason.version}: {reason.other}"


def held_back_line(held: p.HeldBack) -> str:
    return f"{held.name} {held.version}, not {held.newest}: {held.reason}"
