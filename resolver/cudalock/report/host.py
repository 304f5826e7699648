"""How a host is shown."""

from collections import Counter
from typing import Any

from cudalock.host import rules
from cudalock.host.hostfile import to_table
from cudalock.host.platforms import names_macos
from cudalock.model.host import NO_VC_RUNTIME, Host
from cudalock.model.listing import some

_LABELS = {
    "driver": "driver",
    "gpus": "GPU",
    "distro": "distro",
    "glibc": "glibc",
    "glibcxx": "libstdc++",
    "python": "Python",
    "platform": "platform",
}
_LINUX_ONLY = ("distro", "glibc", "glibcxx")


def host_json(host: Host) -> dict[str, Any]:
    facts = {key.replace("-", "_"): value for key, value in to_table(host).items()}
    facts = (
        dict.fromkeys(
            [*_LABELS, "driver_cuda", "driver_problem", "libraries", "toolchains", "compilers"]
        )
        | facts
    )
    facts |= {"kinds": list(map(host_json, host.kinds))} if host.kinds else {}
    facts |= {"gpu_obstacle": host.gpu_obstacle} if host.gpu_obstacle else {}
    return {**facts, "origins": {fact: host.origin(fact) for fact in _LABELS}}


def host_table(host: Host) -> list[str]:
    """A line for each fact."""
    if host.kinds:
        return [
            line
            for kind in host.kinds
            for line in (kind.name, *(f"  {x}" for x in host_table(kind)))
        ]
    rows = []
    for fact, value, origin in _facts(host):
        newest = rules.ceiling(host) if fact == "driver" else None
        shown = f"{value}, for CUDA up to {newest}" if newest else value
        rows.append((_LABELS[fact], origin if origin == "unknown" else f"{shown} ({origin})"))
    if host.vc_runtime:
        version = "none" if host.vc_runtime == NO_VC_RUNTIME else host.vc_runtime
        rows.append(("Visual C++", f"{version} ({host.origin('vc_runtime')})"))
    if host.libraries is not None:
        rows.append(("libraries", f"{len(host.libraries)} visible ({host.origin('libraries')})"))
    if host.toolchains:
        rows.append(("toolchains", f"{_toolchains(host)} ({host.origin('toolchains')})"))
    if host.compilers:
        rows.append(("compilers", f"{', '.join(host.compilers)} ({host.origin('compilers')})"))
    if host.driver_problem:
        rows.append(("problem", host.driver_problem))
    if host.gpu_obstacle:
        rows.append(("note", host.gpu_obstacle))
    return [f"{label:<10} {text}" for label, text in rows]


def host_summary(host: Host, *, with_python: bool = True) -> list[str]:
    title = (
        f"Hosts, with the least of {some([k.name for k in host.kinds], 6)}"
        if host.kinds
        else "Host"
    )
    return [title, *(f"  {part}" for part in _by_origin(host, with_python))]


def host_line(host: Host, *, with_python: bool = True) -> str:
    return f"host: {'; '.join(_by_origin(host, with_python))}"


def _by_origin(host: Host, with_python: bool) -> list[str]:
    groups: dict[str, list[str]] = {"given": [], "detected": [], "unknown": []}
    for fact, value, origin in _facts(host):
        if fact == "python" and not with_python:
            continue
        if origin == "unknown":
            text = _LABELS[fact]
        elif value == "none":
            text = f"no {_LABELS[fact]}"
        else:
            text = f"{_LABELS[fact]} {value}" if fact in ("driver", "glibc", "python") else value
        groups[origin].append(text)
    if host.toolchains:
        groups[host.origin("toolchains")].append(_toolchains(host))
    groups["note"] = [host.gpu_obstacle] if host.gpu_obstacle else []
    return [f"{origin}: {', '.join(texts)}" for origin, texts in groups.items() if texts]


def _toolchains(host: Host) -> str:
    return ", ".join(f"{each.name} {each.version}" for each in host.toolchains or ())


def _facts(host: Host) -> list[tuple[str, str, str]]:
    """Each fact that applies, with its value and origin."""
    values = {fact: str(getattr(host, fact)) for fact in _LABELS}
    origins = {fact: host.origin(fact) for fact in _LABELS}
    counts = Counter(host.gpus or ())
    values["gpus"] = ", ".join(f"{n} x {gpu}" if n > 1 else str(gpu) for gpu, n in counts.items())
    values["glibcxx"] = f"GLIBCXX_{host.glibcxx}"
    if host.lacks_gpu:
        values["gpus"] = "none"
        if not host.driver:
            values["driver"], origins["driver"] = "none", origins["gpus"]
    if others := [f"{gpu.name} (no CUDA)" for gpu in dict.fromkeys(host.other_gpus or ())]:
        values["gpus"] = ", ".join([values["gpus"], *others] if host.gpus else others)
    if host.musl:
        values["glibc"], origins["glibc"] = "none", host.origin("musl")
    hidden = set(() if host.is_linux else _LINUX_ONLY) - (
        {"distro"} if names_macos(host.distro) else set()
    )
    shown = (fact for fact in _LABELS if fact not in hidden)
    return [(fact, values[fact], origins[fact]) for fact in shown]
