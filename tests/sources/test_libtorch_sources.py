"""Locking and installing a fake libtorch from loopback copies of each source."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from xml.etree import ElementTree

import pytest

from cudalock.lock.lockfile import read_lock
from support.fakes import publish_torch_family
from support.feeds import (
    CUDA_PACKAGE,
    fake_libtorch,
    publish_archive,
    publish_nuget,
    publish_registry,
    restore,
    split_packages,
)
from support.native import FIXTURES, library
from support.packages import wheel
from support.systems import linux

GPU = ["--driver=580.65.06", "--gpu=A100"]
NUGET = ["nuget:TorchSharp==0.101.2", f"nuget:{CUDA_PACKAGE}==2.1.0.1", *GPU]
ARCHIVE = "cu111/libtorch-cxx11-abi-shared-with-deps-1.8.0+cu111.zip"
OLD_TCH = ["cargo:tch==0.4.0", "native:libtorch==1.8.0+cu111", *GPU]
LIB = Path(".venv/libtorch/lib")


@pytest.fixture
def nuget(index, monkeypatch):
    def publish(packages, version="2.1.0.1", **options):
        monkeypatch.setenv(
            "CUDALOCK_NUGET_INDEX", publish_nuget(index, packages, version, **options)
        )

    return publish


@pytest.fixture
def archives(index, monkeypatch):
    monkeypatch.setenv("CUDALOCK_TORCH_INDEX", index.torch_url)
    return lambda *arguments: publish_archive(index, *arguments)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("options", [{}, {"paged": True}, {"catalog": False}])
def test_fragments_are_joined_in_one_folder(nuget, index, cudalock, options):
    libraries = fake_libtorch()
    nuget(split_packages(CUDA_PACKAGE, libraries), **options)

    assert cudalock("resolve", *NUGET).code == 0
    assert len(read_lock(Path("pylock.toml")).libtorch.files) == 14
    assert bool(index.paths(".nupkg")) is ("catalog" in options)
    assert cudalock("install", "--ignore-host").code == 0

    assert {name: (LIB / name).read_bytes() for name in libraries} == libraries
    aliases = {"libcudart.so", "libcudart.so.12", "libnvrtc-builtins.so.12.1"}
    assert set(os.listdir(LIB)) == {*libraries, *aliases}
    gets = [path for method, path, _ in index.requests if method == "GET" and ".nupkg" in path]
    assert len(gets) == 14


def test_a_join_over_2_gb_takes_under_200_mb(nuget, cudalock):
    megabytes, pieces, digest = 240, 9, hashlib.sha256()

    def piece(number):
        block = bytes([number]) * (1 << 20)
        for _ in range(megabytes):
            digest.update(block)
        return lambda: (block for _ in range(megabytes))

    packages = split_packages(CUDA_PACKAGE, fake_libtorch(), pieces=pieces)
    _, _, primary, *fragments = packages.values()
    for number, members in enumerate([primary, *fragments]):
        members[next(iter(members))] = piece(number)
    primary[list(primary)[1]] = digest.hexdigest().encode()
    nuget(packages)
    assert cudalock("resolve", *NUGET).code == 0

    code = "import sys; from cudalock.cli.main import main; print(main(sys.argv[1:]))"
    code += "; print(open('/proc/self/status').read())"
    command = [sys.executable, "-c", code, "install", "--ignore-host"]
    try:
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        assert "\n0\n" in printed
        assert (LIB / "libtorch_cuda.so").stat().st_size == pieces * megabytes << 20 > 2 << 30
        assert int(re.search(r"VmHWM:\s+(\d+) kB", printed)[1]) < 200_000
    finally:
        shutil.rmtree(".venv", ignore_errors=True)


@pytest.mark.parametrize(
    ("damage", "message"), [("change", "fail its checksum"), ("lose", "lacks fragment 3")]
)
def test_a_bad_join_leaves_the_old_environment(nuget, cudalock, damage, message):
    packages = split_packages(CUDA_PACKAGE, fake_libtorch())
    nuget(packages)
    assert cudalock("resolve", *NUGET).code == cudalock("install", "--ignore-host").code == 0
    before = contents(LIB)
    fragment = packages[f"{CUDA_PACKAGE}-part2-fragment3"]
    fragment.update(dict.fromkeys(fragment, b"other")) if damage == "change" else fragment.clear()
    nuget(packages)
    assert cudalock("resolve", *NUGET).code == 0

    result = cudalock("install", "--ignore-host", "--json")

    assert (result.code, result.codes(), message in result.out) == (1, ["broken-release"], True)
    assert contents(LIB) == before


def test_misnumbered_fragments_join_when_the_release_is_allowed(nuget, cudalock):
    name, libraries = "libtorch-cuda-11.1-linux-x64", fake_libtorch()
    packages = split_packages(name, libraries, pieces=5)
    for number in (3, 4):
        members = packages[f"{name}-part2-fragment{number}"]
        path, data = members.popitem()
        members[f"{path[:-1]}{number - 1}"] = data
    nuget(packages, "1.9.0.5")
    assert cudalock("resolve", f"nuget:{name}==1.9.0.5", *GPU, "--allow=broken-release").code == 0
    assert cudalock("install", "--ignore-host").code == 0
    assert (LIB / "libtorch_cuda.so").read_bytes() == libraries["libtorch_cuda.so"]


def test_nugets_cache_is_read_and_left_alone(nuget, index, cudalock, tmp_path):
    packages = split_packages(CUDA_PACKAGE, fake_libtorch())
    nuget(packages)
    restore(packages, "2.1.0.1", tmp_path / "nuget")
    for path, data in index.static.items():
        if path.endswith(".nupkg"):
            stale = b"stale" if "part1" in path else b""
            (tmp_path / "nuget" / path.removeprefix("/nuget/flat/")).write_bytes(data + stale)
    before = contents(tmp_path / "nuget")

    assert cudalock("resolve", *NUGET).code == cudalock("install", "--ignore-host").code == 0

    assert [path.split("/")[3] for path in index.paths(".nupkg")] == [f"{CUDA_PACKAGE}-part1"]
    assert contents(tmp_path / "nuget") == before


def test_a_file_that_is_not_the_locked_one_stops_the_install(nuget, index, cudalock):
    nuget(split_packages(CUDA_PACKAGE, fake_libtorch()))
    assert cudalock("resolve", *NUGET).code == 0
    index.faults["part1.2.1.0.1.nupkg"] = [b"something else"]
    result = cudalock("install", "--ignore-host")
    assert (result.code, "and the lock has" in result.err) == (4, True)
    assert not Path(".venv").exists()
    index.faults["part1.2.1.0.1.nupkg"] = ["truncate"]
    assert cudalock("install", "--ignore-host").code == 0


@pytest.mark.parametrize("fault", [[404], [503, 503], [b"<html>Log in</html>"], [b"[]"]])
def test_a_feed_that_fails_gives_no_answer(nuget, index, cudalock, fault):
    nuget(split_packages(CUDA_PACKAGE, fake_libtorch()))
    index.faults["/nuget/index.json"] = fault
    result = cudalock("resolve", *NUGET, "--json")
    assert (result.code, result.json["compatible"]) == (4, None)
    assert "/nuget/index.json" in result.json["error"]
    assert not Path("pylock.toml").exists()


def test_another_source_stands_in_with_a_warning(nuget, archives, index, cudalock, for_linux):
    nuget({"other": {}})
    publish_torch_family(index)
    archives("cu124/libtorch-cxx11-abi-shared-with-deps-2.5.1+cu124.zip", fake_libtorch())
    result = cudalock("resolve", "nuget:TorchSharp==0.105.0", *GPU, "--json")
    assert result.json["libtorch"]["source"] == "archive"
    assert "NuGet's libtorch-cuda-12.1-linux-x64 2.5.1 was not used" in result.out


def test_a_private_feed_leaves_no_credentials(nuget, index, cudalock, monkeypatch):
    nuget(split_packages(CUDA_PACKAGE, fake_libtorch()), catalog=False)
    index.login = "me:secret"
    url = os.environ["CUDALOCK_NUGET_INDEX"]
    monkeypatch.setenv("CUDALOCK_NUGET_INDEX", url.replace("//", "//me:secret@"))
    result = cudalock("resolve", *NUGET)
    assert result.code == 0
    assert "secret" not in result.out + result.err + Path("pylock.toml").read_text()


def test_offline_gives_the_same_lock_and_installs(nuget, index, cudalock):
    nuget(split_packages(CUDA_PACKAGE, fake_libtorch()))
    assert cudalock("resolve", *NUGET).code == cudalock("install", "--ignore-host").code == 0
    online = Path("pylock.toml").read_bytes()
    index.requests.clear()
    assert cudalock("resolve", *NUGET, "--offline").code == 0
    assert cudalock("install", "--ignore-host", "--offline", "--prefix=other").code == 0
    assert (Path("pylock.toml").read_bytes(), index.requests) == (online, [])


def test_an_archive_is_downloaded_once_until_it_is_replaced(archives, index, cudalock):
    def downloads():
        return sum(method == "GET" and ".zip" in path for method, path, _ in index.requests)

    archives(ARCHIVE, fake_libtorch())
    assert cudalock("resolve", *OLD_TCH).code == cudalock("resolve", *OLD_TCH).code == 0
    assert cudalock("install", "--ignore-host").code == 0
    assert downloads() == 1
    assert Path(".venv/libtorch/build-version").read_text() == "1.8.0+cu111\n"
    assert Path(".venv/libtorch/include/ATen/ATen.h").exists()

    archives(ARCHIVE, fake_libtorch(answer=1))
    assert cudalock("resolve", *OLD_TCH).code == 0
    (file,) = read_lock(Path("pylock.toml")).libtorch.files
    assert file.digest == hashlib.sha256(index.static[f"/libtorch/{ARCHIVE}"]).hexdigest()
    assert cudalock("install", "--ignore-host", "--json").json["changed"]


def test_a_deleted_libtorch_is_installed_again(archives, cudalock):
    archives(ARCHIVE, fake_libtorch())
    assert cudalock("resolve", *OLD_TCH).code == cudalock("install", "--ignore-host").code == 0
    assert not cudalock("install", "--ignore-host", "--json").json["changed"]
    shutil.rmtree(".venv/libtorch")
    assert cudalock("install", "--ignore-host", "--json").json["changed"]
    assert (LIB / "libtorch.so").exists()


def test_an_archive_cannot_write_outside_its_folder(archives, cudalock, tmp_path):
    archives(ARCHIVE, fake_libtorch(), {"libtorch/../../../escaped": b"x"})
    assert cudalock("resolve", *OLD_TCH).code == 0
    result = cudalock("install", "--ignore-host")
    assert (result.code, "outside its folder" in " ".join(result.err.split())) == (1, True)
    assert not list(tmp_path.rglob("escaped"))


def test_install_checks_the_host_for_a_libtorch(archives, cudalock, fake_driver):
    archives(ARCHIVE, fake_libtorch())
    assert cudalock("resolve", *OLD_TCH).code == 0
    assert cudalock("install", "--json").codes() == ["driver-broken"]


def test_the_second_lock_format_opens_whole(cudalock, snapshot):
    shutil.copy(FIXTURES / "pylock.v2.toml", "pylock.toml")
    lock = read_lock(Path("pylock.toml"))
    tool = lock.pylock.tool["cudalock"]
    assert lock.libtorch.to_table() == tool["libtorch"]
    assert [wrapper.to_table() for wrapper in lock.wrappers] == tool["wrappers"]
    named = ({"package": e.package, "version": e.version, **e.needs.to_table()} for e in lock.needs)
    assert list(named) == tool["needs"]
    snapshot(cudalock("export", "--format=nuget").out)


@linux
def test_notebook_lines_hold_any_path_and_no_split_package(cudalock):
    shutil.copy(FIXTURES / "pylock.v2.toml", "pylock.toml")
    prefix = '/a--b---c/"d"/é'
    ElementTree.fromstring(cudalock("export", "--format=nuget", "--prefix", prefix).out)
    assert cudalock("export", "--format=notebook", "--prefix", prefix).out.splitlines() == [
        '#r "nuget: TorchSharp, [0.101.2]"',
        "System.Runtime.InteropServices.NativeLibrary.Load"
        '("/a--b---c/\\"d\\"/\\u00e9/libtorch/lib/libtorch.so");',
    ]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('version = "0.101.2"', 'version = "1\\" /><Exec"'),
        ('source = "nuget"', 'source = "floppy"'),
        ("sha512 =", "md5 ="),
        ('name = "libtorch-cuda', 'name = "../libtorch-cuda'),
    ],
)
def test_a_damaged_lock(cudalock, old, new):
    Path("pylock.toml").write_text((FIXTURES / "pylock.v2.toml").read_text().replace(old, new))
    result = cudalock("export", "--format=nuget")
    assert (result.code, result.out, "is damaged" in result.err) == (2, "", True)


@pytest.mark.parametrize(
    ("requirement", "expected"),
    [
        ("cargo:tch==0.18.1", '[dependencies]\ntch = "=0.18.1"\ntorch-sys = "=0.18.1"\n'),
        ("gem:torch-rb==0.21.0", 'gem "torch-rb", "= 0.21.0"\n'),
        ("hex:torchx==0.13.1", '{:torchx, "0.13.1"},\n'),
        ("cran:torch==0.17.0", 'remotes::install_version("torch", version = "0.17.0")\n'),
        ("go:gotch==0.9.1", "require github.com/sugarme/gotch v0.9.1\n"),
        ("opam:torch==v0.17.0", 'depends: [\n  "torch" {= "v0.17.0"}\n]\n'),
        (
            "hackage:libtorch-ffi==2.0.1.9",
            "constraints: libtorch-ffi == 2.0.1.9\nconstraints: libtorch-ffi +cuda\n",
        ),
    ],
)
def test_each_ecosystem_is_exported(archives, index, cudalock, requirement, expected, for_linux):
    publish_torch_family(index)
    archives("cu124/libtorch-cxx11-abi-shared-with-deps-2.5.1+cu124.zip", fake_libtorch())
    archives("cu121/libtorch-cxx11-abi-shared-with-deps-2.1.2+cu121.zip", fake_libtorch())
    assert cudalock("resolve", requirement, *GPU, "--python=3.11").code == 0
    assert cudalock("export", "--format", requirement.partition(":")[0]).out == expected
    other = cudalock("export", "--format=julia")
    assert (other.code, "has no julia: package" in other.err) == (2, True)
    assert cudalock("export", "--format=xml").code == 2


def versions(*entries):
    return "".join(f'["{v}"]\ngit-tree-sha1 = "{h * 40}"\nyanked = {y}\n' for v, h, y in entries)


@pytest.fixture
def julia(index, monkeypatch):
    packages = {
        "Torch": versions(("0.1.3", "a", "false")),
        "TorchCAPI_jll": versions(("0.2.0+0", "b", "false")),
        "Torch_jll": versions(*((f"1.10.2+{n}", str(n), str(n == 2).lower()) for n in range(3))),
        "CUDA_Runtime_jll": versions(("0.22.0+1", "c", "false"), ("0.7.0+1", "d", "true")),
    }
    monkeypatch.setenv("JULIA_PKG_SERVER", publish_registry(index, packages))
    files = {"nvidia/nvtx/lib/libnvToolsExt.so.1": library()}
    index.publish(wheel("nvidia-nvtx-cu11", "11.8.86", files=files))


def test_julia_gets_pins_a_preference_and_nvtx(julia, cudalock):
    result = cudalock("resolve", "julia:Torch", *GPU, "--json")
    trees = {each["name"]: each.get("git-tree-sha1") for each in result.json["wrappers"]}
    assert trees["julia:Torch_jll"] == "1" * 40

    assert cudalock("export", "--format=julia", "--output-dir=env").code == 0
    project = tomllib.loads(Path("env/Project.toml").read_text())
    assert project["compat"] == {
        "CUDA_Runtime_jll": "=0.22.0",
        "Torch": "=0.1.3",
        "TorchCAPI_jll": "=0.2.0",
        "Torch_jll": "=1.10.2",
    }
    assert set(project["deps"]) == set(project["compat"])
    preference = {"CUDA_Runtime_jll": {"version": "11.8"}}
    assert tomllib.loads(Path("env/LocalPreferences.toml").read_text()) == preference

    assert cudalock("install", "--ignore-host").code == 0
    assert (LIB / "libnvToolsExt.so.1").exists()
    installed = Path(".venv/libtorch/julia/LocalPreferences.toml")
    assert tomllib.loads(installed.read_text()) == preference


def test_export_replaces_no_file(julia, cudalock):
    assert cudalock("resolve", "julia:Torch", *GPU).code == 0
    Path("LocalPreferences.toml").write_text("precious")
    assert cudalock("export", "--format=julia", "--output-dir=.").code == 2
    assert Path("LocalPreferences.toml").read_text() == "precious"
    assert not Path("Project.toml").exists()


def test_julia_without_its_registry_or_itself(julia, cudalock, monkeypatch):
    yanked = cudalock("resolve", "julia:Torch", *GPU, "--cuda=11.3")
    assert (yanked.code, "CUDA_Runtime_jll 0.7.0" in yanked.err) == (4, True)
    assert cudalock("resolve", "julia:Torch", *GPU).code == 0
    monkeypatch.setenv("PATH", "")
    unproved = cudalock("validate")
    assert (unproved.code, "julia is not installed" in unproved.err) == (4, True)
    monkeypatch.setenv("JULIA_PKG_SERVER", "")
    assert cudalock("resolve", "julia:Torch", *GPU).code == 4


def test_doctor_sees_each_state_of_a_nuget_cache(nuget, cudalock, tmp_path):
    libraries, cache = fake_libtorch(), tmp_path / "dot-nuget"
    restore(split_packages(CUDA_PACKAGE, libraries), "2.1.0.1", cache / "packages")
    nuget(split_packages(CUDA_PACKAGE, libraries))
    before = contents(cache)
    unjoined = cudalock("doctor", "--prefix", cache, *GPU, "--json")
    assert (unjoined.code, unjoined.codes()) == (1, ["split-package"])
    assert "libtorch_cuda.so in 12 pieces" in unjoined.out
    assert cudalock("explain", *unjoined.json["fixes"][0]["args"]).code == 0
    assert contents(cache) == before

    for fragment in cache.rglob("*.fragment*"):
        fragment.unlink()
    assert "fragments are gone" in cudalock("doctor", "--prefix", cache / "packages", "--json").out

    next(cache.rglob("libtorch_cuda.so")).write_bytes(libraries["libtorch_cuda.so"])
    joined = cudalock("doctor", "--prefix", cache, "--json")
    assert (joined.code, joined.codes("warnings")) == (0, ["split-package"])


def test_doctor_knows_a_broken_release_in_a_cache(nuget, cudalock, tmp_path):
    packages = split_packages("libtorch-cuda-11.1-linux-x64", fake_libtorch())
    restore(packages, "1.9.0.6", tmp_path / "restored")
    for version in ("1.9.0.10", "1.9.0.11"):
        nuget(packages, version)
    result = cudalock("doctor", "--prefix", tmp_path / "restored", *GPU, "--json")
    assert result.codes() == ["split-package", "broken-release"]
    assert "1.9.0.10" in result.json["fixes"][0]["message"]
