"""Where an installed package came from, if that was not an index."""

import json
from contextlib import suppress
from importlib.metadata import Distribution
from pathlib import Path
from typing import NamedTuple

from cudalock.urls import GitUrl


class DirectUrl(NamedTuple):
    url: str
    """The URL as a requirement would have it."""
    is_folder: bool = False
    is_editable: bool = False


def origin_of(distribution: Distribution) -> DirectUrl | None:
    """Returns where a package came from, by its installer's record (PEP 610), if not an index."""
    # conda's packages keep the record of the folder that they were built in.
    if (distribution.read_text("INSTALLER") or "").strip() == "conda":
        return None
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        record = json.loads(distribution.read_text("direct_url.json") or "{}")
        url = str(record["url"])
        if vcs := record.get("vcs_info"):
            return DirectUrl(str(GitUrl(url, vcs["commit_id"], record.get("subdirectory", ""))))
        return DirectUrl(
            url, "dir_info" in record, bool(record.get("dir_info", {}).get("editable"))
        )
    # `setup.py develop` leaves its egg-info in the project, and no such record.
    site = Path(str(distribution.locate_file(""))).resolve()
    if "-packages" not in site.name and any(
        (p / "setup.py").is_file() for p in (site, site.parent)
    ):
        return DirectUrl(site.as_uri(), is_folder=True, is_editable=True)
    return None
