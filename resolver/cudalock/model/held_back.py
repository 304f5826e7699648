"""Why a package is not at its newest release, or that of its day."""

from dataclasses import dataclass

from cudalock.model.causes import Cause, Demand
from cudalock.model.values import Value


class Faults(Value):
    """The better release has these problems itself."""

    causes: tuple[Cause, ...]


class Requires(Value):
    """The better release starts a chain of requirements, which ends in a fault or a `rival`."""

    chain: tuple[str, ...]
    fault: Cause | Faults | None = None
    rival: Demand | None = None


class Nor(Value):
    """The host rules out the best release, and something else the best `version` that it runs."""

    of_host: "Reason"
    version: str
    other: "Reason"


class DependenciesUnfit(Value): ...


class NoWheelForPython(Value): ...


class WheelsNeedIt(Value): ...


Reason = (
    Cause | Demand | Faults | Requires | Nor | DependenciesUnfit | NoWheelForPython | WheelsNeedIt
)


@dataclass(frozen=True)
class HeldBack:
    name: str
    version: str
    newest: str
    reason: Reason
    is_of_system: bool = False
    """Whether the host's glibc or libstdc++ is the reason."""
    is_dated: bool = False
    """Whether `newest` is the release of the package's day, which may be the older one."""
