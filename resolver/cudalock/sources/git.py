"""Git repositories, mirrored in the cache."""

import hashlib
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from cudalock.errors import BadInput, NoAnswer, NotCached
from cudalock.files import file_lock
from cudalock.paths import remove_tree
from cudalock.urls import credentials, without_credentials

T = TypeVar("T")

TIME_LIMIT = 1800
STALL_LIMIT = 120
_LOCAL_TIME_LIMIT = 30
_HEAD = "refs/cudalock/head"
_EVERYTHING = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", f"+HEAD:{_HEAD}")
_HELPER = r"""!f() { printf 'username=%s\npassword=%s\n' "$_GIT_USER" "$_GIT_PASSWORD"; }; f"""
_NO_SUCH_REF = re.compile(
    r"couldn't find remote ref|not our ref|unadvertised object|Cannot obtain|invalid refspec"
)


class _GitFailed(NoAnswer):
    pass


class Git:
    """The mirrors. Methods take a repository's URL without credentials, and raise `NoAnswer`."""

    def __init__(self, cache: Path, report: Callable[[str], None], *, offline: bool) -> None:
        self._folder = cache / "git"
        self._report = report
        self._offline = offline
        self._logins: dict[str, tuple[str, str]] = {}

    def adopt(self, url: str) -> str:
        clean = without_credentials(url)
        if clean != url and (login := credentials(url)):
            self._logins[clean] = login
        return clean

    def commit(self, url: str, revision: str, day_end: datetime | None = None) -> str:
        """Returns the commit of a branch, tag or commit. Raises `BadInput`.

        With no revision it is the default branch's, as that stood before `day_end`.
        """

        def find() -> str:
            newest = self._commit(url, revision)
            return self._before(url, newest, day_end) if day_end and not revision else newest

        return self._repairing(url, find)

    def copy(self, url: str, commit: str, folder: Path, *, bare: bool = False) -> None:
        """Clones a commit with its history and tags, from which some projects take a version."""

        def clone() -> None:
            self._commit(url, commit)
            remove_tree(folder)
            kind = "--mirror" if bare else "--no-checkout"
            self._run(url, "clone", kind, "--", str(self._mirror(url)), str(folder))
            if bare:
                # The mirror's HEAD names git's default branch, which the project may not have.
                self._run(url, "--git-dir", str(folder), "update-ref", "--no-deref", "HEAD", commit)
                # A local clone links the objects without reading them.
                self._run(url, "--git-dir", str(folder), "archive", "-o", os.devnull, commit)
            else:
                self._run(url, "-C", str(folder), "checkout", "--force", "--detach", commit)

        self._repairing(url, clone)

    def _repairing(self, url: str, work: Callable[[], T]) -> T:
        """Does the work, and again with a new mirror if it fails and the old one is damaged."""
        mirror = self._mirror(url)
        with self._locked(url):
            for stale in list(mirror.rglob("*.lock")):  # A git that was killed leaves these.
                stale.unlink(missing_ok=True)
            try:
                return work()
            except (_GitFailed, BadInput):
                if not mirror.exists() or self._is_sound(url):
                    raise
            remove_tree(mirror)
            return work()

    def _is_sound(self, url: str) -> bool:
        try:
            self._run(url, "--git-dir", str(self._mirror(url)), "fsck", "--no-dangling")
        except _GitFailed:
            return False
        return True

    def _commit(self, url: str, revision: str) -> str:
        is_commit = re.fullmatch("[0-9a-f]{40}", revision)
        if not (is_commit and self._find(url, revision)):
            self._fetch(url, *_EVERYTHING)
        if revision and not self._find(url, revision):  # It may be on no branch.
            target = revision if revision.startswith("refs/") else f"refs/cudalock/{revision}"
            try:
                self._fetch(url, f"+{revision}:{target}")
            except _GitFailed as error:
                if not _NO_SUCH_REF.search(str(error)):
                    raise
        if found := self._find(url, revision or _HEAD):
            return found
        if self._offline:
            raise NotCached(url)
        raise BadInput(f"{url} has no branch, tag or commit {revision}")

    def _before(self, url: str, newest: str, moment: datetime) -> str:
        """Returns the branch's last commit before then, or its first if it is younger.

        Only first parents count, since a merged branch may have been written long before.
        """
        words = ("rev-list", "--first-parent", "--timestamp", newest)
        lines = self._run(url, "--git-dir", str(self._mirror(url)), *words).splitlines()
        history = [line.split() for line in lines]
        earlier = (commit for seconds, commit in history if int(seconds) < moment.timestamp())
        return next(earlier, history[-1][1])

    def _mirror(self, url: str) -> Path:
        return self._folder / hashlib.sha256(url.encode()).hexdigest()[:32]

    def _locked(self, url: str) -> AbstractContextManager[object]:
        self._folder.mkdir(parents=True, exist_ok=True)
        return file_lock(self._mirror(url).with_suffix(".lock"))

    def _fetch(self, url: str, *refspecs: str) -> None:
        if not self._offline or url.startswith("file:"):
            self._report(f"fetching {url}")
            mirror = str(self._mirror(url))
            self._run(url, "init", "--bare", mirror)
            self._run(url, "--git-dir", mirror, "fetch", "--prune", "--", url, *refspecs)

    def _find(self, url: str, revision: str) -> str:
        words = ("rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")
        return self._run(url, "--git-dir", str(self._mirror(url)), *words, check=False)

    def _run(self, url: str, *arguments: str, check: bool = True) -> str:
        if not shutil.which("git"):
            raise NoAnswer(f"{url} is a git repository, and git is not installed")
        # A hook that runs cudalock has these set for the user's own repository.
        own = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
        variables = {name: text for name, text in os.environ.items() if name not in own}
        variables |= {"GIT_TERMINAL_PROMPT": "0", "LANGUAGE": "en"}
        variables.setdefault("GIT_HTTP_LOW_SPEED_LIMIT", "1")
        variables.setdefault("GIT_HTTP_LOW_SPEED_TIME", str(STALL_LIMIT))
        if login := self._logins.get(url):
            # Unlike a header, a helper is for one server, and does not follow a redirect.
            # Unlike arguments, variables do not show in `ps`. The empty value drops other helpers.
            key = "credential.{0.scheme}://{0.netloc}.helper".format(urlsplit(url))
            arguments = ("-c", f"{key}=", "-c", f"{key}={_HELPER}", *arguments)
            variables |= {"_GIT_USER": login[0], "_GIT_PASSWORD": login[1]}
        try:
            done = _git(arguments, TIME_LIMIT, variables=variables)
        except subprocess.TimeoutExpired as error:
            raise NoAnswer(f"fetching {url} took more than {TIME_LIMIT} seconds") from error
        if done.returncode and check:
            raise _GitFailed(f"cannot fetch {url}: {_text(done.stderr)[-500:]}")
        return "" if done.returncode else _text(done.stdout)


def ask_git(folder: Path, *arguments: str, stdin: str = "") -> str:
    """Returns what git prints in a project's folder, or "" if git is missing or takes too long."""
    # The repository may be a stranger's, so nothing in its settings may start a program or a fetch.
    inert = ("-c", "core.fsmonitor=false", "-c", "protocol.allow=never")
    with suppress(OSError, subprocess.TimeoutExpired):
        done = _git((*inert, *arguments), _LOCAL_TIME_LIMIT, folder=folder, stdin=stdin)
        return os.fsdecode(done.stdout)
    return ""


def _git(
    arguments: Sequence[str],
    time_limit: int,
    *,
    folder: Path | None = None,
    variables: Mapping[str, str] | None = None,
    stdin: str = "",
) -> subprocess.CompletedProcess[bytes]:
    return subprocess.run(
        ["git", *arguments],
        cwd=folder,
        env=variables,
        input=os.fsencode(stdin),
        capture_output=True,
        timeout=time_limit,
        check=False,
    )


def _text(output: bytes) -> str:
    return re.sub(r"\r\n?", "\n", output.decode(errors="replace")).strip()
