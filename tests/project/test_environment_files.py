"""environment.yml, as people write it."""

import tomllib
from pathlib import Path

import pytest

from support.channel import SERIES, Channel
from support.packages import wheel

CLEAN = f"""name: demo
channels:
  - conda-forge
dependencies:
  - python={SERIES}
  - numpy >=1.20,<2
  - pip:
    - tqdm==4.0
variables:
  VERSION: 3.10
"""


@pytest.fixture(autouse=True)
def packages(channel, index):
    for version in ("1.26", "2.0"):
        channel.add_project("numpy", version)
    for name in ("linux-tool", "unix-tool", "other-tool"):
        channel.add(name)
    for version in ("4.0", "5.0"):
        index.add("tqdm", version)


def resolved(cudalock, text, *arguments, encoding="utf-8"):
    Path("environment.yml").write_bytes(text.encode(encoding))
    return cudalock("resolve", "-r", "environment.yml", *arguments)


def test_a_plain_file(cudalock):
    result = resolved(cudalock, CLEAN)
    assert (result.pins, result.conda["numpy"]) == ({"tqdm": "4.0"}, "1.26 0")
    tool = tomllib.loads(Path("pylock.toml").read_text())["tool"]["cudalock"]
    assert tool["variables"] == {"VERSION": "3.10"}


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN.replace("\n", "\r\n"), "utf-16"),
        (CLEAN, "utf-8-sig"),
        (f"---\n# Café\n{CLEAN.rstrip()}", "cp1252"),
        (CLEAN.replace("\n  ", "\n").replace("\nVERSION", "\n VERSION"), "utf-8"),
        (CLEAN.replace("tqdm==4.0", '"tqdm==4.0"  # [pinned for now]'), "utf-8"),
        (f"{CLEAN}prefix: C:\\Users\\me\\envs\\demo\n", "utf-8"),
    ],
)
def test_the_same_lock_however_it_was_saved(cudalock, text, encoding):
    assert resolved(cudalock, CLEAN).code == 0
    clean = Path("pylock.toml").read_bytes()
    assert resolved(cudalock, text, encoding=encoding).code == 0
    assert Path("pylock.toml").read_bytes() == clean


def test_selectors_are_for_the_target(cudalock):
    text = """dependencies:
  - linux-tool  # [linux and not aarch64]
  - sel(unix): unix-tool
  - other-tool  # [optional]
  - pywin32  # [win]
  - sel(osx): appnope
  - pip:
    - pywin32  # [win or osx]
"""
    assert set(resolved(cudalock, text).conda) == {
        "python",
        "linux-tool",
        "unix-tool",
        "other-tool",
    }


def test_a_pip_section_is_a_requirements_file_beside_it(cudalock, new_index, monkeypatch):
    private = new_index()
    private.add("secret")
    monkeypatch.setenv("PRIVATE", private.url)
    Path("sub/more").mkdir(parents=True)
    wheel("local").save(Path("sub/dist"))
    wheel("linked").save(Path("sub/more/wheels"))
    Path("sub/more/r.txt").write_text("-f wheels\nlinked  # why\ntqdm>=4,\\\n  <5\n", "utf-16")
    lines = [
        "--extra-index-url ${PRIVATE}",
        "secret",
        "-r more/r.txt",
        "dist/local-1.0-py3-none-any.whl",
    ]
    Path("sub/e.yaml").write_text("dependencies:\n- pip:\n" + "".join(f"  - {x}\n" for x in lines))
    result = cudalock("resolve", "-r", "sub/e.yaml")
    assert result.pins == {"secret": "1.0", "linked": "1.0", "tqdm": "4.0", "local": "1.0"}
    assert set(result.conda) == {"python"}


def test_a_fix_spells_out_the_file(cudalock, index):
    Channel(index, "own").add("mine")
    text = "channels: [own, conda-forge]\ndependencies: [mine, numpy=3]\n"
    arguments = resolved(cudalock, text, "--json").json["fixes"][0]["args"]
    assert " ".join(arguments) == "conda:mine conda:numpy==2.0 --channel own --channel conda-forge"
    assert cudalock("resolve", *arguments).code == 0


def test_an_unknown_key_is_named(cudalock):
    result = resolved(cudalock, CLEAN.replace("channels", "chanels"))
    assert (result.code, "'chanels' is unknown" in result.err) == (0, True)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (CLEAN, "", "has no dependencies"),
        (CLEAN, "numpy\npandas\n", ":1: the file must be"),
        (CLEAN, "[" * 5000, "not valid YAML"),
        (CLEAN, "#" * (2 << 20), "limit of 1 MiB"),
        ("name: ", "name:\xa0", "U+00A0, no-break space"),
        ("  - numpy", "\t- numpy", ":6: not valid YAML"),
        ("  - numpy >=1.20,<2", "  - numpy: 1.26", ":6: numpy: is not a dependency"),
        (">=1.20", "=>1.20", ":6: 'conda:numpy =>1.20,<2' is not a valid"),
        ("tqdm==4.0", "tqdm=>4.0", ":8: 'tqdm=>4.0' is not a valid"),
        ("- tqdm==4.0", "- -r absent.txt", ":8: cannot read absent.txt"),
        ("- tqdm==4.0", "- --no-such-flag", ":8: cudalock does not support --no-such-flag"),
        ("pip:\n    - tqdm==4.0", "pip: tqdm", ":7: pip must be a list"),
        ("  - conda-forge", "  - https://$UNSET@example.invalid/c", ":3: a channel is empty, or"),
        ("variables:", "dependencies:", ":9: dependencies: is there twice"),
        ("VERSION", "NOT-A-NAME", ":10: 'NOT-A-NAME' cannot be"),
    ],
    ids=lambda value: value[:20],
)
def test_an_error_names_the_line(cudalock, old, new, message):
    result = resolved(cudalock, CLEAN.replace(old, new))
    assert (result.code, message in result.err) == (2, True), result.err
    assert not Path("pylock.toml").exists()
