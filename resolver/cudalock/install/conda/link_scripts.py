"""What is lost by not running the link scripts of conda's packages."""

import re
from collections.abc import Iterator
from pathlib import Path

from cudalock.install.prefix import conda_meta
from cudalock.model.listing import some

_SCRIPT = re.compile(r"(bin|Scripts)/\.[^/]+-(pre|post)-link\.(sh|bat)")
_MAX_BYTES = 1 << 16
_HEREDOC = re.compile(r"^[ \t]*cat\b[^\n]*?<<-? *['\"]?(\w+).*?^\s*\1$", re.DOTALL | re.MULTILINE)
_IDLE = re.compile(r"""\s*(#.*|set -\w+|@?(echo|printf)\b("[^"`(]*"|[^"`(;&|])*|[{}()]( *>.*)?)?""")
_LISTS_PLUGINS = r"\bdot\"? -c\b"
# The programs that conda-forge's scripts run, and what each would have made.
_COSTS = {
    r"\b(curl|wget|installBiocDataPackage)\b": "the files that it downloads are missing",
    r"gdk-pixbuf-(query-loaders|post-link)": "GTK programs cannot load some image formats",
    r"glib-compile-schemas": "GTK programs do not find their settings",
    _LISTS_PLUGINS: "`dot` finds no output formats",
    r"\bfc-cache\b": "the first program to use a font is slow",
    r"\b(nb|server)extension\b": "its Jupyter extension is not enabled",
}
_HOW = "cudalock run -- sh -c 'PREFIX=$CONDA_PREFIX bash $CONDA_PREFIX/{}'"


def skipped_scripts(prefix: Path) -> Iterator[str]:
    """They are any package's own code, run unasked, and would write the staging folder's path."""
    notices, first = [], ""
    for package in conda_meta.linked_packages(prefix).values():
        for file in filter(_SCRIPT.fullmatch, package.files):
            if not (prefix / file).is_file():
                continue
            with (prefix / file).open(encoding="utf-8", errors="replace") as script:
                lines = _HEREDOC.sub("", script.read(_MAX_BYTES)).splitlines()
            if not (work := "\n".join(line for line in lines if not _IDLE.fullmatch(line))):
                notices.append(package.name)
                continue
            if re.search(_LISTS_PLUGINS, work) and any(prefix.glob("lib/graphviz/config*")):
                continue  # Newer builds of graphviz come with that list.
            costs = [cost for pattern, cost in _COSTS.items() if re.search(pattern, work)]
            cost = " and ".join(costs) or "whatever it sets up is missing"
            yield f"the link script of {package.name}, {file}, was not run, so {cost}"
            first = first or file
    if first.endswith(".sh"):
        yield f"to run a link script, once you have read it: {_HOW.format(first)}"
    if notices:
        yield f"the link scripts of {some(notices)} were not run, and would only print a notice"
