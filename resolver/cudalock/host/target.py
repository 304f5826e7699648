"""The host to work for: flags override a file, which overrides detection."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from cudalock.host.nvidia import detect_nvidia
from cudalock.host.other_gpus import detect_other_gpus
from cudalock.host.platforms import names_macos
from cudalock.host.system import bare_host, detect_system
from cudalock.host.toolchains import detect_toolchains
from cudalock.model.host import Facts, Host

_SYSTEM = (
    "distro",
    "glibc",
    "musl",
    "glibcxx",
    "cxxabi",
    "vc_runtime",
    "libraries",
    "toolchains",
    "compilers",
)
_DRIVER = ("driver", "driver_cuda", "driver_problem")


def describe_host(layers: Sequence[Facts] = (), toolchains: Collection[str] = ()) -> Host:
    """This machine with each layer of facts put over it. What they replace is not detected.

    Asking a toolchain its version is slow, so only those named are.
    """
    stated = {fact for layer in layers for fact in layer}
    detected: dict[str, Any] = {}
    if "distro" not in stated:
        detected |= detect_system()
        detected["toolchains"] = detect_toolchains(toolchains) if toolchains else None
    if not {"driver", "gpus"} <= stated:
        detected |= detect_nvidia()
        if detected["gpus"] == () and not detected.get("gpu_obstacle"):
            detected["other_gpus"] = detect_other_gpus() or None
    host = replace(bare_host(), **detected)
    for layer in layers:
        host = overlay(host, layer)
    return host


def only(facts: Facts, name: str) -> Facts:
    """A layer for a machine of which nothing else is known, so that nothing is detected."""
    return {**dict.fromkeys((*_SYSTEM, *_DRIVER, "gpus")), "name": name, **facts}


def stand_in(here: Host, target: Host) -> Host:
    """This machine, less a GPU whose behaviour would say nothing of the target's."""
    if (target.driver, target.gpus) == (here.driver, here.gpus):
        return here
    return replace(here, gpus=(), driver_problem=None, gpu_obstacle=None)


def overlay(host: Host, facts: Facts) -> Host:
    """Apply `facts`, and forget what they show to be about some other machine."""

    if names_macos(facts.get("distro")):
        if not host.platform.startswith("macos"):
            facts = {"platform": "macos-arm64", **facts}
    elif any(map(facts.get, ("distro", "glibc", "musl"))) and not host.platform.startswith("linux"):
        facts = {"platform": "linux-x86_64", **facts}

    def changes(fact: str) -> bool:
        return fact in facts and facts[fact] != getattr(host, fact)

    stale: set[str] = set()
    if changes("platform"):
        stale |= {*_SYSTEM, *_DRIVER, "gpus"}
    if "distro" in facts or changes("glibc") or changes("musl"):
        stale |= set(_SYSTEM)
    if changes("driver") or facts.get("gpus") == ():
        stale |= set(_DRIVER)
    if facts.get("driver") or facts.get("gpus"):
        stale.add("driver_problem")
    if {"driver", "gpus"} & set(facts) or changes("platform"):
        stale |= {"gpu_obstacle", "other_gpus"}
    if changes("gpus"):
        stale.add("driver_cuda")
    if facts.get("driver") and host.gpus == ():
        stale.add("gpus")
    values: dict[str, Any] = {**dict.fromkeys(stale), **facts}
    if facts.get("toolchains") and "toolchains" not in stale:
        both = (*(host.toolchains or ()), *values["toolchains"])
        values["toolchains"] = tuple(sorted({each.name: each for each in both}.values()))
    if (
        "name" not in facts
        and "name" not in host.given
        and any(map(changes, set(facts) - {"python", "toolchains", "compilers", "sources"}))
    ):
        values["name"] = "target"
    return replace(host, **values, given=host.given | set(facts))
