"""Environments as conda exported them on another machine."""

from pathlib import Path

import pytest

from support.channel import SERIES

FILE = Path("environment.yml")
PYTHON = f"python={SERIES}.1=0_cpython"
WHOLE = [PYTHON, "numpy=1.26=0", "zlib=1.2=h1_0"]
A100 = ("--driver=535.183.01", "--gpu=A100", "--distro=ubuntu:22.04")


@pytest.fixture(autouse=True)
def packages(channel):
    for version in ("1.26", "2.0"):
        channel.add_project("numpy", version)
    for version in ("1.2", "1.3"):
        channel.add("zlib", version, build="h1_0")
    channel.add("zlib", "1.2", build="h1_1", build_number=1)


def resolved(cudalock, specs, *arguments):
    FILE.write_text("dependencies:\n" + "".join(f"  - {spec}\n" for spec in specs))
    result = cudalock("resolve", "--as-of=today", *arguments)
    result.err = " ".join(result.err.split())
    return result


def test_an_export_that_is_whole_gets_its_very_builds(cudalock):
    result = resolved(cudalock, WHOLE)
    assert (result.conda["zlib"], "note" in result.err) == ("1.2 h1_0", False)


def test_anacondas_own_row_is_left_out(cudalock):
    result = resolved(cudalock, ["anaconda=custom=py37_1", *WHOLE])
    assert "zlib" in result.conda and "anaconda" not in result.conda


def test_a_python_that_is_too_old_to_install_gives_way_to_the_oldest(cudalock, channel):
    channel.add("python", "3.6.10", build="h1_0")
    result = resolved(cudalock, ["python=3.6.10=h1_0", *WHOLE[1:]])
    assert "no older Python can be installed" in result.err
    assert not result.conda["python"].startswith("3.6")


def test_a_person_s_python_3_gives_way_too_and_python_2_does_not(cudalock, channel):
    for version in ("2.7.18", "3.6.10"):
        channel.add("python", version)
    result = resolved(cudalock, ["python=3.6", "numpy"])
    assert "read conda:python=3.6 as conda:python=3." in result.err
    assert (result.code, "numpy" in result.conda) == (0, True)
    assert "3.7 or newer" in resolved(cudalock, ["python=2.7", "numpy"]).err
    assert "no older Python" not in resolved(cudalock, ["python>=3.6", "numpy"]).err


def test_only_what_is_gone_is_given_up(cudalock, index):
    specs = [f"python={SERIES}.0=hb_0", "numpy=1.26=py_win_0", WHOLE[2], "vs2015_runtime=14=h5_2"]
    result = resolved(cudalock, specs)
    assert result.conda == {
        "python": f"{SERIES}.1 0_cpython",
        "numpy": "1.26 0",
        "zlib": "1.2 h1_0",
    }
    assert "left out conda:vs2015_runtime (not in the channels for linux-64)" in result.err
    assert "dropped the builds of conda:numpy" in result.err
    assert f"conda:python {SERIES}.0 -> {SERIES}.1 (environment.yml:2)" in result.out
    index.requests.clear()
    assert (cudalock("resolve", "--check").code, index.requests) == (0, [])


def test_a_noarch_package_of_another_system_is_left_out(cudalock, channel):
    channel.add_project("wincertstore", "0.2", ["__win"])
    assert set(resolved(cudalock, [*WHOLE, "wincertstore=0.2=0"]).conda) == {
        "python",
        "numpy",
        "zlib",
    }


def test_the_same_of_conda_list(cudalock):
    lines = ["# platform: win-64", PYTHON, "numpy=1.26=py_win_0", "vc=14.2=h2_1"]
    Path("requirements.txt").write_text("\n".join(lines))
    assert cudalock("resolve", "--as-of=today").conda["numpy"] == "1.26 0"


def test_an_export_without_builds(cudalock, channel):
    channel.add("openssl", "3.1")
    channel.add("ca-certificates", "2023.7")
    specs = ["ca-certificates=2023.7", "openssl=3.1", "numpy=1.26", "libcxx=14.0"]
    assert set(resolved(cudalock, specs).conda) == {"python", "numpy", "openssl", "ca-certificates"}


def test_a_well_known_package_that_no_channel_has_is_a_wheel(cudalock, index):
    index.add("tqdm", "4.0")
    assert resolved(cudalock, [*WHOLE, "tqdm=4.0=py_0"]).pins == {"tqdm": "4.0"}


def test_versions_that_clash_here_are_only_preferred(cudalock, channel):
    channel.add_project("pillow", "9.0", ["zlib >=1.3"])
    channel.add_project("pillow", "10.0")
    for version in ("1.0", "2.0"):
        channel.add("tool", version)
    result = resolved(cudalock, [*WHOLE, "pillow=9.0=py_defaults_0", "tool=1.0=0"])
    versions = {name: each.split()[0] for name, each in result.conda.items()}
    assert [versions[name] for name in ("pillow", "zlib", "tool")] == ["9.0", "1.3", "1.0"]
    assert "conda:zlib 1.2 -> 1.3 (environment.yml:4)" in result.out


def test_a_library_that_the_builds_here_rule_out_is_left_out(cudalock, channel):
    channel.add("jpeg", "9e")
    channel.add("libturbo", constrains=["jpeg <0"])
    channel.add("viewer", depends=["jpeg"], build="old_0")
    channel.add("viewer", depends=["libturbo"], build="new_0")
    channel.add_project("pillow", "9.0", ["libturbo"])
    specs = [*WHOLE, "jpeg=9e=0", "viewer=1.0=gone_0", "pillow=9.0=gone_0"]
    assert {"viewer", "pillow", "jpeg"} & set(resolved(cudalock, specs).conda) == {
        "viewer",
        "pillow",
    }


@pytest.mark.parametrize(
    "specs",
    [
        [f"python={SERIES}", "nunpy=1.26", "zlib=1.2"],
        [*WHOLE, "zlib=1.2=h1_0", "nunpy"],
        [*WHOLE, "pytorch=2.0=cpu_0"],
        [*WHOLE, "imported=1.0=py_0"],
    ],
)
def test_a_typo_or_a_package_that_is_needed_is_still_an_error(cudalock, specs):
    Path("train.py").write_text("import imported\n")
    result = resolved(cudalock, specs)
    assert (result.code, "check the spelling" in result.err) == (2, True)


def test_a_fix_finds_a_line_whose_build_was_dropped(cudalock, channel):
    channel.add_cuda("12.0", "13.0")
    channel.add_pytorch("2.5.1", "12.0")
    channel.add_pytorch("2.11.0", "13.0")
    result = resolved(cudalock, [*WHOLE, "pytorch=2.11.0=gone_0"], *A100, "--apply-fix=1")
    assert result.conda["pytorch"].startswith("2.5.1 cuda120")
    assert "pytorch==2.5.1\n" in FILE.read_text()


@pytest.mark.parametrize("is_in_channel", [False, True])
def test_a_wheel_over_one_of_condas_takes_a_release_that_fits(cudalock, channel, is_in_channel):
    channel.add_project("scipy", "1.0", ["numpy !=1.26.4"])
    if is_in_channel:
        channel.add_project("numpy", "1.26.4")
    specs = [PYTHON, WHOLE[2], "scipy=1.0=gone_0", "pip: [numpy==1.26.4]"]
    result = resolved(cudalock, specs)
    assert (result.conda["numpy"], result.pins) == ("1.26 0", {})
    assert "read numpy==1.26.4 as numpy==1.26.*" in result.err


def test_wheels_give_way_to_condas_releases_where_a_fix_must_move_the_framework(cudalock, channel):
    channel.add_project("scipy", "1.0", ["numpy"])
    channel.add_project("jaxlib", "0.4")
    specs = [PYTHON, WHOLE[2], "scipy=1.0=0", "jaxlib=0.3=gone_0", "pip: [numpy==1.26.4]"]
    result = resolved(cudalock, specs, "--cuda=cpu")
    assert (result.code, "fix 1: Use conda:jaxlib 0.4" in result.err) == (1, True)
    assert "read numpy==1.26.4 as numpy==1.26.*" in result.err
