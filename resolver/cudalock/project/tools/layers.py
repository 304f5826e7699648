"""What uv, Poetry and PDM have been told about where a project's packages come from."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.markers import Marker
from packaging.utils import canonicalize_name

from cudalock.facts.torch import family, with_variants
from cudalock.net.layers import PYTORCH_RELEASES, Index, IndexRole, Layer
from cudalock.project.collected import Choice
from cudalock.project.tools.pdm import pdm_layer
from cudalock.project.tools.poetry import poetry_layer
from cudalock.project.tools.tables import Applies, Table
from cudalock.project.tools.uv import UvConfig

EVERY_EXTRA = "*"


@dataclass(frozen=True)
class Selection:
    """What decides which of a package's several sources is meant."""

    applies: Applies = Marker.evaluate
    choices: Collection[Choice] = ()

    def holds(self, marker: Marker | None) -> bool:
        return not marker or self.applies(Marker(under_extras(str(marker), self.choices)))

    def has(self, source: Table) -> bool:
        def is_chosen(kind: str) -> bool:
            wanted = (kind, canonicalize_name(source.text(kind)))
            own = (each for each in self.choices if (each.kind, each.name) == wanted)
            return not source.text(kind) or any(self.holds(each.marker) for each in own)

        return is_chosen("extra") and is_chosen("group") and self.holds(source.marker("marker"))


def under_extras(text: str, choices: Collection[Choice]) -> str:
    """Returns a marker or a requirement with each comparison of `extra` made true or false.

    Poetry's `extra == 'cuda' and extra != 'cpu'` is about all the extras that are chosen.
    """
    chosen = {each.name for each in choices if each.kind == "extra"}

    def decided(match: re.Match[str]) -> str:
        is_true = (canonicalize_name(match[2]) in chosen) == (match[1] == "==")
        return f"sys_platform {'!=' if is_true else '=='} 'never'"

    return re.sub(r"""\bextra\s*([=!]=)\s*["']([\w.-]+)["']""", decided, text)


def tool_layers(
    projects: Sequence[Path], dependencies: Sequence[Path], selection: Selection, *, for_pip: bool
) -> list[Layer]:
    """Returns the layers of some folders. Of `dependencies` only pins count. Raises `BadInput`."""
    layers = []
    sourced = [Table.read(each / "pyproject.toml").table("tool", "uv") for each in dependencies]
    for folder in projects:
        uv = UvConfig(folder, for_pip=for_pip).layer(sourced, selection.has)
        tools = Table.read(folder / "pyproject.toml").table("tool")
        own = [poetry_layer(tools.table("poetry"), selection.holds)]
        if "pdm" in tools or any((folder / name).exists() for name in ("pdm.toml", "pdm.lock")):
            own.append(pdm_layer(tools.table("pdm")))
        # The tool that the project uses outranks what this machine has set up for another.
        layers += [uv, *own] if "uv" in tools else [*own, uv]
    for folder in dependencies:
        poetry = Table.read(folder / "pyproject.toml").table("tool", "poetry")
        layers.append(Layer([i for i in poetry_layer(poetry, selection.holds).indexes if i.pinned]))
    return list(map(_without_variants, layers))


def _without_variants(layer: Layer) -> Layer:
    """Returns a layer whose folders of PyTorch's index leave torch's build to be chosen by host."""

    def for_the_rest(index: Index) -> Index:
        if not (index.is_named and PYTORCH_RELEASES.fullmatch(index.url)):
            return index
        if index.role is not IndexRole.EXPLICIT or any(map(index.pins, family())):
            layer.notes.append(f"torch's build is chosen for the host, not taken from {index.url}")
        pinned = tuple(name for name in index.pinned if name not in with_variants())
        return replace(index, pinned=pinned, excluded=(*index.excluded, *with_variants()))

    return replace(layer, indexes=list(map(for_the_rest, layer.indexes)))
