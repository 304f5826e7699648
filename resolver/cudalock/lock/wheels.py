"""The wheels that cudalock writes. The same members give the same bytes."""

import hashlib
import io
import zipfile
from collections.abc import Mapping
from importlib import metadata, resources
from pathlib import Path
from typing import NamedTuple

from cudalock import __version__
from cudalock.model.overlaps import as_recorded

OWN_WHEEL = f"cudalock-{__version__}-py3-none-any.whl"


class Wheel(NamedTuple):
    name: str
    version: str
    data: bytes

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.data).hexdigest()


def pure_wheel(
    name: str, version: str, files: Mapping[str, bytes], info: Mapping[str, str]
) -> Wheel:
    """`info` is what its `.dist-info` has, apart from `WHEEL` and `RECORD`."""
    stem = f"{name.replace('-', '_')}-{version}"
    texts = {**info, "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"}
    members = {**files, **{f"{stem}.dist-info/{n}": text.encode() for n, text in texts.items()}}
    digests = {path: as_recorded(hashlib.sha256(data).digest()) for path, data in members.items()}
    rows = [f"{path},{digests[path]},{len(data)}\n" for path, data in members.items()]
    record = f"{stem}.dist-info/RECORD"
    members[record] = "".join([*rows, f"{record},,\n"]).encode()
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, data in members.items():
            member = zipfile.ZipInfo(path)
            member.create_system, member.external_attr = 3, 0o100644 << 16
            archive.writestr(member, data)
    return Wheel(f"{stem}-py3-none-any.whl", version, buffer.getvalue())


def own_wheel() -> Wheel:
    """This very cudalock, from the files that it runs from, for a machine that has none."""
    files: dict[str, bytes] = {}
    for package in ("cudalock", "cudalock_data"):
        folder = Path(str(resources.files(package)))
        paths = (p for p in sorted(folder.rglob("*")) if p.is_file() and p.suffix != ".pyc")
        files |= {path.relative_to(folder.parent).as_posix(): path.read_bytes() for path in paths}
    installed = metadata.distribution("cudalock")
    info = {name: installed.read_text(name) or "" for name in ("METADATA", "entry_points.txt")}
    return pure_wheel("cudalock", __version__, files, info)
