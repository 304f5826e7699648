"""Small wheels and sdists that really install."""

import base64
import hashlib
import io
import tarfile
import zipfile
from dataclasses import dataclass


@dataclass(frozen=True)
class Dist:
    name: str
    filename: str
    data: bytes
    metadata: str
    python: str | None

    @property
    def sha256(self):
        return hashlib.sha256(self.data).hexdigest()

    def save(self, folder):
        folder.mkdir(parents=True, exist_ok=True)
        (folder / self.filename).write_bytes(self.data)
        return folder / self.filename


def metadata_text(name, version, requires=(), python=None, extras=(), format="2.2"):
    lines = [f"Metadata-Version: {format}", f"Name: {name}", f"Version: {version}"]
    lines += [f"Requires-Python: {python}"] if python else []
    lines += [f"Provides-Extra: {extra}" for extra in extras]
    return "\n".join([*lines, *(f"Requires-Dist: {text}" for text in requires)]) + "\n"


def wheel(
    name,
    version="1.0",
    requires=(),
    *,
    tag="py3-none-any",
    python=None,
    extras=(),
    files=None,
    inner=None,
    own_module=True,
    readme="",
):
    """`inner` is the version in its metadata, where that is not the one in its name."""
    module = name.replace("-", "_")
    info = f"{module}-{inner or version}.dist-info"
    metadata = metadata_text(name, inner or version, requires, python, extras)
    metadata += f"\n{readme}" * bool(readme)
    members = {
        **({f"{module}/__init__.py": f"__version__ = {version!r}\n"} if own_module else {}),
        **(files or {}),
        f"{info}/METADATA": metadata,
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    rows = [*(_record_row(*member) for member in members.items()), f"{info}/RECORD,,\n"]
    members[f"{info}/RECORD"] = "".join(rows)
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path, content in members.items():
            member = zipfile.ZipInfo(path)
            member.create_system, member.external_attr = 3, 0o100644 << 16
            archive.writestr(member, content, zipfile.ZIP_DEFLATED)
    return Dist(name, f"{module}-{version}-{tag}.whl", buffer.getvalue(), metadata, python)


def _record_row(path, content):
    data = content.encode() if isinstance(content, str) else content
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"{path},sha256={digest},{len(data)}\n"


def sdist(name, version="1.0", requires=(), *, python=None, files=None):
    """With no `files`, it has static metadata and nothing else."""
    metadata = metadata_text(name, version, requires, python)
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, content in (files or {"PKG-INFO": metadata}).items():
            data = content if isinstance(content, bytes) else content.encode()
            member = tarfile.TarInfo(f"{name}-{version}/{path}")
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return Dist(name, f"{name}-{version}.tar.gz", buffer.getvalue(), metadata, python)


def dynamic_sdist(name, version="1.0", requires=(), *, build_requires=(), prelude="", files=()):
    """An sdist whose dependencies are known only to its own build backend."""
    built = wheel(name, version, requires)
    backend = f"""{prelude}
import shutil
def build_wheel(wheel_directory, config_settings=None, metadata_directory=None):
    shutil.copy({built.filename!r}, wheel_directory)
    return {built.filename!r}
"""
    pyproject = f"""[build-system]
requires = {list(build_requires)!r}
build-backend = "backend"
backend-path = ["."]
"""
    files = {
        "PKG-INFO": metadata_text(name, version, format="2.1"),
        "pyproject.toml": pyproject,
        "backend.py": backend,
        built.filename: built.data,
        **dict(files),
    }
    return sdist(name, version, files=files)
