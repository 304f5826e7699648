"""Where Cargo, NuGet and Maven have been told to fetch from, in place of the public registries."""

import os
import re
import shlex
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from cudalock.errors import BadInput
from cudalock.files import read_toml
from cudalock.net.logins import with_user
from cudalock.net.settings import NUGET_INDEX, REGISTRY_VARIABLES, Mirror
from cudalock.project.collected import read_text
from cudalock.project.manifests.markup import Element
from cudalock.project.manifests.references import Reading, upwards

_PUBLIC_CRATES = "crates-io"
_NUGET_CONFIGS = ("nuget.config", "NuGet.config", "NuGet.Config")
_NUGET_PACKAGES = ("libtorch-cpu", "torchsharp")


def mirrors_for(ecosystems: Iterable[str], folder: Path) -> dict[str, Mirror]:
    """Reads the settings of those that no variable of ours speaks for. Raises `BadInput`."""
    readers: dict[str, Callable[[Path], Mirror | None]]
    readers = {"cargo": _of_cargo, "nuget": _of_nuget, "maven": _of_maven}
    asked = (
        name for name in readers.keys() & ecosystems if not os.getenv(REGISTRY_VARIABLES[name])
    )
    return {name: mirror for name in asked if (mirror := readers[name](folder))}


def _first(folder: Path, names: Iterable[str]) -> list[Path]:
    return [folder / name for name in names if os.path.isfile(folder / name)][:1]


def cargo_sources(folder: Path) -> dict[str, dict[str, dict[str, Any]]]:
    """Returns the `source` and `registries` tables that apply in a folder. Raises `BadInput`.

    See https://doc.rust-lang.org/cargo/reference/source-replacement.html.
    """
    home = Path(os.environ.get("CARGO_HOME") or Path.home() / ".cargo")
    folders = [*(each / ".cargo" for each in upwards(folder)), home]
    found: dict[str, dict[str, dict[str, Any]]] = {"source": {}, "registries": {}}
    for path in (
        path for each in reversed(folders) for path in _first(each, ("config", "config.toml"))
    ):
        for kind, merged in found.items():
            tables = read_toml(path).get(kind, {})
            if not (isinstance(tables, dict) and all(isinstance(t, dict) for t in tables.values())):
                raise BadInput(f"{path}: [{kind}] must have a table for each name")
            for name, table in tables.items():
                places = table.keys() & {"directory", "local-registry"}
                whole = {k: os.path.abspath(path.parent.parent / str(table[k])) for k in places}
                merged[name] = merged.get(name, {}) | table | whole
    return found


def _of_cargo(folder: Path) -> Mirror | None:
    tables, name, seen = cargo_sources(folder), _PUBLIC_CRATES, set()
    while other := tables["source"].get(name, {}).get("replace-with"):
        if name in seen:
            raise BadInput(f"in Cargo's settings, the source {name} is replaced with itself")
        seen.add(name)
        name = str(other)
    if name == _PUBLIC_CRATES:
        return None
    index = str(
        tables["source"].get(name, {}).get("registry")
        or os.environ.get(f"CARGO_REGISTRIES_{name.upper().replace('-', '_')}_INDEX")
        or tables["registries"].get(name, {}).get("index")
    )
    if index.startswith("sparse+"):
        return Mirror(index.removeprefix("sparse+"))
    return Mirror(why_off=f"Cargo's source {name} is no sparse index")


def _nuget_section(roots: Iterable[Element], section: str) -> dict[str, Element]:
    """Returns a section's entries by their keys, once each file has cleared and added its own."""
    found: dict[str, Element] = {}
    for each in (each for root in roots for each in root.all(f"{section}/*")):
        key = each.attributes.get("key", each.name.replace("_x0020_", " ")).lower()
        if each.tag == "clear":
            found.clear()
        elif each.tag == "remove":
            found.pop(key, None)
        else:
            found[key] = each
    return found


def _expanded(text: str, pattern: str) -> str:
    """Writes a variable as a requirements file does, so that its value counts as a secret."""
    return re.sub(pattern, lambda own: f"${{{own[1]}}}" if own[1] in os.environ else own[0], text)


def _with_login(url: str, name: str, password: str, pattern: str) -> Mirror:
    login = (re.sub(pattern, lambda own: os.getenv(own[1], own[0]), t) for t in (name, password))
    url = _expanded(url.strip(), pattern)
    return Mirror(with_user(url, *login) if password else url)


def _of_nuget(folder: Path) -> Mirror | None:
    """See https://learn.microsoft.com/nuget/consume-packages/configuring-nuget-behavior."""
    home = Path(os.environ["APPDATA"]) if os.name == "nt" else Path.home() / ".nuget"
    own = _first(home / "NuGet", _NUGET_CONFIGS)
    files = [*own, *(f for each in reversed(upwards(folder)) for f in _first(each, _NUGET_CONFIGS))]
    roots = list(map(Reading().xml, files))
    listed = _nuget_section(roots, "packageSources")
    urls = {key: each.attributes.get("value", "") for key, each in listed.items()}
    # NuGet writes the user's file, with the public feed in it, when it first runs.
    if not own and not any(True for root in roots for _ in root.all("packageSources/clear")):
        urls = {"nuget.org": NUGET_INDEX} | urls
    for key, each in _nuget_section(roots, "disabledPackageSources").items():
        if each.attributes.get("value", "").lower() == "true":
            urls.pop(key, None)
    mapped = _mapped(_nuget_section(roots, "packageSourceMapping"))
    urls = {key: url for key, url in urls.items() if key in (mapped or urls)}
    if NUGET_INDEX in urls.values():
        return None
    variable = r"%(\w+)%"
    for key, url in reversed(urls.items()):  # The nearest file's come first.
        if re.match(r"https?://.*\.json\b", os.path.expandvars(_expanded(url, variable))):
            return _with_login(url, *_nuget_login(listed[key].attributes["key"], roots), variable)
    return Mirror(why_off="NuGet.Config has no V3 feed for it")


def _mapped(sources: Mapping[str, Element]) -> set[str]:
    """Returns the sources with the longest pattern that fits libtorch's packages."""
    for package in _NUGET_PACKAGES:
        patterns = [
            (len(pattern), key)
            for key, source in sources.items()
            for each in source.all("package")
            if fnmatchcase(package, pattern := each.attributes.get("pattern", "").lower())
        ]
        if patterns:
            return {key for length, key in patterns if length == max(patterns)[0]}
    return set()


def _nuget_login(source: str, roots: Iterable[Element]) -> tuple[str, str]:
    text = os.environ.get(f"NuGetPackageSourceCredentials_{source}", "")
    if found := re.match(r"(?i)\s*Username=(.*?);\s*Password=(.*?)(;ValidAuth.*)?$", text):
        return found[1], found[2]
    stored = _nuget_section(roots, "packageSourceCredentials").get(source.lower())
    entries = (each.attributes for each in (stored.all("add") if stored else ()))
    values = {each.get("key", "").lower(): each.get("value", "") for each in entries}
    return values.get("username", ""), values.get("cleartextpassword", "")


def maven_settings(folder: Path) -> Path | None:
    """Returns the file that a project's `.mvn/maven.config` puts in place of the user's."""
    for top in upwards(folder):
        for path in _first(top / ".mvn", ["maven.config"]):
            with suppress(ValueError):
                text = "\0".join(shlex.split(read_text(path), comments=True))
                if found := re.search(r"(?:^|\0)(?:-s\0?|--settings[=\0])([^\0]+)", text):
                    return top / re.sub(r"^\$\{[\w.]+Directory\}/", "", found[1])
            return None
    return None


def _maven_files(folder: Path) -> Iterator[Path]:
    yield maven_settings(folder) or Path.home() / ".m2/settings.xml"
    if program := shutil.which("mvn"):
        yield Path(program).resolve().parent.parent / "conf/settings.xml"


def _of_maven(folder: Path) -> Mirror | None:
    """See https://maven.apache.org/guides/mini/guide-mirror-settings.html."""
    roots = [Reading().xml(path) for path in _maven_files(folder) if os.path.isfile(path)]
    mirrors = [each for root in roots for each in root.all("mirrors/mirror")]
    for mirror in sorted(mirrors, key=lambda each: each.get("mirrorOf") != "central"):
        patterns = {each.strip() for each in mirror.get("mirrorOf").split(",")}
        if "!central" in patterns or not patterns & {"central", "*", "external:*"}:
            continue
        if mirror.get("blocked") == "true" or not mirror.get("url").startswith(("http", "${env.")):
            return Mirror(why_off=f"Maven's mirror {mirror.get('id')} is blocked, or no server")
        servers = (each for root in roots for each in root.all("servers/server"))
        login = next((each for each in servers if each.get("id") == mirror.get("id")), mirror)
        # One between braces is encrypted, with a key that only Maven uses.
        password = re.sub(r"^\{.*\}$", "", login.get("password"))
        return _with_login(mirror.get("url"), login.get("username"), password, r"\$\{env\.(\w+)\}")
    return None
