"""Several machines as one target: the least of each fact, with each kind kept for the rules."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from cudalock.host import rules
from cudalock.host.platforms import macos_version
from cudalock.model.causes import Cause, Code
from cudalock.model.host import Facts, Gpu, Host
from cudalock.model.problems.host import FailsOnGpu, NoKernels
from cudalock.model.toolchains import Toolchain

# What may differ between nodes of one kind.
_PARTICULAR = ("name", "libraries", "compilers", "sources")


def kinds_of(nodes: Iterable[Facts]) -> list[Facts]:
    """Returns the kinds of node, each named after its first and a count, as in `gpu-01+499`."""
    groups: dict[frozenset[tuple[str, object]], list[Any]] = {}
    for node in nodes:
        facts: dict[str, Any] = {fact: node[fact] for fact in node if fact not in _PARTICULAR}
        facts["gpus"] = facts.get("gpus") and frozenset(facts["gpus"])
        groups.setdefault(frozenset(facts.items()), []).append(node)
    return [_as_one(group) if group[1:] else group[0] for group in groups.values()]


def merged(hosts: Sequence[Host]) -> Host:
    """Returns the hosts as one. A fact that is unknown of one host is left to the others."""
    if not hosts[1:]:
        return hosts[0]

    def least(fact: str, key: Callable[[Any], Any] = lambda value: value) -> Any:
        return min(filter(None, (getattr(host, fact) for host in hosts)), key=key, default=None)

    oldest = min(hosts, key=lambda host: (not host.glibc, host.glibc or macos_version(host)))
    gpus: dict[Gpu, None] = {gpu: None for host in hosts for gpu in host.gpus or ()}
    has_own_cuda = any(host.driver_cuda for host in hosts)
    return replace(
        oldest,
        name=f"{len(hosts)} kinds of host",
        python=least("python", lambda python: (python.minor, python.patch or 0)),
        musl=least("musl"),
        glibcxx=least("glibcxx"),
        cxxabi=least("cxxabi"),
        vc_runtime=least("vc_runtime"),
        driver=least("driver", lambda driver: (*driver.parts, float("inf"))),
        driver_cuda=min(filter(None, map(rules.ceiling, hosts))) if has_own_cuda else None,
        driver_problem=least("driver_problem"),
        gpus=tuple(gpus) if gpus or all(host.gpus == () for host in hosts) else None,
        other_gpus=tuple({gpu: None for host in hosts for gpu in host.other_gpus or ()}) or None,
        libraries=_common(host.libraries for host in hosts),
        toolchains=_oldest(each for host in hosts for each in host.toolchains or ()),
        compilers=_all_of(host.compilers for host in hosts),
        given=frozenset().union(*(host.given for host in hosts)),
        kinds=tuple(hosts),
    )


def mapped(host: Host, change: Callable[[Host], Host]) -> Host:
    """Change a host, or each of a fleet's. Its Python is one for all."""
    if not host.kinds:
        return change(host)
    kinds = [change(replace(kind, python=host.python, given=host.given)) for kind in host.kinds]
    return merged(kinds)


def culprit(host: Host, cause: Cause) -> str:
    """Returns the name of the kind of host that a cause is about, or nothing."""
    problem = cause.root
    unfit = problem.gpu.capability if isinstance(problem, NoKernels | FailsOnGpu) else None
    tests: dict[Code, Callable[[Host], bool]] = {
        Code.GLIBC_TOO_OLD: lambda kind: (kind.glibc, kind.musl) == (host.glibc, host.musl),
        Code.DRIVER_TOO_OLD: lambda kind: rules.ceiling(kind) == rules.ceiling(host),
        Code.MISSING_LIBRARY: lambda kind: cause.wanted not in (kind.libraries or [cause.wanted]),
        Code.GPU_UNSUPPORTED: lambda kind: any(
            unfit and unfit == gpu.capability for gpu in kind.gpus or ()
        ),
    }
    kinds = filter(tests[cause.code], host.kinds) if cause.code in tests else ()
    return cause.host or next((kind.name for kind in kinds), "")


def _as_one(nodes: Sequence[Any]) -> Facts:
    facts = {**nodes[0], "name": f"{nodes[0]['name']}+{len(nodes) - 1}"}
    facts["sources"] = tuple(source for node in nodes for source in node.get("sources", ()))
    if "libraries" in facts:
        facts["libraries"] = _common(node.get("libraries") for node in nodes)
    if compilers := _all_of(node.get("compilers") for node in nodes):
        facts["compilers"] = compilers
    return facts


def _all_of(lists: Iterable[Sequence[str] | None]) -> tuple[str, ...] | None:
    return tuple(sorted({fact for each in lists for fact in each or ()})) or None


def _common(lists: Iterable[Sequence[str] | None]) -> tuple[str, ...] | None:
    known = [set(each) for each in set(map(tuple, filter(None, lists)))]
    return tuple(sorted(set.intersection(*known))) if known else None


def _oldest(toolchains: Iterable[Toolchain]) -> tuple[Toolchain, ...] | None:
    oldest: dict[str, Toolchain] = {}
    for each in toolchains:
        if each.name not in oldest or not each.reaches(oldest[each.name]):
            oldest[each.name] = each
    return tuple(sorted(oldest.values())) or None
