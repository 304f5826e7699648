"""tch, from a sparse index. See https://doc.rust-lang.org/cargo/reference/registry-index.html."""

import json
import re
from collections.abc import Iterator
from datetime import date
from typing import Any
from urllib.parse import urlsplit

from packageurl.contrib.purl2url import get_repo_url

from cudalock.model.libtorch import Download, matching
from cudalock.net.archives import tar_files
from cudalock.net.documents import MAX_DOCUMENT_BYTES
from cudalock.sources.registries.common import Cells, Client, final, newer

TCH, _SYS = "cargo:tch", "torch-sys"
_LIBTORCH = re.compile(r'const TORCH_VERSION: &str = "([^"]+)"')


def newer_rows(client: Client, index: str) -> Iterator[Cells]:
    page = get_repo_url("pkg:cargo/tch")  # type: ignore[no-untyped-call]
    index = index or f"https://index.{urlsplit(page).hostname}"
    releases = _entries(client, index, "tch")
    for version in newer(TCH, releases):
        own = releases[version]
        need = next(each["req"] for each in own["deps"] if each["name"] == _SYS)
        bindings = _entries(client, index, _SYS)[sys_version := final(need.lstrip("^="))]
        rustc = own.get("rust_version") or bindings.get("rust_version")
        yield {
            "package": TCH,
            "version": version,
            "date": own.get("pubtime", str(date.today()))[:10],
            "libtorch": f"=={_libtorch(client, index, bindings)}",
            "strict": "yes",
            "pins": f"cargo:{_SYS}=={sys_version}",
            "toolchain": f"rustc={final(rustc)}" if rustc else "",
            "read": f"crate {_SYS} {sys_version}, build.rs",
        }


def _prefix(crate: str) -> str:
    return f"3/{crate[0]}" if len(crate) == 3 else f"{crate[:2]}/{crate[2:4]}"


def _entries(client: Client, index: str, crate: str) -> dict[str, Any]:
    lines = client.documents.text(f"{index}/{_prefix(crate)}/{crate}").splitlines()
    return {each["vers"]: each for each in map(json.loads, lines) if not each["yanked"]}


def _libtorch(client: Client, index: str, entry: Any) -> str:
    """Its build script refuses any other."""
    version, digest = entry["vers"], matching("[0-9a-f]{64}", entry["cksum"])
    url = client.documents.adopt(json.loads(client.documents.text(f"{index}/config.json"))["dl"])
    markers = {"crate": _SYS, "version": version, "sha256-checksum": digest}
    markers |= dict.fromkeys(("prefix", "lowerprefix"), _prefix(_SYS))
    url = (url if "{" in url else f"{url}/{{crate}}/{{version}}/download").format_map(markers)
    name = f"{_SYS}-{version}"
    crate = Download(f"{name}.crate", url, "sha256", digest, size=0)
    with client.downloads.path(crate).open("rb") as stream:
        for member, file in tar_files(stream):
            is_script = member.name == f"{name}/build.rs"
            if is_script and (found := _LIBTORCH.search(file.read(MAX_DOCUMENT_BYTES).decode())):
                return final(found[1])
    raise ValueError(f"the build script of {name} names no libtorch")
