"""Running uv, which finds interpreters, makes environments and installs wheels."""

import math
import os
import re
import ssl
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from uv import find_uv_bin

from cudalock.errors import NoAnswer
from cudalock.files import UNWRITABLE_CACHE, cache_dir
from cudalock.host.platforms import OLDEST_PYTHON
from cudalock.model.host import Python
from cudalock.net.layers import IndexRole
from cudalock.net.progress import Tally
from cudalock.net.settings import IndexSettings
from cudalock.paths import is_in_onedrive
from cudalock.tokens import HIDDEN
from cudalock.urls import local_path, public, server

# uv's other variables would change what is installed, or how. These say where it keeps things,
# finds Pythons and gets logins, and how hard it works.
_HARMLESS = re.compile(
    r"UV_(CACHE_DIR|NO_CACHE|LINK_MODE|COMPILE_BYTECODE\w*|CONCURRENT_\w+|LOCK_TIMEOUT|STACK_SIZE"
    r"|NO_PROGRESS|HTTP_\w*TIMEOUT|PYTHON_\w+|(NO_)?MANAGED_PYTHON|ASTRAL_MIRROR_URL|LIBC|GIT_LFS"
    r"|CREDENTIALS_DIR|INDEX_\w+_(USERNAME|PASSWORD)|\w+_ENDPOINT_URL)"
)


class UvFailed(NoAnswer):
    def __init__(self, task: str, output: str) -> None:
        self.output = output = public(output).strip()
        found = re.search(r"Failed to (?:download and )?build\s+`([\w.-]+)", output)
        # setuptools gives that name to a project without one, and uv takes it for none.
        found = found or re.search(r"(?i)Failed to install: (unknown)-", output)
        self.unbuilt = found[1] if found else ""
        """The package whose build failed, if that is what went wrong."""
        is_of_cache = re.search(r"cache.*\n?.*(Permission denied|Read-only file)", output)
        super().__init__(
            f"{task} failed" + (f":\n{output}" if output else ""),
            hints=[UNWRITABLE_CACHE] if is_of_cache else [],
        )


class Uv:
    def __init__(self, settings: IndexSettings) -> None:
        self.settings = settings
        self._searched = [each for each in settings.indexes if each.role is not IndexRole.EXPLICIT]
        self._can_download: bool | None = None

    def run(
        self,
        task: str,
        *arguments: str | Path,
        show_progress: bool = False,
        meanwhile: Callable[[], object] = lambda: None,
        report: Callable[[str], None] = lambda _: None,
    ) -> None:
        """Raises `UvFailed`, whose message starts with `task`.

        `meanwhile` is called each time the timeout has passed, and stops uv by raising. Where uv
        does not show its own progress, `report` hears of the wheels that it has downloaded.
        """
        if arguments[0] == "pip" and all(each.is_flat for each in self._searched):
            arguments = (*arguments[:2], "--no-index", *arguments[2:])
        environment = self._environment()
        # A file of the cache that has a link there cannot be linked elsewhere: astral-sh/uv#9500.
        if any(isinstance(each, Path) and is_in_onedrive(each) for each in arguments):
            environment.setdefault("UV_LINK_MODE", "copy")
        if arguments[0] in ("venv", "python", "run"):
            # uv sees pyenv's Pythons only through its shims, which refuse all but the active ones.
            root = Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv")
            folders = [*map(str, sorted(root.glob("versions/3.*/bin"))), os.environ.get("PATH", "")]
            environment["PATH"] = os.pathsep.join(folders)
        # uv draws its progress bars only straight onto a terminal, and may quote a token there.
        is_shown = show_progress and sys.stderr.isatty() and not self.settings.logins.has_tokens
        with subprocess.Popen(
            [find_uv_bin(), "--no-config", *arguments],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=None if is_shown else subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
        ) as process:
            try:
                tally, every = Tally(report), min(self.settings.timeout, 1)
                for turn in count(1):
                    try:
                        printed = process.communicate(timeout=every)[1]
                        break
                    except subprocess.TimeoutExpired as waiting:
                        _count_downloads(waiting.stderr or b"", tally)
                    if not turn % round(self.settings.timeout / every):
                        meanwhile()
            finally:
                process.kill()
        if process.returncode:
            raise UvFailed(task, printed or "")

    def can_get(self, python: Python) -> bool:
        """Whether that Python is installed, or else uv's downloads work here.

        Only a download tells that: a network that has a mirror of PyPI often reaches nothing else.
        """
        wanted = f"cpython@{python}"
        with suppress(UvFailed):
            self.run("", "python", "find", "--no-project", "--system", wanted)
            return True
        if python.minor <= OLDEST_PYTHON.minor:
            return False
        if self._can_download is None:
            try:
                with TemporaryDirectory() as folder:
                    self.run("", "venv", "--no-project", "--python", wanted, folder)
            except UvFailed as error:
                # That uv has no download of this Python says nothing of the others.
                self._can_download = False if "Failed to download" in error.output else None
            else:
                self._can_download = True
        return bool(self._can_download)

    def has(self, python: Python, names: Iterable[str]) -> bool:
        """Whether that Python's standard library has each of these dotted names."""
        code = "import pydoc, sys; sys.exit(None in map(pydoc.locate, sys.argv[1:]))"
        command = ("python", "-I", "-S", "-c", code, *names)
        with suppress(UvFailed):
            self.run("", "run", "--no-project", "--python", f"cpython@{python}", *command)
            return True
        return False

    def pinned(self, name: str) -> Self | None:
        """Returns a uv that searches only where a package is pinned, or None if it is not."""
        own = (
            replace(each, role=IndexRole.EXTRA) for each in self.settings.indexes if each.pins(name)
        )
        indexes = tuple(own)
        return (
            type(self)(replace(self.settings, indexes=indexes, find_links=())) if indexes else None
        )

    def can_fetch(self, url: str) -> bool:
        """Whether it is given the login that we have for a public URL."""
        logins = self.settings.logins
        places = [each.url for each in self._searched if not each.is_flat]
        own = (
            each
            for each in (*places, self.settings.torch_index or "")
            if server(each) == server(url)
        )
        return not logins.user(url) or logins.user(url) in map(logins.user, own)

    def _environment(self) -> dict[str, str]:
        """Returns the settings as variables, which unlike arguments keep secrets out of `ps`."""
        settings = self.settings

        def whole(urls: Iterable[str]) -> list[str]:
            """Returns the URLs with their secrets, less those whose token was not given."""
            known = (url for url in urls if HIDDEN not in url or settings.logins.has_token(url))
            return list(map(settings.logins.whole, dict.fromkeys(known)))

        *extras, default = whole(each.url for each in self._searched if not each.is_flat) or [""]
        links = (*(each.url for each in self._searched if each.is_flat), *settings.find_links)
        links = tuple(url for url in links if not url.endswith((".whl", ".tar.gz", ".zip")))
        # A mirror of PyTorch's index is named only so that uv learns its credentials.
        mirror = settings.torch_index or ""
        values = {
            "UV_DEFAULT_INDEX": default,
            "UV_INDEX": _joined(" ", extras),
            "UV_FIND_LINKS": _joined(
                ",", whole(url for url in links if not (p := local_path(url)) or p.exists())
            ),
            "UV_EXTRA_INDEX_URL": _joined(
                " ", whole([mirror] * bool(settings.logins.user(mirror)))
            ),
            "UV_OFFLINE": "1" if settings.offline else None,
            "UV_INSECURE_HOST": _joined(" ", settings.trusted_hosts),
            "UV_HTTP_RETRIES": str(settings.retries),
            "UV_HTTP_TIMEOUT": os.environ.get("UV_HTTP_TIMEOUT")
            or str(math.ceil(settings.timeout)),
            "UV_SYSTEM_CERTS": "1",
            "UV_NO_WRAP": "1",  # A failed build's lines are read, whatever COLUMNS says.
            "SSL_CLIENT_CERT": settings.client_cert,
            "HTTP_PROXY": settings.proxy,
            "HTTPS_PROXY": settings.proxy,
        }
        if bundle := settings.cert or os.environ.get("REQUESTS_CA_BUNDLE"):
            # Naming either of these makes uv forget the system's authorities, so name both.
            system = ssl.get_default_verify_paths()
            is_folder = os.path.isdir(bundle)
            values["SSL_CERT_DIR"] = bundle if is_folder else system.capath
            values["SSL_CERT_FILE"] = system.cafile if is_folder else bundle
        if os.environ.get("CUDALOCK_CACHE_DIR") and not os.environ.get("UV_CACHE_DIR"):
            values["UV_CACHE_DIR"] = str(cache_dir() / "uv")
        own = (
            name for name in os.environ if not name.startswith("UV_") or _HARMLESS.fullmatch(name)
        )
        inherited = {name: os.environ[name] for name in own}
        return inherited | {name: value for name, value in values.items() if value}


def _count_downloads(printed: bytes, tally: Tally) -> None:
    sizes = re.findall(
        r"Downloading (\S+) \(([\d.]+)([KMG])iB\)", text := printed.decode("latin-1")
    )
    for name, number, unit in sizes:
        tally.expect(name, int(float(number) * 1024 ** (1 + "KMG".index(unit))))
    for name in re.findall(r"Downloaded (\S+)\n", text):
        tally.advance(name)


def python_in(prefix: Path) -> Path:
    if os.name != "nt":
        return prefix / "bin/python"
    return prefix / ("python.exe" if (prefix / "conda-meta").is_dir() else "Scripts/python.exe")


def _joined(separator: str, values: Iterable[str]) -> str:
    return separator.join(value.replace(separator, f"%{ord(separator):02X}") for value in values)
