"""Requirements files as `pip freeze` wrote them on another machine."""

import tomllib
from pathlib import Path

import pytest

from cudalock.urls import GitUrl
from support.fakes import publish_torch_family
from support.packages import sdist, wheel
from support.projects import write_files, write_project
from support.systems import IS_WINDOWS

FILE = Path("requirements.txt")
A100 = ("--driver=535.183.01", "--gpu=A100", "--distro=ubuntu:22.04", "--python=3.11")
NEW_DRIVER = ("--driver=580.95.05", "--gpu=A100", "--distro=ubuntu:22.04", "--python=3.11")
BLACKWELL = ("--driver=580.95.05", "--gpu=12.0", "--distro=ubuntu:22.04", "--python=3.11")
LINUX = "cp311-cp311-manylinux_2_28_x86_64"
BUILT = "tqdm @ file:///croot/tqdm_1679561862951/work"
WHEEL = "file:///AppleInternal/Library/Caches/com.apple.xbs/Sources/tqdm-4.0-py3-none-any.whl"


@pytest.fixture(autouse=True)
def packages(index):
    index.publish(wheel("tqdm", "4.0"), uploaded="2023-01-01T00:00:00Z")
    index.publish(wheel("tqdm", "5.0"), uploaded="2024-01-01T00:00:00Z")
    index.add("six")


def resolved(cudalock, lines, *arguments):
    FILE.write_text(text := "".join(f"{line}\n" for line in lines))
    result = cudalock("resolve", *arguments)
    assert "--apply-fix=1" in arguments or FILE.read_text() == text
    result.err = " ".join(result.err.split())
    return result


@pytest.mark.parametrize(
    ("place", "version"),
    [
        ("file:///croot/tqdm_1679561862951/work", "4.0"),
        ("file:///C:/ci/tqdm_1679561862951/work", "4.0"),
        ("file:///tmp/build/80754af9/tqdm_1719561862951/work", "5.0"),
        ("file:///home/conda/feedstock_root/bld/rattler-build_tqdm_1679561862/work", "4.0"),
        ("file:///home/me/.cache/pypoetry/artifacts/ab/tqdm-4.0-py3-none-any.whl#sha256=1", "4.0"),
        (WHEEL, "4.0"),
    ],
)
def test_a_build_folder_is_its_package(cudalock, place, version):
    result = resolved(cudalock, [f"tqdm @ {place}"], "--as-of=today")
    assert result.pins == {"tqdm": version}
    assert "build folders as their packages: tqdm" in result.err


def test_the_time_of_a_build_binds_nothing(cudalock, index):
    assert resolved(cudalock, [BUILT]).pins["tqdm"] == "4.0"
    assert cudalock("resolve", "--upgrade", "tqdm").pins["tqdm"] == "5.0"
    assert resolved(cudalock, [BUILT, "six"]).pins["tqdm"] == "5.0"


@pytest.mark.parametrize("place", ["/home/me/tqdm", "/home/me/dist/tqdm-4.0-py3-none-any.whl"])
def test_any_other_missing_path_is_an_error(cudalock, place):
    result = resolved(cudalock, [f"tqdm @ file://{place}", "six @ file:///croot/six/work"])
    assert (result.code, str(Path(place)) in result.err) == (2, True)


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("pkg_resources==0.0.0", "a distro's own"),
        ("python-apt==2.4.0+ubuntu1", "a distro's own"),
        ("mkl-fft==1.3.1", "conda's own"),
        ("conda @ file:///croot/conda_1679561862951/work", "conda's own"),
        ("pywin32==306", "only for Windows"),
        ("pyobjc-core==9.0", "only for macOS"),
        ("bleak-winrt==1.0", "only for another system"),
        ("correlation-cuda==0.0.0", "built on another machine"),
        ("libmambapy @ file:///croot/mamba_1679561862951/work/libmambapy", "another tool"),
        ("pickle", "part of Python"),
    ],
)
def test_litter_is_left_out(cudalock, index, line, reason, for_linux):
    index.add("bleak-winrt", tag="cp311-cp311-win_amd64")
    result = resolved(cudalock, [BUILT, line], "--as-of=today")
    assert set(result.pins) == {"tqdm"}
    assert "requirements.txt: left out " in result.err
    assert reason in result.err


@pytest.mark.parametrize("text", ["pywin32==306", "pkg-resources==0.0.0", "sklearn", "pickle"])
def test_what_is_typed_is_taken_as_typed(cudalock, text):
    assert "no package is named" in resolved(cudalock, [text], text, "-r", FILE).err


@pytest.mark.parametrize("line", ["tqmd==4.0", "secret==1.0+cu118", "needed==0.0.0"])
def test_an_unknown_package_is_still_an_error(cudalock, line):
    Path("train.py").write_text("import needed\n")
    assert "no package is named" in resolved(cudalock, [BUILT, line]).err


def test_what_was_meant_and_can_be_had_stays(cudalock, index):
    for name in ("mkl-service", "argparse", "pycairo", "pycups"):
        index.add(name)
    index.add("pywin32", "306", tag="py3-none-win_amd64")
    assert len(resolved(cudalock, ["mkl-service==1.0", "argparse==1.0", "pycups==1.0"]).pins) == 3
    Path("train.py").write_text("import cairo, mkl\n")
    lines = [BUILT, "ufw==0.36", "pycairo==1.0", "pycups==1.0", "mkl-service==1.0"]
    assert set(resolved(cudalock, lines).pins) == {"tqdm", "pycairo", "mkl-service"}
    result = resolved(cudalock, ["pywin32==306"], "--platform=windows-x86_64")
    assert result.pins == {"pywin32": "306"}


@pytest.mark.parametrize("version", ["4.0.0-unsupported", "0.1.43ubuntu1"])
def test_a_version_that_pip_cannot_read_is_dropped(cudalock, version):
    result = resolved(cudalock, [BUILT, f"six=={version}"], "--as-of=today")
    assert set(result.pins) == {"tqdm", "six"}
    assert f"read six=={version} as six" in result.err


def test_two_lines_that_ran_together_are_an_error(cudalock):
    assert "is not a valid requirement" in resolved(cudalock, ["six==1.0tqdm"]).err


def test_a_distros_build_of_a_well_known_package_is_that_release(cudalock):
    assert resolved(cudalock, [BUILT, "six==1.0+dfsg"], "--as-of=today").pins["six"] == "1.0"


@pytest.mark.parametrize(
    "line",
    ["-e git+file:///gone.git@abc#egg=my_model", "-e /home/author/my-model", "my-model==0.1"],
)
def test_the_project_itself_is_left_out(cudalock, line):
    Path("setup.py").write_text("from setuptools import setup\nsetup(\n  name='my-model')\n")
    result = resolved(cudalock, [BUILT, line], "-r", FILE, "--as-of=today")
    assert set(result.pins) == {"tqdm"}
    assert "requirements.txt:2: left out my-model, which is this project" in result.err


@pytest.mark.parametrize(
    ("line", "pins"),
    [
        ("sklearn==0.0", {"scikit-learn": "1.0"}),
        ("yaml", {"pyyaml": "1.0"}),
        ("tensorflow-gpu==2.12.0", {"tensorflow": "2.12.0"}),
        ("tensorflow-gpu>=2.11", {"tensorflow": "2.12.0"}),
        ("tensorflow-gpu==2.10.0", {"tensorflow-gpu": "2.10.0"}),
    ],
)
def test_old_names(cudalock, index, line, pins):
    index.publish(sdist("sklearn", "0.0"))
    index.publish(sdist("tensorflow-gpu", "2.12.0"))
    index.add("tensorflow-gpu", "2.11.0", tag="cp37-cp37m-manylinux2014_x86_64")
    index.add("tensorflow-gpu", "2.10.0")
    index.add("tensorflow", "2.12.0")
    index.add("scikit-learn")
    index.add("pyyaml")
    assert resolved(cudalock, [line], "--cuda=cpu", "--as-of=today", "--python=3.11").pins == pins


def test_a_folder_that_declares_the_same_lines_does_not_bring_them_back(cudalock, index, for_linux):
    index.add("scikit-learn")
    write_project(Path("own"), "own", lines := ["pywin32==306", "sklearn", "six"])
    assert resolved(cudalock, ["-e ./own", *lines], "--as-of=today").code == 0
    packages = tomllib.loads(Path("pylock.toml").read_text())["packages"]
    assert {each["name"] for each in packages} == {"own", "scikit-learn", "six"}


def test_triton_on_windows(cudalock, index):
    index.add("triton", "3.1.0", tag=LINUX)
    for version in ("3.1.0.post17", "3.2.0.post1"):
        index.add("triton-windows", version, tag="cp311-cp311-win_amd64")
    target = ("--platform=windows-x86_64", "--python=3.11", "--cuda=cpu", "--as-of=today")
    assert resolved(cudalock, ["triton==3.1.0"], *target).pins == {"triton-windows": "3.1.0.post17"}


def test_an_unchanged_freeze_asks_no_index(cudalock, index):
    index.add("scikit-learn")
    assert resolved(cudalock, [BUILT, "ufw==0.36", "sklearn"], "--as-of=today").code == 0
    index.requests.clear()
    Path("../cache").rename("../old-cache")
    assert (cudalock("resolve", "--check").code, index.requests) == (0, [])


def test_a_second_sync_has_nothing_to_do(cudalock, index):
    FILE.write_text(f"{BUILT}\nufw==0.36\n" + "pywin32==306\n" * (not IS_WINDOWS))
    assert cudalock("sync", "--as-of=today").pins == {"tqdm": "4.0"}
    index.requests.clear()
    Path("../cache").rename("../old-cache")
    result = cudalock("sync")
    assert (result.code, index.requests, "left out" in result.err) == (0, [], False)


def test_add_and_remove_edit_the_lines_as_written(cudalock, index):
    index.add("scikit-learn")
    resolved(cudalock, [BUILT, "ufw==0.36", "sklearn", f"six @ {WHEEL}"], "--as-of=today")
    assert cudalock("add", "tqdm>=5").pins["tqdm"] == "5.0"
    assert cudalock("remove", "sklearn", "six").pins == {"tqdm": "5.0"}
    assert FILE.read_text() == "tqdm>=5\nufw==0.36\n"


@pytest.fixture
def torches(index):
    """Two releases of torch, each with its own NVIDIA library and triton."""
    for torch, library, triton in (("2.0.1", "cu11", "2.0.0"), ("2.8.0", "cu12", "3.4.0")):
        requires = [f"nvidia-nvtx-{library}==1.0", f"triton=={triton}"]
        index.add("torch", torch, tag=LINUX, requires=requires)
        index.add(f"nvidia-nvtx-{library}")
        index.add("triton", triton)
    return ["nvidia-nvtx-cu11==1.0", "torch==2.0.1", "triton==2.0.0"]


def test_torchs_libraries_stay_with_a_torch_that_stays(cudalock, torches, index):
    index.add("nvidia-nccl-cu12")
    result = resolved(cudalock, [*torches, "nvidia-nccl-cu12==1.0"], *A100)
    assert {"nvidia-nccl-cu12", "nvidia-nvtx-cu11", "triton"} < set(result.pins)
    assert "left out" not in result.err


def test_they_follow_a_torch_that_was_moved(cudalock, torches):
    result = resolved(cudalock, [torches[0], "torch==2.8.0", torches[2]], *BLACKWELL)
    assert (result.pins["triton"], "nvidia-nvtx-cu11" in result.pins) == ("3.4.0", False)
    assert "triton 2.0.0 -> 3.4.0 (requirements.txt:3)" in result.out


def test_they_follow_a_fix(cudalock, torches):
    fix = resolved(cudalock, torches, *BLACKWELL, "--json").json["fixes"][0]
    assert cudalock("explain", *fix["args"]).code == 0
    pins = resolved(cudalock, torches, *BLACKWELL, "--apply-fix=1").pins
    assert (pins["triton"], "nvidia-nvtx-cu11" in pins) == ("3.4.0", False)
    assert FILE.read_text() == "torch==2.8.0\n"


def test_a_triton_that_a_person_pinned_binds(cudalock, torches):
    assert resolved(cudalock, ["torch==2.8.0", "triton==2.0.0"], *BLACKWELL).code == 1


@pytest.fixture
def variants(index, monkeypatch, for_linux):
    publish_torch_family(index)
    monkeypatch.setenv("CUDALOCK_TORCH_INDEX", f"{index.base}/whl")
    for label in ("cu126", "cu130"):
        index.publish(wheel("torch", f"2.10.0+{label}", tag=LINUX), variant=label)


@pytest.mark.parametrize(
    ("label", "host", "is_kept"),
    [("cu130", NEW_DRIVER, True), ("cu130", A100, False), ("cu113", NEW_DRIVER, False)],
)
def test_a_label_holds_if_its_build_is_there_and_runs(cudalock, variants, label, host, is_kept):
    result = resolved(cudalock, [f"torch==2.10.0+{label}"], *host)
    public, _, locked = result.pins["torch"].partition("+")
    assert (public, locked == label) == ("2.10.0", is_kept)
    assert ("as torch==2.10.0 (that build" in result.err) != is_kept


def test_a_cpu_label_that_cannot_be_had_still_asks_for_the_cpu(cudalock, variants, index):
    assert resolved(cudalock, ["torch==2.8.0+cpu"], "--python=3.11").pins["torch"] == "2.8.0"
    assert not tomllib.loads(Path("pylock.toml").read_text())["tool"]["cudalock"]["gpu"]
    index.requests.clear()
    assert (cudalock("resolve", "--check").code, index.requests) == (0, [])


@pytest.mark.parametrize("line", ["six==1.0+cu118", "six==1.0+corp", "torch==2.8.0+corp"])
def test_a_private_label_lets_no_public_release_in(cudalock, variants, line):
    assert resolved(cudalock, [BUILT, line], *A100).code == 1


def test_a_fix_finds_a_line_whose_label_was_dropped(cudalock, variants):
    result = resolved(cudalock, ["torch==2.0.1+cu117  # paper"], *BLACKWELL, "--apply-fix=1")
    assert result.pins["torch"] == "2.8.0"
    assert FILE.read_text() == "torch==2.8.0  # paper\n"


@pytest.mark.parametrize(("server", "scheme"), [("github.com", "https"), ("example.org", "git")])
def test_the_protocol_that_github_turned_off_is_read_as_https(server, scheme):
    place = GitUrl.parse(f"git+git://{server}/lab/kit.git@v1")
    assert place == (f"{scheme}://{server}/lab/kit.git", "v1", "")


def test_libraries_follow_a_torch_whose_own_build_cannot_be_had(cudalock, torches, index):
    index.add("nvidia-nvtx-cu12")
    lines = [f"{each}+cu116" if each.startswith("torch=") else each for each in torches]
    pins = resolved(cudalock, [*lines, "nvidia-nvtx-cu12==1.0"], *A100).pins
    assert ("nvidia-nvtx-cu11" in pins, "nvidia-nvtx-cu12" in pins) == (True, False)


@pytest.mark.parametrize(
    "files",
    [
        {"requirements.txt": "lib\nnvidia_pyindex\n"},
        {"requirements.txt": "dependent\n"},
        {"README.md": "pip install nvidia-pyindex lib\n", "run.py": "import lib"},
    ],
)
def test_a_package_that_rewrites_pips_settings_is_never_fetched(cudalock, index, files):
    index.add("lib")
    index.add("dependent", requires=["lib", "nvidia-pyindex"])
    index.add("nvidia-pyindex")
    write_files(files)
    result = cudalock("resolve")
    assert "lib" in result.pins and "nvidia-pyindex" not in result.pins
    assert not [path for path in index.paths("/") if "nvidia_pyindex-" in path]
    assert ("settings for pip" in result.err) != ("dependent" in result.pins)
