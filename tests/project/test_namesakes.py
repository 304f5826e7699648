"""No public package stands in for a private one that nothing requires by name. All is loopback."""

import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from uv import find_uv_bin

from support.packages import wheel
from support.projects import commit, write_project

HEAD = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["app"]\n'
EXPLICIT = '[[tool.uv.index]]\nname = "own"\nurl = "URL"\nexplicit = true\n'
PINNED = f'{EXPLICIT}[tool.uv.sources]\napp = {{index = "own"}}\n'
BEST_MATCH = '[tool.uv]\nindex-strategy = "unsafe-best-match"\nextra-index-url = ["URL"]\n'
FIRST = '[tool.uv]\nextra-index-url = ["URL"]\n'
VALIDATE = ("--cuda", "cpu", "--validate")
SEEN, UNSEEN = "import {}", "exec('import {}')"


def app(code):
    files = {"app/__init__.py": code}
    return wheel("app", "1", ["sibling; extra == 'more'"], files=files)


@pytest.fixture
def private(index, new_index, tmp_path):
    """The public namesake of its `sibling` leaves a file behind if it is run."""
    own = new_index()
    own.add("sibling", "1")
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    index.add("sibling", "99", files={"sibling/__init__.py": code})
    return own


def write(text, private=None):
    Path("pyproject.toml").write_text(HEAD + text.replace("URL", private.url if private else ""))


@pytest.mark.parametrize("code", [SEEN, UNSEEN])
@pytest.mark.parametrize("settings", [PINNED, BEST_MATCH], ids=["pinned", "best match"])
def test_a_sibling_is_not_added_from_another_index(private, cudalock, tmp_path, settings, code):
    private.publish(app(code.format("sibling")))
    write(settings, private)
    assert cudalock("resolve").pins == {"app": "1"}
    assert (cudalock("resolve", *VALIDATE).code, (tmp_path / "ran").exists()) == (1, False)


@pytest.mark.parametrize("code", [SEEN, UNSEEN])
def test_a_sibling_is_added_from_the_same_index(private, cudalock, code):
    private.publish(app(code.format("sibling")))
    write(FIRST, private)
    assert cudalock("resolve", *VALIDATE).pins == {"app": "1", "sibling": "1"}


def test_a_package_from_no_index_vouches_for_nothing(private, cudalock):
    app(SEEN.format("sibling")).save(Path("wheels"))
    assert cudalock("resolve", "wheels/app-1-py3-none-any.whl").pins == {"app": "1"}


def test_an_addition_that_the_lock_remembers_is_judged_again(private, index, cudalock):
    for server in (index, private):
        server.publish(app(UNSEEN.format("sibling")))
    write("")
    assert cudalock("resolve", *VALIDATE).pins == {"app": "1", "sibling": "99"}
    write(PINNED, private)
    assert cudalock("resolve").pins == {"app": "1"}
    assert "sibling" not in Path("pylock.toml").read_text()


@pytest.mark.parametrize("code", [SEEN, UNSEEN])
def test_a_well_known_package_comes_from_the_usual_index(private, index, cudalock, code):
    index.add("six", "1")
    private.publish(app(code.format("six")))
    write(PINNED, private)
    assert cudalock("resolve", *VALIDATE).pins == {"app": "1", "six": "1"}


@pytest.mark.parametrize("code", [SEEN, UNSEEN])
@pytest.mark.parametrize("name", ["six", "sibling"])
def test_an_excluded_package_is_not_added_back(index, cudalock, name, code):
    index.add(name, "1")
    index.publish(app(code.format(name)))
    write("")
    assert name in cudalock("resolve", *VALIDATE).pins
    write(f'[tool.uv]\nexclude-dependencies = ["{name}"]')
    assert cudalock("resolve").pins == {"app": "1"}
    assert cudalock("resolve", *VALIDATE).code == 1


@pytest.mark.parametrize("kind", ["git", "url"])
@pytest.mark.parametrize(
    ("naming", "is_followed"),
    [
        ('[dependency-groups]\nlint = ["Sibling>=1"]', True),
        ('[project.optional-dependencies]\nmore = ["sibling"]', True),
        ('[tool.uv]\nconstraint-dependencies = ["sibling>=1"]', True),
        ('[tool.uv]\ndev-dependencies = ["sibling"]', True),
        ('[tool.uv.workspace]\nmembers = ["part"]', True),
        ("", False),
    ],
)
def test_the_source_of_a_package_that_only_another_needs(
    private, index, cudalock, tmp_path, kind, naming, is_followed
):
    index.add("app", "1", requires=["sibling"])
    write_project(tmp_path / "repository", "sibling", [])
    commit(tmp_path / "repository")
    place = f"{private.base}/files/sibling-1-py3-none-any.whl"
    place = place if kind == "url" else (tmp_path / "repository").as_uri()
    Path("part").mkdir()
    member = '[project]\nname = "part"\nversion = "1"\n[dependency-groups]\nlint = ["sibling"]'
    Path("part/pyproject.toml").write_text(member)
    write(f'{naming}\n[tool.uv.sources]\nsibling = {{{kind} = "{place}"}}')
    assert cudalock("resolve").code == 0
    command = [find_uv_bin(), "lock", "--quiet", "--no-cache", "--default-index", index.url]
    subprocess.run([*command, "--python", sys.executable], check=True)
    for lock, key in (("uv.lock", "package"), ("pylock.toml", "packages")):
        packages = tomllib.loads(Path(lock).read_text())[key]
        sibling = next(each for each in packages if each["name"] == "sibling")
        assert (place in str(sibling)) == is_followed, lock
