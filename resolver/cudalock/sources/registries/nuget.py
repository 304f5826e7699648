"""NuGet's V3 protocol, as far as it takes to list a package's parts with their hashes.

See https://learn.microsoft.com/nuget/api/overview.
"""

import base64
import json
import os
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from packaging.version import Version

from cudalock.errors import NoAnswer
from cudalock.model.libtorch import Download
from cudalock.net.documents import Documents
from cudalock.net.downloads import Downloads
from cudalock.net.pool import Pool

MAX_PARTS = 100
RUNTIMES = {"linux-x86_64": "linux-x64", "windows-x86_64": "win-x64", "macos-arm64": "osx-arm64"}
NATIVE_FILE = re.compile(
    r"(?:runtimes|fragments)/(?P<runtime>[\w-]+)/native/"
    r"(?P<file>\w[\w.+-]*?)(?:\.fragment(?P<number>[1-9][0-9]{0,3}))?"
)
"""A path in a libtorch package. A library's first piece has its name, and its SHA-256 is beside
that in NAME.sha (dotnet/TorchSharp, pkg/common/RestitchPackage.targets)."""
_AT_ONCE = 4
_MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
    ElementTree.ParseError,
)


class NuGet:
    def __init__(self, index: str, documents: Documents, downloads: Downloads) -> None:
        self._index = index
        self._documents = documents
        self._downloads = downloads

    def parts(self, name: str, version: str) -> tuple[Download, ...]:
        """A libtorch package and those that it depends on, by name. Raises `NoAnswer`."""
        try:
            return self._parts(name.lower(), normalised(version))
        except _MALFORMED as error:
            raise NoAnswer(
                f"{self._index} did not answer as a NuGet V3 feed does: {error!r}",
                hints=["CUDALOCK_NUGET_INDEX is the URL of a feed's index.json"],
            ) from error

    def releases(self, name: str) -> Iterator[tuple[str, Any]]:
        """Each final version, with its entry in the feed's registrations."""
        registrations = self._resources[1]
        index = self._json(f"{registrations}/{name.lower()}/index.json") if registrations else {}
        for page in index.get("items", ()):
            leaves = page.get("items") or self._json(self._documents.adopt(page["@id"]))["items"]
            entries = (leaf["catalogEntry"] for leaf in leaves)
            yield from ((normalised(e["version"]), e) for e in entries if "-" not in e["version"])

    def package_url(self, name: str, version: str) -> str:
        return f"{self._resources[0]}/{name.lower()}/{version}/{name.lower()}.{version}.nupkg"

    @cached_property
    def _resources(self) -> tuple[str, str]:
        """Where its packages are, and its registrations if it has any."""
        resources = {
            each["@type"]: self._documents.adopt(each["@id"]).rstrip("/")
            for each in reversed(self._json(self._index)["resources"])
        }
        kinds = sorted(kind for kind in resources if re.match(r"RegistrationsBaseUrl(/3|$)", kind))
        return resources["PackageBaseAddress/3.0.0"], resources[kinds[-1]] if kinds else ""

    def _parts(self, name: str, version: str) -> tuple[Download, ...]:
        content = self._resources[0]
        found = newest = {name: version}
        with Pool(_AT_ONCE) as pool:
            while newest:
                listed = pool.map(lambda each: self._needs(content, *each), newest.items())
                newest = {n: v for needs in listed for n, v in needs.items() if n not in found}
                found = found | newest
                if len(found) > MAX_PARTS:
                    raise NoAnswer(f"{name} {version} has more than the limit of {MAX_PARTS} parts")
            packages = sorted(found.items())
            return tuple(pool.map(lambda p: self._file(*p), packages))

    def _needs(self, content: str, name: str, version: str) -> dict[str, str]:
        """NuGet takes the lowest version of a dependency's range."""
        text = self._documents.text(f"{content}/{name}/{version}/{name}.nuspec")
        return {
            each.attrib["id"].lower(): normalised(re.findall(r"[\d.]+", each.attrib["version"])[0])
            for each in ElementTree.fromstring(text).iterfind(".//{*}dependency")
            if re.fullmatch(r"libtorch[\w.-]*", each.attrib["id"], re.IGNORECASE | re.ASCII)
        }

    def _file(self, name: str, version: str) -> Download:
        filename, url = f"{name}.{version}.nupkg", self.package_url(name, version)
        leaf = self._catalog_leaf(name, version)
        if str(leaf.get("packageHashAlgorithm")).lower() != "sha512":
            return self._downloads.hashed(filename, url)  # Many feeds have no catalog.
        digest = base64.b64decode(leaf["packageHash"], validate=True).hex()
        table = {"name": filename, "url": url, "size": leaf["packageSize"]}
        return Download.from_table(table | {"hashes": {"sha512": digest}})

    def _catalog_leaf(self, name: str, version: str) -> Any:
        for entry in (entry for own, entry in self.releases(name) if own == version):
            url = self._documents.adopt(entry["@id"])  # Off nuget.org, it may be a mere identifier.
            is_near = url.split("/")[:3] == self._resources[1].split("/")[:3]
            return self._json(url) if is_near else {}
        return {}

    def _json(self, url: str) -> Any:
        missing = () if url == self._index else (404,)
        return json.loads(self._documents.text(url, missing) or "{}")


def normalised(version: str) -> str:
    """Three numbers, and a fourth unless it is zero."""
    numbers = [*Version(version).release, 0, 0, 0][:4]
    return ".".join(map(str, numbers if numbers[3] else numbers[:3]))


def split_filename(filename: str) -> tuple[str, str]:
    """The id and the version. An id may have numbers in it, but libtorch's never end in one."""
    match = re.fullmatch(r"(.+?)\.(\d+(?:\.\d+){2,3})\.nupkg", filename)
    return (match[1], match[2]) if match else (filename, "")


def cached_copy(filename: str) -> Path:
    """Where NuGet's own cache would have a package."""
    folder = os.environ.get("NUGET_PACKAGES") or os.path.expanduser("~/.nuget/packages")
    return Path(folder, *split_filename(filename), filename)
