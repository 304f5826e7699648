"""DJL's PyTorch engine in a pom.xml, with its properties, its parents and DJL's BOM."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from cudalock.errors import BadInput
from cudalock.facts.wrappers import recorded, traits
from cudalock.model.ecosystems import LIBTORCH
from cudalock.project.collected import Line
from cudalock.project.manifests import ranges
from cudalock.project.manifests.markup import Element
from cudalock.project.manifests.references import (
    Layout,
    Reading,
    Reference,
    beside,
    has_words,
    reachable,
)
from cudalock.project.manifests.values import Value, set_together
from cudalock.project.requirement_text import MAX_LENGTH

_ENGINE, _JNI, _BOM = "ai.djl.pytorch:pytorch-engine", "ai.djl.pytorch:pytorch-jni", "ai.djl:bom"
_NAME = f"maven:{_ENGINE}"
_PROPERTY = re.compile(r"\$\{([^${}]+)\}")
_MAX_STEPS = 20


class _Dependency(NamedTuple):
    name: str
    version: Value | None
    element: Element


def _pom(file: Path, relative: str) -> Path:
    path = beside(file, relative)
    return path if path.suffix == ".xml" else path / "pom.xml"


def _modules(path: Path) -> Iterator[Path]:
    if has_words(path, rb"<module>"):
        root = Reading().xml(path)
        yield from (_pom(path, each.text) for each in root.all("modules/module"))


def _parent(path: Path, reading: Reading) -> Iterator[Path]:
    """Yields it if it is on the disk. Any other is in a repository, and is not read."""
    for parent in reading.xml(path).all("parent") if has_words(path, rb"<parent") else ():
        named = parent.child("relativePath")
        file = _pom(path, named.text if named else "..")
        is_there = (not named or named.text) and os.path.isfile(file)
        if is_there and reading.xml(file).get("artifactId") == parent.get("artifactId"):
            yield file


def layout(tops: Sequence[Path]) -> Layout:
    return Layout(
        reachable(tops, _modules), (), reachable(tops, partial(_parent, reading=Reading()))
    )


class _Model:
    """A project with what it inherits. The nearest statement of anything comes first."""

    def __init__(self, path: Path, reading: Reading) -> None:
        roots = [reading.xml(path)]
        while len(roots) < _MAX_STEPS and (above := [*_parent(roots[-1].draft.path, reading)]):
            roots.append(reading.xml(above[0]))
        self._parts = [part for root in roots for part in (*_profiles(root, usual=True), root)]
        self._others = [part for root in roots for part in _profiles(root, usual=False)]
        properties = [
            each for part in self._parts + self._others for each in part.all("properties/*")
        ]
        self._properties = {each.name: each for each in reversed(properties)}
        inherited = roots[0].get("parent/version")
        self._own = {"project.version": roots[0].get("version") or inherited}
        self._own["project.parent.version"] = inherited
        self.managed = self._listed(self._parts, "dependencyManagement/dependencies/dependency")
        self.used = self._listed(self._parts + self._others, "dependencies/dependency")

    def _listed(self, parts: Sequence[Element], path: str) -> list[_Dependency]:
        found = []
        for each in (each for part in parts for each in part.all(path)):
            name = self._filled(f"{each.get('groupId')}:{each.get('artifactId')}")
            if name.startswith("ai.djl"):
                version = each.child("version")
                found.append(_Dependency(name, version and self._traced(version), each))
        return found

    def _filled(self, text: str) -> str:
        def value(found: re.Match[str]) -> str:
            own = self._properties.get(found[1])
            return (own.text.strip() if own else self._own.get(found[1]) or found[0])[:MAX_LENGTH]

        for _ in range(_MAX_STEPS):
            text = _PROPERTY.sub(value, text[:MAX_LENGTH])
        return text

    def _traced(self, value: Value) -> Value:
        """Returns a version, placed at the property that has all of it if one does."""
        text = self._filled(value.text)
        for _ in range(_MAX_STEPS):
            found = _PROPERTY.fullmatch(value.text.strip("[]"))
            if found and found[1] in self._properties:
                value = self._properties[found[1]].value
        return value._replace(text=text)

    def find(self, *names: str) -> _Dependency | None:
        return next((each for name in names for each in self.used if each.name == name), None)

    def version_of(self, own: _Dependency) -> Value | None:
        """The BOM gives the engine the BOM's own version."""
        names = (own.name,) if own.name == _JNI else (own.name, _BOM)
        managed = (each.version for name in names for each in self.managed if each.name == name)
        return next(filter(None, (own.version, *managed)), None)

    @property
    def engine(self) -> _Dependency | None:
        return self.find(_ENGINE, *traits(_NAME).brought_by)

    @property
    def engine_version(self) -> Value:
        """Raises `BadInput`."""
        own = self.engine
        assert own
        # What a project manages also binds the dependencies of its dependencies.
        managed = (
            None
            if own.name == _ENGINE
            else self.version_of(_Dependency(_ENGINE, None, own.element))
        )
        version = managed or self.version_of(own)
        if not version or "${" in version.text:
            raise Line("", own.element.where).error(
                f"the version of {own.name} is not in this file or in a parent on the disk",
                "write it there, or name it, as in `cudalock sync maven:djl==VERSION`",
            )
        return version

    @property
    def jni_version(self) -> Value | None:
        return self.version_of(own) if (own := self.find(_JNI)) else None


def _profiles(root: Element, *, usual: bool) -> Iterator[Element]:
    for profile in root.all("profiles/profile"):
        if (profile.get("activation/activeByDefault") == "true") == usual:
            yield profile


def references(path: Path, reading: Reading) -> Iterator[Reference]:
    model = _Model(path, reading)
    if not model.engine:
        return
    version, element = model.engine_version, model.engine.element
    where = element.where if element.draft is reading.draft(path) else str(path)
    try:
        versions = ranges.highest(_NAME, ranges.of_maven(version.text))
    except ValueError:
        raise version.line.error(f"{version.text!r} is not a release of DJL, or a range") from None
    yield Reference(_NAME, versions, where, partial(_move, path, reading))
    if not model.find(_JNI):
        reading.notes.append(
            f"{path} does not depend on {_JNI}, so DJL downloads that library when it first runs"
        )
    elif (jni := model.jni_version) and (found := re.match(r"(\d{1,9}(\.\d{1,9}){2})-", jni.text)):
        yield Reference(LIBTORCH, f"=={found[1]}", where, partial(_move_libtorch, path, reading))


def _jnis(engine: str) -> list[str]:
    """Returns the JNI libraries that Maven Central has for an engine, newest first."""
    pins = (pin for row in recorded()[_NAME].get(Version(engine), ()) for pin in row.companions)
    found = [pin.version for pin in pins if pin.own_name == _JNI]
    return sorted(found, key=lambda text: Version(text.partition("-")[0]), reverse=True)


def _move(path: Path, reading: Reading, wanted: SpecifierSet) -> None:
    """DJL's modules are released together, so all that had the engine's version move with it."""
    model, new = _Model(path, reading), ranges.chosen(_NAME, wanted)
    old, jni = model.engine_version, model.jni_version
    values = (each.version for each in (*model.used, *model.managed))
    set_together((value, new) for value in values if value and value.is_like(old))
    if jni:
        same = f"{jni.text.partition('-')[0]}-{new}"
        _set_jni(path, reading, [each for each in _jnis(new) if each == same] or _jnis(new))


def _move_libtorch(path: Path, reading: Reading, wanted: SpecifierSet) -> None:
    engine = next(references(path, reading)).versions
    jnis = _jnis(engine.removeprefix("==")) if engine.startswith("==") else []
    _set_jni(path, reading, [each for each in jnis if each.partition("-")[0] in wanted])


def _set_jni(path: Path, reading: Reading, versions: Sequence[str]) -> None:
    value = _Model(path, reading).jni_version
    assert value
    if not versions:
        raise BadInput(f"{value.line.where}: cudalock knows no {_JNI} for those releases")
    if value.text != versions[0]:
        # In `2.5.1-${djl.version}`, the property stays.
        raw = value.draft.text[value.start : value.end]
        libtorch, _, engine = versions[0].partition("-")
        is_kept = value.text.endswith(f"-{engine}") and re.fullmatch(r"[\d.]+-.*", raw)
        value.set(f"{libtorch}-{raw.partition('-')[2]}" if is_kept else versions[0])
