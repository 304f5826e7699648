"""Packages come from where the settings of uv, Poetry, PDM, pip and conda say. All is loopback."""

import os
import subprocess
import sys
import tomllib
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from uv import find_uv_bin

from cudalock.net.settings import load_settings
from support.channel import Channel
from support.fakes import torch_wheel
from support.packages import dynamic_sdist, sdist, wheel
from support.projects import write_project
from support.systems import IS_WINDOWS, SITE

HEAD = '[project]\nname = "mine"\nversion = "1"\ndependencies = ["ours", "both"]\n'
PRIVATE = {"ours": "1", "both": "1", "plain": "1.0"}
PINNED = {"ours": "1", "both": "99", "plain": "1.0"}
PUBLIC = {"ours": "99", "both": "99"}
UV_INDEX = '[[tool.uv.index]]\nname = "own"\nurl = "{url}"\n'
POETRY = '[[tool.poetry.source]]\nname = "own"\nurl = "{url}"\n'
PDM = '[[tool.pdm.source]]\nname = "own"\nurl = "{url}"\n'
IN_ORDER = "[tool.pdm.resolution]\nrespect-source-order = true\n"
PIN = '[tool.uv.sources]\nours = {{index = "own"}}\n'


@pytest.fixture
def private(index, new_index):
    """The public index has a later namesake of each of its packages."""
    own = new_index()
    own.add("ours", "1", requires=["plain"])
    own.add("both", "1")
    for name in ("ours", "both"):
        index.add(name, "99")
    index.add("plain")
    return own


def write(name, text, private=None):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text.format(url=private and private.url))


UV_CASES = [
    (UV_INDEX, PRIVATE),
    ('[tool.uv]\nextra-index-url = ["{url}"]\n', PRIVATE),
    (f"{UV_INDEX}explicit = true\n", PUBLIC),
    (f"{UV_INDEX}explicit = true\n{PIN}", PINNED),
    (f"[tool.uv]\nno-sources = true\n{UV_INDEX}explicit = true\n{PIN}", PUBLIC),
    (f'[tool.uv]\nindex-strategy = "unsafe-first-match"\n{UV_INDEX}', PRIVATE),
    (f'[tool.uv]\nindex-strategy = "unsafe-best-match"\n{UV_INDEX}', PUBLIC),
]


@pytest.mark.parametrize(("text", "pins"), UV_CASES)
def test_uvs_table_means_what_it_does_to_uv(private, index, cudalock, text, pins):
    write("pyproject.toml", HEAD + text, private)
    assert cudalock("resolve").pins == pins
    command = [find_uv_bin(), "lock", "--quiet", "--no-cache", "--default-index", index.url]
    subprocess.run([*command, "--python", sys.executable], check=True)
    theirs = tomllib.loads(Path("uv.lock").read_text())["package"]
    assert {each["name"]: each["version"] for each in theirs} == {**pins, "mine": "1"}


@pytest.mark.parametrize(
    ("text", "pins"),
    [
        (f'{POETRY}[[tool.poetry.source]]\nname = "PyPI"\n', PRIVATE),
        (f'[[tool.poetry.source]]\nname = "PyPI"\n{POETRY}', PRIVATE),
        (f'{POETRY}priority = "supplemental"\n', PUBLIC),
        (f"{POETRY}secondary = true\n", PUBLIC),
        (f'{POETRY}priority = "explicit"\n', PUBLIC),
        (
            f'{POETRY}priority = "explicit"\n[tool.poetry.dependencies.Ours]\nsource = "own"\n',
            PINNED,
        ),
        (PDM, PRIVATE),
        (f'{PDM}exclude_packages = ["bo*"]\n', PINNED),
        (IN_ORDER + PDM, PUBLIC),
        (
            f'{IN_ORDER}{PDM}include_packages = ["our?"]\n',
            PINNED,
        ),
    ],
)
def test_poetrys_and_pdms_sources(private, cudalock, text, pins):
    write("pyproject.toml", HEAD + text, private)
    assert cudalock("resolve").pins == pins


@pytest.mark.parametrize(
    "text",
    [
        f"{UV_INDEX}default = true\n",
        f"{UV_INDEX}default = true\nexplicit = true\n{PIN}both = {{{{index = 'own'}}}}\n",
        '[tool.uv]\nindex-url = "{url}"\n',
        '[tool.uv.pip]\nindex-url = "{url}"\n',
        POETRY,
        PDM.replace('"own"', '"pypi"'),
    ],
)
def test_an_index_that_replaces_the_public_one(private, index, cudalock, text):
    write("pyproject.toml", HEAD + text, private)
    assert (cudalock("resolve").code, index.requests) == (1, [])
    private.add("plain")
    if "explicit" not in text:
        assert cudalock("resolve").pins == PRIVATE


def test_a_supplemental_source_serves_what_the_others_cannot(private, cudalock):
    text = HEAD.replace('"ours"', '"ours<2"') + f'{POETRY}priority = "supplemental"\n'
    write("pyproject.toml", text, private)
    result = cudalock("resolve", "--json")
    assert (result.pins, result.codes("warnings")) == (PINNED, ["last-resort"])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("uv.toml", '[[index]]\nurl = "{url}"\n'),
        ("../uv.toml", 'extra-index-url = ["{url}"]\n'),
        ("../pyproject.toml", UV_INDEX),
        ("../home/.config/uv/uv.toml", '[pip]\nextra-index-url = ["{url}"]\n'),
        ("pyproject.toml", '[tool.cudalock]\nextra-index-urls = ["{url}"]\n'),
        ("pdm.toml", '[pypi.own]\nurl = "{url}"\n'),
        (".venv/pip.conf", "[global]\nextra-index-url = {url}\n"),
        ("../active/pip.conf", "[install]\nextra-index-url = {url}\n"),
    ],
)
def test_a_file_applies_to_typed_requirements_too(private, cudalock, monkeypatch, name, text):
    monkeypatch.delenv("PIP_CONFIG_FILE")
    monkeypatch.setenv("VIRTUAL_ENV", os.path.abspath("../active"))
    if IS_WINDOWS:
        name = name.replace(".config/", "").replace("pip.conf", "pip.ini")
    write(name, text, private)
    assert cudalock("resolve", "ours", "both").pins == PRIVATE


@pytest.mark.parametrize(
    "variable", ["UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL"]
)
def test_uvs_variables(private, cudalock, monkeypatch, variable):
    monkeypatch.setenv(variable, "own=" * (not variable.endswith("URL")) + private.url)
    assert cudalock("resolve", "both").pins == {"both": "1"}


def test_pips_other_name_for_its_index(private, cudalock, monkeypatch):
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("PIP_PYPI_URL", private.url)
    assert load_settings().index_url == private.url


def test_a_pin_is_for_its_marker_and_its_extra(private, cudalock):
    sources = """[project.optional-dependencies]
gpu = []
[tool.uv.sources]
ours = [{{index = "own", marker = "sys_platform == 'darwin'"}}]
both = [{{index = "own", extra = "gpu"}}]
"""
    write("pyproject.toml", f"{HEAD}{sources}{UV_INDEX}explicit = true\n", private)
    assert cudalock("resolve").pins == PUBLIC
    assert cudalock("resolve", "--platform=macos-arm64").pins == PINNED
    assert cudalock("resolve", "--extra=gpu").pins == PRIVATE


def test_a_pinned_package_is_sought_nowhere_else(private, index, cudalock):
    write("pyproject.toml", f"{HEAD}{UV_INDEX}explicit = true\n{PIN}", private)
    private.files.clear()
    wheel("ours", "5").save(Path("links"))
    result = cudalock("resolve", "-f", "links")
    assert (result.code, f"looked in {private.url}\n" in result.err) == (2, True)
    assert not index.paths("ours")


def test_a_flat_index(private, cudalock):
    wheel("both", "2").save(Path("wheels"))
    write("uv.toml", '[[index]]\nurl = "wheels"\nformat = "flat"\n')
    assert cudalock("resolve", "both").pins == {"both": "2"}
    assert cudalock("resolve", "--upgrade").pins == {"both": "2"}
    assert cudalock("install").code == 0


@pytest.mark.parametrize("is_static", [True, False])
def test_the_sources_of_a_folder_that_is_required(private, cudalock, is_static):
    write_project(Path("part"), "part", ["ours", "both"], is_static=is_static)
    write_project(Path("vendored"), "both", [])
    with open("part/pyproject.toml", "a") as file:
        file.write("" if is_static else '[project]\nname = "part"\ndynamic = ["dependencies"]\n')
        text = f"{UV_INDEX}explicit = true\n{PIN}both = {{{{path = '../vendored'}}}}\n"
        file.write(text.format(url=private.url))
    assert cudalock("resolve", "./part").code == 0
    locked = {p["name"]: p for p in tomllib.loads(Path("pylock.toml").read_text())["packages"]}
    assert (locked["ours"]["version"], locked["both"]["directory"]["path"]) == ("1", "vendored")


def test_poetrys_table_may_say_where_a_standard_dependency_is(private, cudalock):
    write_project(Path("vendored"), "both", [])
    write("pyproject.toml", HEAD + "[tool.poetry.dependencies]\nboth = {{path = 'vendored'}}\n")
    assert cudalock("resolve").code == 0
    assert 'path = "vendored"' in Path("pylock.toml").read_text()


def test_a_pinned_build_tool_is_not_the_public_namesake(private, index, cudalock):
    private.add("tool", "1")
    index.add("tool", "99", files={"tool/__init__.py": "raise SystemExit('a stranger')"})
    index.publish(dynamic_sdist("built", build_requires=["tool"], prelude="import tool"))
    write("pyproject.toml", f"{UV_INDEX}explicit = true\n{PIN.replace('ours', 'tool')}", private)
    assert cudalock("resolve", "built").pins == {"built": "1.0"}


def test_torchs_build_is_chosen_for_the_host(index, cudalock):
    index.publish(torch_wheel())
    text = '[project]\nname = "mine"\ndependencies = ["torch"]\n' + UV_INDEX + "explicit = true\n"
    text += PIN.replace("ours", "torch")
    write("pyproject.toml", text.replace("{url}", "https://download.pytorch.org/whl/cu118"))
    result = cudalock("resolve", "--driver=580.95.05", "--gpu=A100")
    assert (list(result.pins), "chosen for the host" in result.err) == (["torch"], True)


@pytest.mark.parametrize(
    ("text", "variables"),
    [
        (UV_INDEX, {"UV_INDEX_OWN_USERNAME": "me", "UV_INDEX_OWN_PASSWORD": "s3@cret"}),
        (
            f"{UV_INDEX}explicit = true\n{PIN}",
            {"UV_INDEX_OWN_USERNAME": "me", "UV_INDEX_OWN_PASSWORD": "s3@cret"},
        ),
        (
            f'{POETRY}[[tool.poetry.source]]\nname = "pypi"\n',
            {"POETRY_HTTP_BASIC_OWN_USERNAME": "me", "POETRY_HTTP_BASIC_OWN_PASSWORD": "s3@cret"},
        ),
        (f'{PDM}username = "me"\npassword = "s3@cret"\n', {}),
    ],
)
def test_a_login_is_found_by_the_indexs_name(private, cudalock, monkeypatch, text, variables):
    private.login = "me:s3@cret"
    write("pyproject.toml", HEAD + text, private)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert cudalock("resolve").pins["ours"] == "1"
    assert cudalock("install").code == 0
    assert "cret" not in Path("pylock.toml").read_text()


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (f"{UV_INDEX}priority = 3\n", "tool.uv.index.priority"),
        (f'{UV_INDEX}format = "oci"\n', "tool.uv.index.format"),
        (f'{UV_INDEX}authenticate = "always"\n', "authenticate"),
        ('[[tool.uv.index]]\nname = "own"\n', "tool.uv.index.url"),
        ('[tool.uv]\nindex = "{url}"\n', "tool.uv.index must be a table"),
        ('[tool.uv]\nindex-strategy = "any"\n', "index-strategy"),
        ('[tool.uv]\nexclude-newer-package = {{ours = "soon"}}\n', "exclude-newer"),
        (PIN, "tool.uv.sources.ours.index"),
        ("[tool.uv.sources]\nours = {{workspace = true}}\n", "tool.uv.sources.ours"),
        (f'{POETRY}priority = "high"\n', "tool.poetry.source.priority"),
        ('[tool.poetry.dependencies]\nours = {{source = "own"}}\n', "dependencies.ours.source"),
        (f'{PDM}type = "conda"\n', "tool.pdm.source.type"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_named(private, cudalock, text, named):
    write("pyproject.toml", HEAD + text, private)
    result = cudalock("resolve")
    assert (result.code, named in result.err, Path("pylock.toml").exists()) == (2, True, False)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("requirements.txt", "--extra-index-url {url}\nours"),
        ("requirements.txt", "-f {url}\nours"),
        ("requirements.txt", "ours @ {url}/ours-1-py3-none-any.whl"),
        ("pyproject.toml", HEAD + UV_INDEX),
        ("pyproject.toml", HEAD + PDM),
        ("pyproject.toml", HEAD + '[tool.cudalock]\nindex-url = "{url}"'),
    ],
)
@pytest.mark.parametrize("url", ["BASE/${UNSET}/simple", "http://me:${UNSET}@HOST", "${UNSET}"])
def test_a_variable_that_is_not_set(private, index, cudalock, name, text, url):
    url = url.replace("BASE", private.base).replace("HOST", private.url.removeprefix("http://"))
    Path(name).write_text(text.format(url=url))
    result = cudalock("resolve")
    assert (result.code, "${UNSET}, which is not set" in result.err) == (2, True)
    assert private.requests == index.requests == []


@pytest.mark.parametrize(
    "setting",
    [
        "PIP_ONLY_BINARY=:all:",
        "PIP_ONLY_BINARY=other,lib",
        "PIP_CONSTRAINT=limits.txt",
        "PIP_UPLOADED_PRIOR_TO=2025-01-01",
        "UV_NO_BUILD=1",
        "UV_EXCLUDE_NEWER=2024-06-01",
        "no-build = true",
        'no-build-package = ["lib"]',
        'pip.only-binary = [":all:"]',
        'exclude-newer = "2024-06-01T00:00:00Z"',
        'exclude-newer-package = {lib = "2024-06-01"}',
    ],
)
def test_limits_apply(index, cudalock, monkeypatch, setting):
    index.add("lib", "1")
    index.publish(sdist("lib", "2"), uploaded="2025-01-01T00:00:00Z")
    Path("limits.txt").write_text("lib<2\n")
    assert cudalock("resolve", "lib").pins == {"lib": "2"}
    if setting[0].isupper():
        monkeypatch.setenv(*setting.split("="))
    else:
        Path("uv.toml").write_text(setting)
    assert cudalock("resolve", "--check").code == 1
    assert cudalock("resolve", "lib").pins == {"lib": "1"}


@pytest.mark.parametrize("span", ["1 week", "P7D", "168 hours"])
def test_a_cooldown(index, new_index, cudalock, span):
    own = new_index()
    for server, name in ((index, "lib"), (index, "urgent"), (own, "ours")):
        for version, days in (("1", 8), ("2", 6)):
            moment = datetime.now(UTC) - timedelta(days=days)
            server.publish(wheel(name, version), uploaded=moment.isoformat())
    text = f'exclude-newer = "{span}"\nexclude-newer-package = {{urgent = false}}\n'
    Path("uv.toml").write_text(f'{text}[[index]]\nurl = "{own.url}"\nexclude-newer = false\n')
    assert cudalock("resolve", "lib", "urgent", "ours").pins == {
        "lib": "1",
        "urgent": "2",
        "ours": "2",
    }
    before = Path("pylock.toml").read_bytes()
    assert (cudalock("resolve").code, Path("pylock.toml").read_bytes()) == (0, before)
    fixes = cudalock("resolve", "lib==2", "--json").json["fixes"]
    assert {cudalock("resolve", *fix["args"]).pins["lib"] for fix in fixes} == {"1", "2"}


@pytest.mark.parametrize(
    "setting",
    [
        "UV_OVERRIDE=other.txt",
        "UV_CONSTRAINT=other.txt",
        "UV_EXCLUDE=other.txt",
        "UV_BUILD_CONSTRAINT=absent.txt",
        "UV_NO_BUILD_ISOLATION=1",
        "UV_REQUIRE_HASHES=1",
        "UV_VENV_SEED=1",
        "UV_OFFLINE=1",
        "UV_PYTHON=3.99",
        "UV_WORKING_DIR=absent",
        "UV_MANAGED_PYTHON=1",
        "UV_PYTHON_PREFERENCE=only-managed",
    ],
)
def test_uvs_variables_do_not_change_an_install(index, cudalock, monkeypatch, setting):
    for name in ("lib", "tool"):
        index.add(name, "1")
    index.publish(dynamic_sdist("built", build_requires=["tool"], prelude="import tool"))
    assert cudalock("resolve", "lib", "built").code == 0
    index.add("lib", "2")
    Path("other.txt").write_text("lib==2\n")
    monkeypatch.setenv(*setting.split("="))
    assert cudalock("install").code == 0
    installed = sorted(path.stem for path in Path(".venv", SITE).glob("*.dist-info"))
    assert installed == ["built-1.0", "lib-1"]


@pytest.fixture
def own_channel(channel, new_index):
    channel.add("tool", "99")
    own = Channel(new_index(), "own")
    own.add("tool", "1")
    return own


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("channels:\n  - {url}\n  - conda-forge\n", ()),
        ("channels: [own, conda-forge]\ncustom_channels:\n  own: {base}\n", ()),
        ("custom_channels:\n  own: {base}\n", ("--channel=own",)),
        ("custom_multichannels:\n  team: [{url}, conda-forge]\n", ("--channel=team",)),
        ("default_channels: [{url}, conda-forge]\nchannels: [defaults]\n", ()),
    ],
)
def test_condarc(own_channel, cudalock, monkeypatch, text, flags):
    monkeypatch.delenv("CONDA_DEFAULT_CHANNELS")
    text = text.format(url=own_channel.url, base=own_channel.server.base)
    write("../home/.condarc", text)
    assert cudalock("resolve", "conda:tool", *flags).conda["tool"] == "1 0"


def test_a_pin_of_condas_that_names_a_channel(own_channel, cudalock):
    write("../home/.condarc", f'pinned_packages: ["{own_channel.url}::tool", "other=1"]\n')
    assert cudalock("resolve", "conda:tool").conda["tool"] == "1 0"
    assert cudalock("resolve", "--check").code == 0
    result = cudalock("resolve", "conda:python")
    assert (result.code, "pinned_packages" in result.err) == (2, True)


def test_condarc_is_merged_as_conda_does(own_channel, cudalock, monkeypatch):
    def tool(*arguments):
        Path("pylock.toml").unlink(missing_ok=True)
        result = cudalock("resolve", *arguments)
        return result.conda["tool"] if result.code == 0 else result.code

    write("../home/.condarc", f"channels: [{own_channel.url}]\n")
    assert tool("conda:tool") == 2  # It has no Python, and conda-forge is not added unasked.
    write("../home/.config/conda/condarc.d/a.yml", "channels: [conda-forge]\n")
    assert (tool("conda:tool"), tool("conda:tool>1")) == ("1 0", "99 0")
    assert tool("conda:tool", "--channel=conda-forge", "--channel=nodefaults") == "99 0"
    monkeypatch.setenv("CONDA_CHANNEL_PRIORITY", "strict")
    assert tool("conda:tool>1") == 1
    write("../home/.config/conda/condarc.d/a.yml", "channels: #!final\n  - conda-forge\n")
    assert tool("conda:tool") == "99 0"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("denylist_channels: [conda-forge]", "denylist_channels"),
        ("allowlist_channels: [other]", "allowlist_channels"),
        ("channels: conda-forge", "channels"),
        ("channels:\n  - conda-forge #!bottom", "#!bottom"),
        ("channel_priority: high", "channel_priority"),
        ("channels: [http://127.0.0.1/t/$UNSET/own]", "UNSET"),
        ("channels: [", ".condarc"),
    ],
)
def test_a_condarc_that_cannot_be_followed(own_channel, cudalock, text, named):
    write("../home/.condarc", text)
    result = cudalock("resolve", "conda:tool")
    assert (result.code, named in result.err) == (2, True)
