"""The contents of the heavy wheels that people install beside torch."""

import re
from collections.abc import Iterable

from cudalock.errors import NoAnswer
from cudalock.facts import wheels
from cudalock.maintain.survey import Survey
from cudalock.model.sonames import for_any_python
from cudalock.net.simple import DistFile

_RECENT = 30


def update(survey: Survey, package: str) -> None:
    name = wheels.file_name(package)
    entries = wheels.decode(survey.load(name))
    known = {digits for entry in entries.values() for digits in entry["hashes"]}
    for version, files in list(survey.releases(package).items())[-_RECENT:]:
        new = [file for file in files if _digits(file) not in known or version in survey.again]
        for alike in _groups(survey, new):
            for file in alike:
                entries.pop(file.name, None)
            # Wheels for Python 3.8 and older are built on NumPy 1 when the others are not.
            file = max(alike, key=lambda each: not re.search(r"-cp3[0-8]-cp", each.name))
            contents = survey.readings.contents(file, package, version)
            hashes = sorted(map(_digits, alike))
            entries[file.name] = {"contents": contents.to_table(), "hashes": hashes}
    if entries:
        survey.save(name, wheels.encode(entries))


def _groups(survey: Survey, files: list[DistFile]) -> Iterable[list[DistFile]]:
    """Wheels with one platform tag and the same names of libraries are taken to be alike."""
    groups: dict[tuple[str, ...], list[DistFile]] = {}
    for file, paths in reversed(list(zip(files, survey.library_files(files), strict=True))):
        key = (file.name.rpartition("-")[2], *sorted(map(for_any_python, paths)))
        groups.setdefault(key, []).append(file)
    return groups.values()


def _digits(file: DistFile) -> str:
    if not file.sha256:
        raise NoAnswer(f"the index gives no hash for {file.name}")
    return file.sha256[: wheels.HASH_DIGITS]
