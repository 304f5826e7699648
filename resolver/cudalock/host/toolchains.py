"""Detecting which other languages' toolchains this machine has."""

import re
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from cudalock.facts.wrappers import section
from cudalock.host.programs import printed
from cudalock.model.toolchains import VERSION, Toolchain


def detect_toolchains(names: Iterable[str]) -> tuple[Toolchain, ...]:
    """Those that answer here, in the current folder, where a project may pin their version."""
    with ThreadPoolExecutor() as pool:
        return tuple(filter(None, pool.map(_detect, sorted(set(names) & set(known_names())))))


def known_names() -> list[str]:
    return list(section("toolchain"))


def parse_toolchain(text: str) -> Toolchain:
    """Raises `ValueError`."""
    toolchain = Toolchain.parse(text)
    if toolchain.name not in known_names():
        raise ValueError(f"unknown toolchain {toolchain.name!r}; use {', '.join(known_names())}")
    return toolchain


def _detect(name: str) -> Toolchain | None:
    table = section("toolchain")[name]
    answer = printed(table["command"], with_errors=True)
    match = re.search(f"{table['before']}({VERSION})", answer, re.MULTILINE)
    return Toolchain(name, match[1]) if match else None
