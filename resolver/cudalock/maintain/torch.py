"""The facts of torch's releases."""

import re
import tomllib
from dataclasses import replace
from typing import Any

import tomlkit
from packaging.version import Version

from cudalock.errors import NoAnswer
from cudalock.facts.torch import ARM_BUILDS_FILE, BUILDS_FILE, EXPORTS_FILE, NAMES_FILE
from cudalock.maintain.survey import ARM, Survey
from cudalock.model.ecosystems import TORCH
from cudalock.model.needs import TorchBuild
from cudalock.net.simple import DistFile
from cudalock.sources.wheels.readings import Readings

_PYTHON = re.compile(r"-cp3(\d+)-(?:cp3\d+(?=t))?(t?)")
_HEADER = "# Read from PyPI's Linux {} wheels by `python -m cudalock.maintain`. Do not edit.\n\n"


def update(survey: Survey) -> None:
    releases = survey.releases(TORCH)
    # The last one uploaded is the rebuilt one where a release was rebuilt.
    wheels = {version: files[-1] for version, files in releases.items()}
    tables = tomllib.loads((survey.load(BUILDS_FILE) or b"").decode())
    for version, file in wheels.items():
        if str(version) not in tables or version in survey.again:
            build, first = _read(survey.readings, file)[0], releases[version][0].uploaded
            tables[str(version)] = replace(
                build, published=first.date() if first else None
            ).to_table()
        tags = {m.groups() for f in releases[version] if (m := _PYTHON.search(f.name))}
        ordered_tags = sorted(tags, key=lambda tag: (int(tag[0]), tag[1]))
        tables[str(version)]["pythons"] = " ".join(f"3.{minor}{t}" for minor, t in ordered_tags)
    _save(survey, BUILDS_FILE, "x86_64", tables)
    survey.add_names(EXPORTS_FILE, wheels, lambda file: _read(survey.readings, file)[1])
    survey.add_names(NAMES_FILE, wheels, survey.readings.torch_names)
    _update_arm(survey)


def _update_arm(survey: Survey) -> None:
    """Only the CUDA builds, which a search for an unsupported GPU would otherwise read in turn."""
    tables = tomllib.loads((survey.load(ARM_BUILDS_FILE) or b"").decode())
    for version, (*_, file) in survey.releases(TORCH, ARM).items():
        if str(version) not in tables or version in survey.again:
            stamp = survey.readings.stamp(file, TORCH)
            if stamp and stamp.cuda:
                tables[str(version)] = _read(survey.readings, file)[0].to_table()
    _save(survey, ARM_BUILDS_FILE, "aarch64", tables)


def _save(survey: Survey, name: str, machine: str, tables: dict[str, Any]) -> None:
    ordered = {key: tables[key] for key in sorted(tables, key=Version)}
    survey.save(name, (_HEADER.format(machine) + tomlkit.dumps(ordered)).encode())


def _read(readings: Readings, file: DistFile) -> tuple[TorchBuild, list[str]]:
    stamp = readings.stamp(file, TORCH)
    if stamp is None:
        raise NoAnswer(f"{file.name} does not say which CUDA it was built with")
    build, exports = readings.torch_build(file, stamp.cuda)
    if stamp.cuda and not build.needs.kernels:
        raise NoAnswer(f"found no kernels in {file.name}; has its layout changed?")
    return build, exports
