"""A required repository's own `[tool.uv.sources]` count, so that no namesake is taken."""

import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.packages import wheel
from support.projects import commit, imports, write_project

SOURCE = "[tool.uv.sources]\nsibling = "
GIT = SOURCE + '{git = "OTHER"}\n'
PATH = SOURCE + '{path = "libs/sibling", editable = true}\n'
WORKSPACE = SOURCE + '{workspace = true}\n[tool.uv.workspace]\nmembers = ["libs/*"]\n'
INDEX = SOURCE + '{index = "own"}\n[[tool.uv.index]]\nname = "own"\nurl = "OWN"\nexplicit = true\n'
PUBLIC, OF_GIT = "99", "1.0"


@pytest.fixture
def private(new_index):
    own = new_index()
    own.add("sibling", "5")
    return own


@pytest.fixture
def arrange(index, private, tmp_path):
    """Returns a function that commits `app` with some settings, and requires it in a project."""
    index.add("sibling", PUBLIC)
    write_project(tmp_path / "other", "sibling", [])
    commit(tmp_path / "other")
    top = tmp_path / "repository"

    def filled(text):
        text = text.replace("OTHER", (tmp_path / "other").as_uri()).replace("OWN", private.url)
        return text.replace("WHEEL", f"{private.base}/files/sibling-5-py3-none-any.whl")

    def write(
        settings, *, mine="", folder="", root="", requires=("sibling",), asked="app", more=()
    ):
        write_project(top / "libs/sibling", "sibling", [], code="is_own = True")
        write_project(top / folder, "app", list(requires))
        wheel("sibling", "7").save(top / "wheels")
        with (top / folder / "pyproject.toml").open("a") as file:
            file.write(filled(settings))
        if root:
            (top / "pyproject.toml").write_text(root)
        url = f"git+{top.as_uri()}" + f"#subdirectory={folder}" * bool(folder)
        needs = [f"{asked} @ {url}", *more]
        head = f'[project]\nname = "mine"\nversion = "1"\ndependencies = {needs}\n'
        Path("pyproject.toml").write_text(filled(head + mine))
        return commit(top)

    return write


def sibling(lock="pylock.toml", key="packages"):
    return next(p for p in tomllib.loads(Path(lock).read_text())[key] if p["name"] == "sibling")


def version_in_lock(cudalock, *flags):
    result = cudalock("resolve", *flags)
    assert result.code == 0, result.err
    return sibling(flags[-1] if "-o" in flags else "pylock.toml").get("version", OF_GIT)


EXTRA = '[project.optional-dependencies]\nmore = ["sibling"]\n' + GIT.replace(
    "}", ', extra = "more"}'
)
CASES = {
    "git": (GIT, {}, OF_GIT),
    "url": (SOURCE + '{url = "WHEEL"}', {}, "5"),
    "path": (PATH, {}, OF_GIT),
    "path upwards": (SOURCE + '{path = "../sibling"}', {"folder": "libs/app"}, OF_GIT),
    "workspace": (WORKSPACE, {}, OF_GIT),
    "workspace's root": ("", {"folder": "libs/app", "root": WORKSPACE}, OF_GIT),
    "no member": ("", {"folder": "libs/app", "root": PATH}, PUBLIC),
    "versions are dropped": (GIT, {"requires": ["sibling>=50"]}, OF_GIT),
    "also asked by name": (GIT, {"more": ["sibling"]}, OF_GIT),
    "extra": (EXTRA, {"requires": [], "asked": "app[more]"}, OF_GIT),
    "its own no-sources": (GIT + "[tool.uv]\nno-sources = true", {}, OF_GIT),
    "the user's no-sources": (GIT, {"mine": "[tool.uv]\nno-sources = true"}, PUBLIC),
    "override": (GIT, {"mine": '[tool.uv]\noverride-dependencies = ["sibling==99"]'}, PUBLIC),
}


@pytest.mark.parametrize(("settings", "options", "version"), CASES.values(), ids=CASES)
def test_a_source_is_followed_as_by_uv(arrange, index, cudalock, settings, options, version):
    arrange(settings, **options)
    assert version_in_lock(cudalock) == version
    command = [find_uv_bin(), "lock", "--quiet", "--no-cache", "--default-index", index.url]
    subprocess.run([*command, "--python", sys.executable], check=True)
    theirs = sibling("uv.lock", "package")
    assert theirs["version"] == version
    commit_id = theirs["source"].get("git", "").partition("#")[2]
    assert sibling().get("vcs", {}).get("commit-id", "") == commit_id


def test_a_path_installs_from_the_same_commit_and_moves_with_it(arrange, cudalock):
    first = arrange(PATH)
    assert cudalock("sync").code == 0
    assert imports("from sibling import is_own")
    second = arrange(PATH + "# later")
    for flags, expected in (((), first), (("--upgrade", "app"), second)):
        assert cudalock("resolve", *flags).code == 0
        place = sibling()["vcs"]
        assert (place["commit-id"], place["subdirectory"]) == (expected, "libs/sibling")


@pytest.mark.parametrize("more", [[], ["inner"], ["public"]])
def test_a_name_that_no_index_has_is_found_down_a_chain(arrange, index, cudalock, tmp_path, more):
    index.add("public", "1", requires=["inner"])
    write_project(tmp_path / "other/inner", "inner", [])
    write_project(tmp_path / "other", "sibling", ["inner"])
    with (tmp_path / "other/pyproject.toml").open("a") as file:
        file.write('[tool.uv.sources]\ninner = {path = "inner"}')
    newest = commit(tmp_path / "other")
    arrange(GIT, more=more)
    assert version_in_lock(cudalock) == OF_GIT
    packages = tomllib.loads(Path("pylock.toml").read_text())["packages"]
    assert next(p for p in packages if p["name"] == "inner")["vcs"]["commit-id"] == newest


def test_a_version_that_the_source_lacks_is_refused(arrange, cudalock):
    arrange(GIT, more=["sibling==99"])
    result = cudalock("resolve")
    assert result.code == 1
    assert "Use sibling 1.0" in result.err


def test_the_cache_holds_neither_a_target_nor_a_setting(arrange, cudalock, monkeypatch):
    arrange(GIT.replace("}", """, marker = "python_version >= '3.12'"}"""))
    assert version_in_lock(cudalock, "--python=3.11", "-o", "pylock.a.toml") == PUBLIC
    assert version_in_lock(cudalock, "--python=3.12", "-o", "pylock.b.toml") == OF_GIT
    monkeypatch.setenv("UV_NO_SOURCES_PACKAGE", "sibling")
    assert version_in_lock(cudalock, "--python=3.12", "-o", "pylock.c.toml") == PUBLIC


@pytest.mark.parametrize(
    ("path", "words"),
    [
        ("../other", "leads out of the repository"),
        ("/", "leads out of the repository"),
        ("wheels/sibling-7-py3-none-any.whl", "is not a project's folder"),
    ],
)
def test_a_path_that_cannot_be_locked_is_an_error_if_needed(
    arrange, cudalock, tmp_path, path, words
):
    arrange(settings := SOURCE + f'{{path = "{path}"}}')
    result = cudalock("resolve")
    assert result.code == 2
    assert f"sibling: pyproject.toml: tool.uv.sources.sibling.path {words}" in result.err
    assert (
        version_in_lock(cudalock, f"--constrain=sibling @ git+{(tmp_path / 'other').as_uri()}")
        == OF_GIT
    )
    arrange(settings, requires=[])
    assert cudalock("resolve", "--fresh", "--upgrade").code == 0
    assert "sibling" not in Path("pylock.toml").read_text()


def test_a_workspace_above_the_checkout_is_not_read(arrange, cudalock, tmp_path, monkeypatch):
    arrange("")
    (scratch := tmp_path / "scratch").mkdir()
    above = SOURCE + '{path = "."}\n[tool.uv.workspace]\nmembers = ["*/*"]'
    (scratch / "pyproject.toml").write_text(above)
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    assert version_in_lock(cudalock) == PUBLIC


def test_an_index_source_is_refused_until_the_user_has_that_index(arrange, private, cudalock):
    arrange(INDEX)
    result = cudalock("resolve")
    assert result.code == 2
    assert f"takes sibling from the index {private.url.rstrip('/')}" in result.err
    assert 'sibling = {index = "NAME"}' in result.err
    assert version_in_lock(cudalock, "--extra-index-url", private.url) == "5"


@pytest.mark.parametrize(
    "settings", [GIT, INDEX.replace("OWN", "OWN/elsewhere")], ids=["git", "index"]
)
@pytest.mark.parametrize(
    "options",
    [
        {"mine": INDEX},
        {"more": ["sibling @ WHEEL"]},
        {"mine": SOURCE + '{url = "WHEEL"}', "more": ["sibling"]},
    ],
    ids=["pin", "URL", "source"],
)
def test_the_users_own_place_wins(arrange, cudalock, settings, options):
    arrange(settings, **options)
    assert version_in_lock(cudalock) == "5"


@pytest.mark.parametrize(
    ("url", "code"), [("https://download.pytorch.org/whl/cu126", 0), ("OWN", 2)]
)
def test_torch_on_pytorchs_index_is_chosen_for_the_host(arrange, index, cudalock, url, code):
    index.add("torchaudio", "1")
    arrange(INDEX.replace("sibling", "torchaudio").replace("OWN", url), requires=["torchaudio"])
    result = cudalock("resolve", "--cuda", "cpu")
    assert result.code == code, result.err
