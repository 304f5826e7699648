"""Reaching the files of PyTorch's index, whose pages link to a second host.

A firewall that lets download.pytorch.org through often blocks download-r2.pytorch.org. The first
has the same files at the same paths (pytorch/test-infra, s3_management/manage_v2.py).
"""

from urllib.parse import urlsplit

from cudalock.errors import NoAnswer
from cudalock.net.cache import Cache, Once
from cudalock.net.http import Http
from cudalock.net.layers import PYTORCH_INDEX
from cudalock.net.settings import IndexSettings

_FOLDER = "/whl/"
_FROM_THE_HOST_ITSELF = (404, 405, 501)


def pytorch_root(index: str, settings: IndexSettings) -> str | None:
    """The base URL of PyTorch's index or its mirror, if `index` is that or a folder of it."""
    roots = filter(None, (PYTORCH_INDEX, settings.torch_index))
    return next((root for root in roots if f"{index}/".startswith(f"{root}/")), None)


class FileHosts:
    def __init__(self, settings: IndexSettings, http: Http, cache: Cache | None = None) -> None:
        """`cache` lets `--offline` choose as the last run did."""
        self._settings = settings
        self._http = http
        self._cache = cache
        self._blocked: Once[bool] = Once()

    def reachable(self, url: str, index: str) -> str:
        """The link, or the same file on the index's own host. Raises `NoAnswer` if both fail."""
        root, link = pytorch_root(index, self._settings), urlsplit(url)
        if not (root and link.path.startswith(_FOLDER)) or link.netloc == urlsplit(root).netloc:
            return url
        own, key = f"{root}/{link.path.removeprefix(_FOLDER)}", f"{link.netloc} {root}"
        return own if self._blocked.get(key, lambda: self._is_blocked(key, url, own)) else url

    def _is_blocked(self, key: str, url: str, own: str) -> bool:
        if self._settings.offline:
            return bool(self._cache and self._cache.get("file-hosts", key))
        failure = self._failure(url, _FROM_THE_HOST_ITSELF)
        if failure and self._failure(own, ()):
            host = urlsplit(url).netloc
            raise NoAnswer(
                f"PyTorch's index has its files on {host}, which a firewall may block: {failure}",
                hints=[f"allow {host}, or name a mirror in CUDALOCK_TORCH_INDEX"],
            )
        if self._cache:
            self._cache.put("file-hosts", key, bool(failure))
        return bool(failure)

    def _failure(self, url: str, expected: tuple[int, ...]) -> str:
        try:
            return self._http.fetch(
                url, lambda _: "", method="HEAD", expected=expected, environment=False
            )
        except NoAnswer as error:
            return str(error)
