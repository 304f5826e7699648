"""The packages of an MSBuild project, as far as its files say without running anything.

See https://learn.microsoft.com/visualstudio/msbuild/build-process-overview#evaluation-phase.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from cudalock.paths import relative
from cudalock.project.manifests.markup import Element
from cudalock.project.manifests.references import Reading, beside, upwards
from cudalock.project.manifests.values import Value
from cudalock.project.requirement_text import MAX_LENGTH

CENTRAL = "Directory.Packages.props"
IMPLIED = ("Directory.Build.props", CENTRAL, "Directory.Build.targets")
_MAX_IMPORTS = 100
_PROPERTY = re.compile(r"\$\(([\w-]+)\)")
_IS_SYSTEM = re.compile(
    r"\$\(\[[\w.]+\]::IsOSPlatform\((?:\$\(\[[\w.]+\]::)?['`]?(\w+)['`]?\)?\)\)", re.IGNORECASE
)
_ABOVE = re.compile(r"Get(?:PathOf|DirectoryNameOf)FileAbove\(.*?([\w.]+\.(?:props|targets))")
_RUNTIMES = {"linux": "linux-x64", "windows": "win-x64", "macos": "osx-arm64"}
_OF_THE_SDK = re.compile(r"targetframework.*|netcoresdk.*|msbuild.*")


class Item(NamedTuple):
    name: str
    version: Value | None
    element: Element
    is_sure: bool
    """Whether its conditions could be evaluated."""


def nearest(folder: Path, name: str) -> list[Path]:
    return [each / name for each in upwards(folder) if os.path.isfile(each / name)][:1]


class Project:
    """MSBuild evaluates every property, in the order of the imports, and only then the items."""

    def __init__(self, path: Path, reading: Reading) -> None:
        """Raises `BadInput`."""
        self._reading, self._path = reading, path
        self._given = {
            "os": "Windows_NT" if reading.system == "windows" else "Unix",
            "configuration": "Debug",
            "platform": "AnyCPU",
            "netcoresdkruntimeidentifier": _RUNTIMES[reading.system],
            "msbuildprojectname": path.stem,
            "msbuildprojectdirectory": os.path.abspath(path.parent),
        }
        self._properties: dict[str, Value] = {}
        self._groups: list[tuple[Element, bool]] = []
        self.files: dict[str, Path] = {}
        *before, after = (nearest(path.parent, name) for name in IMPLIED)
        for file in (*before[0], *before[1], path, *after):
            self._import(file, is_sure=True)

    def items(self, kind: str) -> list[Item]:
        found: list[Item] = []
        for group, is_group_sure in self._groups:
            for element in group.all(kind):
                holds = [self._holds(group), self._holds(element)]
                if False not in holds:
                    found = self._with(found, element, is_group_sure and None not in holds)
        return found

    def packages(self) -> Iterator[Item]:
        """Yields the references, with the central versions of those that have none."""
        central = {each.name.lower(): each for each in self.items("PackageVersion")}
        for item in (*self.items("PackageReference"), *self.items("GlobalPackageReference")):
            if not item.version and (own := central.get(item.name.lower())):
                item = item._replace(version=own.version, is_sure=item.is_sure and own.is_sure)
            yield item

    def _with(self, items: list[Item], element: Element, is_sure: bool) -> list[Item]:
        def named(attribute: str) -> list[str]:
            text = self._filled(element.attributes.get(attribute, ""), element)
            return [name.strip() for name in text.split(";") if name.strip()]

        stated = (
            find(name)
            for name in ("versionoverride", "version")
            for find in (element.attribute, element.child)
        )
        version = next((self._traced(each, element) for each in stated if each), None)
        if new := named("include"):
            items += (Item(name, version, element, is_sure) for name in new)
            return items
        updated, removed = ({n.lower() for n in named(each)} for each in ("update", "remove"))
        return [
            each._replace(version=version, is_sure=each.is_sure and is_sure)
            if version and each.name.lower() in updated
            else each
            for each in items
            if not (is_sure and each.name.lower() in removed)
        ]

    def _import(self, path: Path, is_sure: bool) -> None:
        real = os.path.realpath(path)
        if real not in self.files and len(self.files) < _MAX_IMPORTS:
            self.files[real] = path
            self._evaluate(self._reading.xml(path), is_sure)

    def _evaluate(self, parent: Element, is_sure: bool) -> None:
        for element in parent.children:
            if element.tag == "itemgroup":
                self._groups.append((element, is_sure))
                continue
            if (holds := self._holds(element)) is False:
                continue
            is_certain = is_sure and bool(holds)
            if parent.tag == "propertygroup":
                if is_certain or element.tag not in self._properties:
                    self._properties[element.tag] = self._traced(element.value, element)
            elif element.tag == "import":
                for path in self._imported(element):
                    self._import(path, is_certain)
            elif element.tag in ("propertygroup", "importgroup", "choose", "when", "otherwise"):
                self._evaluate(element, is_certain)
            if element.tag == "when":
                if holds:
                    return
                is_sure = False

    def _imported(self, element: Element) -> list[Path]:
        file = element.draft.path
        text = self._filled(element.attributes.get("project", ""), element)
        if found := _ABOVE.search(text):
            return nearest(beside(file, ".."), found[1])
        path = beside(file, text)
        if path.is_absolute() and not file.is_absolute():
            path = relative(path)
        return [path] if os.path.isfile(path) else []

    def _filled(self, text: str, element: Element) -> str:
        """What only the SDK or a function could tell stays as it is."""

        def value(found: re.Match[str]) -> str:
            if (name := found[1].lower()) in self._properties:
                return self._properties[name].text
            if name == "msbuildthisfiledirectory":
                return f"{os.path.abspath(element.draft.path.parent)}/"
            return self._given.get(name, found[0] if _OF_THE_SDK.fullmatch(name) else "")

        system = self._reading.system.replace("macos", "osx")
        text = _IS_SYSTEM.sub(lambda found: str(found[1].lower() == system), text[:MAX_LENGTH])
        return _PROPERTY.sub(value, text)[:MAX_LENGTH]

    def _traced(self, value: Value, element: Element) -> Value:
        """Returns a value, placed at the property that has all of it if one does."""
        found = _PROPERTY.fullmatch(value.text.strip("[]"))
        origin = self._properties.get(found[1].lower(), value) if found else value
        return origin._replace(text=self._filled(value.text, element))

    def _holds(self, element: Element) -> bool | None:
        """Returns None for a condition that cannot be evaluated here."""

        def exists(found: re.Match[str]) -> str:
            return str(bool(found[1]) and os.path.exists(beside(element.draft.path, found[1])))

        def compared(found: re.Match[str]) -> str:
            left, right = (found[n].strip("'").lower() for n in (1, 3))
            return str((left == right) == (found[2] == "=="))

        text = self._filled(element.attributes.get("condition", "").strip() or "true", element)
        if re.search(r"[$@%]\(", text):
            return None
        text = re.sub(r"(?i)exists\s*\(\s*'([^']*)'\s*\)", exists, text)
        text = re.sub(r"('[^']*'|\b\w++)\s*([=!]=)\s*('[^']*'|\w+)", compared, text)
        text = f"({text.lower()})".replace("'", "")
        while found := re.search(r"\(([^()]*)\)", text):
            either = [re.split(r"\band\b", each) for each in re.split(r"\bor\b", found[1])]
            terms = [["".join(term.split()) for term in each] for each in either]
            if not all(re.fullmatch("!?(true|false)", term) for each in terms for term in each):
                return None
            result = any(all(term in ("true", "!false") for term in each) for each in terms)
            text = f"{text[: found.start()]} {str(result).lower()} {text[found.end() :]}"
        return {"true": True, "false": False}.get(text.strip())
