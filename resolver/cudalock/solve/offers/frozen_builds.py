"""The lines of a requirements file that tie it to the GPU build that its author had."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.version import InvalidVersion, Version

from cudalock.errors import BadInput, CudalockError, NoAnswer
from cudalock.facts.freezes import Kind, is_a
from cudalock.facts.publishers import publishers
from cudalock.facts.torch import family, with_variants
from cudalock.model.ecosystems import TORCH, key_name
from cudalock.model.host import Host
from cudalock.model.request import Request
from cudalock.project.collected import Writer
from cudalock.project.requirement_text import UNNAMED
from cudalock.solve.offers.rewrites import Item, Rewrites, respecified
from cudalock.solve.resolve import Unresolvable, check
from cudalock.sources.repository import Repository

_OF_A_BUILD = re.compile(r"(pt\d+)?(cpu|cu\d+|rocm[\d.]+|xpu)(torch[\w.]+)?")


def drop_missing_labels(rewrites: Rewrites, repository: Repository) -> None:
    """Drops each label whose build no index has."""
    for item, version in _labelled(rewrites):
        with suppress(CudalockError):  # The solver reports it.
            groups = listing.groups if (listing := repository.files(item.name)) else ()
            found = {_version(group.version) for group in groups}
            is_unknown = item.name in repository.indexes.publisher_failures
            if version not in found and Version(version.public) in found and not is_unknown:
                _drop_label(item, version, rewrites, "that build cannot be had")


def drop_unfit_labels(rewrites: Rewrites, request: Request, host: Host, source: Repository) -> None:
    """Drops the labels, which have to agree, if only other builds of those releases run."""
    if not (labelled := _labelled(rewrites)):
        return
    own = [item.requirement for item, _ in labelled]
    bare = [respecified(item.requirement, f"=={version.public}") for item, version in labelled]
    is_refused = _runs(_asking(request, own), host, source) is False
    if is_refused and _runs(_asking(request, bare), host, source):
        for item, version in labelled:
            _drop_label(item, version, rewrites, "that build does not run on this target")


def follow_torch(rewrites: Rewrites, request: Request, host: Host, source: Repository) -> None:
    """If the request is refused, makes mere preferences of the frozen pins that torch chose."""
    followers = [
        (item, version)
        for item in rewrites.wheels
        if item.listed.writer is Writer.TOOL and is_a(item.name, Kind.FOLLOWER)
        if (version := _exact(item))
    ]
    # A folder or a repository has no name yet, and would have to be built to get one.
    asked = [each for each in request.requirements if each.name != UNNAMED]
    request = replace(request, requirements=tuple(asked), texts=())
    has_torch = any(key_name(each.name) in family() for each in request.requirements)
    # Another build's libraries may have other names, and yet overwrite the frozen ones' files.
    is_rebuilt = any(item.name == TORCH and item.is_changed for item in rewrites.wheels)
    if followers and has_torch and (is_rebuilt or _runs(request, host, source) is False):
        for item, version in followers:
            item.follows_torch, item.preferred, item.stated = True, version.public, version.public
            rewrites.leave_out(item, "torch brings in those that it needs")


def _labelled(rewrites: Rewrites) -> list[tuple[Item, Version]]:
    """Any other label may be of a private package or fork, which a public one must not replace."""
    public = (item for item in rewrites.wheels if item.name in (*with_variants(), *publishers()))
    pins = ((item, _exact(item)) for item in public)
    return [(item, pin) for item, pin in pins if pin and _OF_A_BUILD.fullmatch(pin.local or "")]


def _drop_label(item: Item, version: Version, rewrites: Rewrites, reason: str) -> None:
    is_free = item.name in with_variants() and not rewrites.as_read.cuda
    rewrites.is_for_cpu |= is_free and version.local == "cpu"
    rewrites.read_as(item, respecified(item.requirement, f"=={version.public}"), reason)


def _exact(item: Item) -> Version | None:
    match = re.fullmatch(r"===?([^,]+)", str(item.requirement.specifier))
    return _version(match[1]) if match else None


def _version(text: str) -> Version | None:
    with suppress(InvalidVersion):
        return Version(text)
    return None


def _asking(request: Request, requirements: Sequence[Requirement]) -> Request:
    python = (each for each in request.conda if each.package == "python")
    return replace(request, requirements=(*python, *requirements), texts=(), folder=None)


def _runs(request: Request, host: Host, repository: Repository) -> bool | None:
    """Returns None if there is no verdict."""
    try:
        check(request, host, repository, math.inf)
    except Unresolvable:
        return False
    except (BadInput, NoAnswer):
        return None
    return True
