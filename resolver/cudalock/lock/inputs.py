"""What a lock records of its inputs, and whether those are still the inputs."""

import hashlib
import json
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from cudalock.host.hostfile import to_table
from cudalock.lock.lockfile import Lock
from cudalock.model.host import Host
from cudalock.model.request import Request
from cudalock.paths import relative
from cudalock.urls import local_path, public, public_variable


def is_unchanged(lock: Lock, request: Request, host: Host) -> bool:
    """Whether it was made from just this, and not edited since. A local file may have changed."""
    stated = (*request.requirements, *request.constraints, *request.overrides)
    has_local = any(local_path(each.url or "") for each in stated)
    if request.conda and ("python" not in host.given or host.python.tag == lock.python.tag):
        host = replace(host, python=lock.python)
    return not has_local and lock.fingerprint == fingerprint(lock, request, host)


def is_for(lock: Lock, host: Host) -> bool:
    """Whether it was made for this very host, whatever its Python."""
    return host_tables(replace(host, python=lock.python)) == list(lock.hosts)


def is_for_no_gpu(lock: Lock) -> bool:
    """Whether its host had none, as opposed to one that was named."""
    return all(each.get("gpus") == [] and "name" not in each for each in lock.hosts)


def fingerprint(lock: Lock, request: Request, host: Host) -> str:
    asked = request_table(request, lock.path.parent)
    asked.pop("excluded", None)
    hosts = [{**table, "name": ""} for table in host_tables(host)]
    hashes = [[str(each), sorted(hashes)] for each, hashes in request.files.hashes]
    variables = [(name, public_variable(name, value)) for name, value in request.for_lock.variables]
    inputs: list[object] = [
        asked,
        hosts,
        hashes,
        variables,
        request.project and request.project.name,
    ]
    inputs += [request.base.versions] if request.base else []
    pins = [lock.pylock.to_dict()["packages"], lock.conda, lock.wrappers, lock.libtorch]
    text = json.dumps([inputs, pins], sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _plain(value: Any) -> object:
    return value.to_table() if hasattr(value, "to_table") else str(value)


def portable(text: str, folder: Path) -> str:
    """With each `file:` URL as a path from a lock's folder, which holds in any checkout."""

    def from_folder(url: re.Match[str]) -> str:
        path = relative(os.path.realpath(local_path(url[0]) or ""), folder.resolve())
        text = quote(path.as_posix())
        return url[0] if path.is_absolute() else f"file:{'./' * (text[0] != '.')}{text}"

    return re.sub(r"(?<![+\w])file://[^\s#\[]*", from_folder, text)


def located(text: str, folder: Path) -> str:
    """The reverse of `portable`."""
    return re.sub(
        r"file:(\.[^\s#\[]*)", lambda url: (folder / unquote(url[1])).resolve().as_uri(), text
    )


def request_table(request: Request, folder: Path) -> dict[str, Any]:
    def texts(requirements: Iterable[object]) -> list[str]:
        return [portable(public(str(each), is_file=True), folder) for each in requirements]

    asked = {
        "requirements": [portable(text, folder) for text in request.texts],
        "constraints": texts(request.constraints),
        "overrides": texts(request.overrides),
        "preferred": {name: str(version) for name, version in request.preferred},
        "corrections": list(map(str, request.corrections)),
        "cuda": request.cuda and str(request.cuda),
        "exclude-newer": request.cutoffs.cooldown or request.cutoffs.moment,
        "as-of": request.day and str(request.day),
        "exclude-newer-for": dict(request.cutoffs.own),
        "allow": list(request.allow.entries),
        "no-build": request.files.no_build,
        "pre": request.prereleases,
        "pre-for": sorted(request.prereleases_of),
        "only-binary": sorted(request.files.only_binary),
        "no-binary": sorted(request.files.no_binary),
        "indexes": list(request.for_lock.indexes),
        "channels": list(request.channels) if request.conda else None,
        "excluded": [str(seen) for seen in request.observed],
    }
    return {key: value for key, value in asked.items() if value}


def host_tables(host: Host) -> list[dict[str, Any]]:
    """The name, libraries and compilers of the machine that ran this are no part of a target."""
    kinds = host.kinds or (host,)
    tables = [
        to_table(replace(each, libraries=None, compilers=None, python=host.python))
        for each in kinds
    ]
    return [{k: v for k, v in t.items() if k != "name" or k in host.given} for t in tables]
