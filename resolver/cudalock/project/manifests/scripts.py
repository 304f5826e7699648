"""The `#r "nuget: ..."` lines of F# and C# scripts and notebooks."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from cudalock.files import MAX_TOML_BYTES
from cudalock.project.manifests.references import Layout, Reading, Reference
from cudalock.project.manifests.values import Value

_MAX_SCRIPTS = 50
_DIRECTIVE = (
    r"#r[ \t]*@?{quote} *nuget *: *(?P<name>[\w.-]++)"
    r"(?: *, *(?:(?i:version) *= *)?(?P<version>[\[(][^\])\"]*+[\])]|[\d*][\w.*+-]*+))?"
)
_IN_A_SCRIPT = re.compile(r"(?:^|(?<=\r))[ \t]*" + _DIRECTIVE.format(quote='"'), re.MULTILINE)
# A notebook is searched as text, so that a change leaves the rest of its JSON as it is.
_IN_A_NOTEBOOK = re.compile(r'(?:(?<!\\)"|\\n) *' + _DIRECTIVE.format(quote=r'\\"'))
_SOURCE = re.compile(r'"source"\s*:\s*(?:\[(?:[\s,]++|{0})*+|{0})'.format(r'"(?:[^"\\]++|\\.)*+"'))


def layout(tops: Sequence[Path]) -> Layout:
    return Layout(tops[:_MAX_SCRIPTS])


def _directives(text: str, *, is_notebook: bool) -> Iterator[re.Match[str]]:
    if is_notebook:
        for source in _SOURCE.finditer(text):
            yield from _IN_A_NOTEBOOK.finditer(text, *source.span())
    else:
        comments = r"(?ms)^[ \t]*(?:\(\*.*?(?:\*\)|\Z)|/\*.*?(?:\*/|\Z))"
        yield from _IN_A_SCRIPT.finditer(re.sub(comments, lambda own: " " * len(own[0]), text))


def references(path: Path, reading: Reading) -> list[Reference]:
    """With no version, a script gets the newest release."""
    from cudalock.project.manifests.nuget import Package, known_name, restored

    draft, packages = reading.draft(path, MAX_TOML_BYTES), []
    for found in _directives(draft.text, is_notebook=path.suffix == ".ipynb"):
        if known_name(found["name"]):
            span = found.span("version") if found["version"] else (found.end(), found.end())
            version = Value(found["version"] or "*", draft, *span)
            packages.append(Package(found["name"], version, version.line.where))
    return restored(packages, {}, reading)
