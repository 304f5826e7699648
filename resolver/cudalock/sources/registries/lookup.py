"""Asking each wrapper's registry once, and remembering which did not answer."""

from collections.abc import Callable, Iterable
from functools import partial
from xml.etree.ElementTree import ParseError

from cudalock.binary.elf import MalformedBinary
from cudalock.errors import NoAnswer, NotCached
from cudalock.facts.wrappers import Newer, Row
from cudalock.net.archives import DamagedArchive
from cudalock.net.settings import IndexSettings
from cudalock.sources.registries import crates, maven, torch_jl, torchsharp
from cudalock.sources.registries.common import Cells, Client

_MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, StopIteration)
_DAMAGED = (RuntimeError, ParseError, DamagedArchive, MalformedBinary)


def newer_releases(ecosystem: str, settings: IndexSettings, client: Client) -> Newer:
    readers: dict[str, tuple[Callable[[Client, str], Iterable[Cells]], str | None]] = {
        "cargo": (crates.newer_rows, settings.crates_index),
        "maven": (maven.newer_rows, settings.maven_repository),
        "nuget": (torchsharp.newer_rows, settings.nuget_index),
        "julia": (torch_jl.newer_rows, settings.julia_server),
    }
    read, url = readers[ecosystem]
    if url is None:
        return Newer(unasked=f"its registry is off ({settings.why_off(ecosystem)})")
    try:
        return _checked(partial(read, client, url))
    except NotCached:
        return Newer(unasked="its registry's list is not in the cache")
    except NoAnswer as error:
        return Newer(unasked=str(error), has_failed=True)


def _checked(read: Callable[[], Iterable[Cells]]) -> Newer:
    try:
        rows = {tuple(cells.items()): Row(cells) for cells in read()}.values()
        return Newer(tuple(sorted(rows, key=lambda row: (row.version, bool(row.published)))))
    except (*_MALFORMED, *_DAMAGED) as error:
        raise NoAnswer(f"its registry's answer was not understood: {error!r}") from error
