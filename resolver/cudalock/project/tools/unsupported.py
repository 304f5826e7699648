"""This module refuses other tools' settings that would change the result and are not honoured.

A key that is not listed here is refused too, since it may be newer than these lists. They are from
uv.schema.json in astral-sh/uv@26a9dd4b, and from docs/usage in pdm-project/pdm@a7e9d001.
"""

import re
from collections.abc import Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from cudalock.project.tools.layers import Selection
from cudalock.project.tools.poetry import entries
from cudalock.project.tools.tables import Table
from cudalock.project.tools.uv import UvConfig

_UV_HONOURED = re.compile(
    r"index(-url|-strategy)?|extra-index-url|find-links|no-index|allow-insecure-host|sources"
    r"|keyring-provider|(no-(sources|build|binary)|exclude-newer|prerelease)(-package)?|only-binary"
    r"|(constraint|override|exclude|dev)-dependencies|dependency-metadata|default-groups|conflicts"
    r"|environments|torch-backend|package|workspace|pip"
)
_UV_HARMLESS = re.compile(
    # These say how uv itself works, and where it puts things.
    r"add-bounds|audit|build-backend|(no-)?cache.*|compile-bytecode|concurrent-.*|link-mode|managed"
    r"|native-tls|system-certs|(https?|no)-proxy|offline|preview.*|reinstall.*|required-version"
    r"|check-url|publish-url|trusted-publishing|pypy-.*|python(-(downloads.*|install-.*|preference))?"
    r"|allow-empty-requirements|break-system-packages|system|target|prefix|strict|.*-hashes"
    r"|emit-.*|no-(annotate|header|strip-.*)|annotation-style|custom-compile-command|output-file"
    # These are about one lock for many targets.
    r"|fork-strategy|required-environments|dependency-groups|universal"
    # These give a build what it imports. Ours gets the locked torch, or else fails in plain sight.
    r"|no-build-isolation.*|extra-build-dependencies"
)
_UV_DEFAULTS = {"resolution": "highest"}
_UV_PRERELEASES = ("allow", "if-necessary", "if-necessary-or-explicit")
_PDM_RESOLUTION = (
    *("overrides", "excludes", "allow-prereleases", "respect-source-order", "exclude-newer"),
    *("only-binary", "no-binary", "lock_inputs"),
)
_PDM_OPTIONS = re.compile(r"--(exclude-newer|override|pre|stable)|direct_minimal_versions")


def refuse_unhonoured(folder: Path, *, for_pip: bool) -> None:
    """Raise `BadInput` for the first such setting that applies in this folder."""
    for table in UvConfig(folder).tables:
        is_in_force = for_pip or not table.where.endswith("pip.")
        for key, value in table.values.items() if is_in_force else ():
            is_known = _UV_HONOURED.fullmatch(key) or _UV_HARMLESS.fullmatch(key)
            if value and not is_known and value != _UV_DEFAULTS.get(key):
                raise table.unhonoured(key)
        if for_pip and not re.fullmatch(r"(auto|cpu|cu\d+)?", table.text("torch-backend")):
            raise table.unhonoured("torch-backend")
        modes = table.table("prerelease-package")
        for own, key in ((table, "prerelease"), *((modes, name) for name in modes.values)):
            if is_in_force and own.text(key) not in ("", *_UV_PRERELEASES):
                raise own.unhonoured(key)
    tools = Table.read(folder / "pyproject.toml").table("tool")
    for _, entry in entries(tools.table("poetry"), lambda _: True):
        if entry.text("allow-prereleases") == "false":
            raise entry.unhonoured("allow-prereleases")
    pdm = tools.table("pdm")
    (resolution := pdm.table("resolution")).check_keys(_PDM_RESOLUTION)
    if resolution.text("allow-prereleases") == "false":
        raise resolution.unhonoured("allow-prereleases")
    for command in ("lock", "install"):
        if any(map(_PDM_OPTIONS.search, pdm.table("options").texts(command))):
            raise pdm.table("options").unhonoured(command)


def refuse_ruled_out(folder: Path, selection: Selection, required: Sequence[Requirement]) -> None:
    """Raise `BadInput` if uv's `environments` or `conflicts` rule out what is to be locked."""
    project = canonicalize_name(Table.read(folder / "pyproject.toml").table("project").text("name"))

    def is_chosen(item: Table) -> bool:
        if (name := canonicalize_name(item.text("package")) or project) == project:
            return selection.has(item)
        own = (each for each in required if canonicalize_name(each.name) == name)
        extras = [{"", *map(canonicalize_name, r.extras)} for r in own if selection.holds(r.marker)]
        return "group" not in item and any(
            canonicalize_name(item.text("extra")) in e for e in extras
        )

    for table in UvConfig(folder).projects:
        markers = [each.marker("environments") for each in table.split("environments")]
        if markers and not any(map(selection.holds, markers)):
            raise table.error("environments", "leaves out the target")
        for items in table.split("conflicts"):
            if (chosen := list(filter(is_chosen, items.tables("conflicts"))))[1:]:
                words = (" ".join(f"{k} {v}" for k, v in each.values.items()) for each in chosen)
                raise table.error("conflicts", f"forbids {' together with '.join(words)}")
