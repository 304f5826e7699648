"""Detection runs for real here, against a fake driver and a fake /proc and /sys."""

import platform
import shutil
from pathlib import Path

import pytest

from support.fakes import write_driver
from support.native import FIXTURES, library
from support.systems import IS_WINDOWS, linux

RTX_4090 = {"name": "NVIDIA GeForce RTX 4090", "capability": "8.9"}
KERNEL_MODULE = (
    "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  555.58.02  Release Build\n"
)
NO_NVML = {"NVML_ERROR": 9}
NOTHING = {"NVML_ERROR": 9, "INIT_ERROR": 100}


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def put_gpu_on_bus(root):
    write(root / "sys/bus/pci/devices/0000:01:00.0/vendor", "0x10de\n")
    write(root / "sys/bus/pci/devices/0000:01:00.0/class", "0x030200\n")


@pytest.fixture(autouse=True)
def nvidia_smi(tmp_path, monkeypatch):
    """A fake one that stands before any real one. It finds no driver until a test rewrites it."""
    path = write(tmp_path / "bin/nvidia-smi", "#!/bin/sh\nexit 9\n")
    path.chmod(0o755)
    monkeypatch.setenv("PATH", str(path.parent), prepend=":")
    return path


@linux
def test_this_machines_system(cudalock):
    host = cudalock("host", "--json").json
    assert host["glibc"] == platform.libc_ver()[1]
    assert host["python"] == platform.python_version()
    assert "libc.so.6" in host["libraries"]
    assert host["origins"]["glibc"] == "detected"


def test_the_libstdcxx_that_the_loader_would_take(cudalock, tmp_path, monkeypatch):
    script = write(
        tmp_path / "map", "GLIBCXX_3.4.9 {}; GLIBCXX_3.4.99 {answer;}; CXXABI_1.3.77 {};"
    )
    data = library("int answer(void) { return 1; }", f"-Wl,--version-script={script}")
    (tmp_path / "libstdc++.so.6").write_bytes(data)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    host = cudalock("host", "--json").json
    assert (host["glibcxx"], host["cxxabi"]) == ("3.4.99", "1.3.77")


def test_a_working_driver(cudalock, fake_driver, monkeypatch):
    fake_driver(GPUS=2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    host = cudalock("host", "--json").json
    assert (host["driver"], host["driver_cuda"]) == ("535.183.01", "12.2")
    assert (host["gpus"], host["driver_problem"]) == ([RTX_4090] * 2, None)
    assert "2 x NVIDIA GeForce RTX 4090 (compute capability 8.9) (detected)" in cudalock("host").out


@linux
def test_a_forward_compatibility_libcuda_unlocks_a_newer_torch(cudalock, fake_driver, index):
    index.add("torch", "2.10.0")
    index.add("torch", "2.11.0")
    fake_driver()
    assert cudalock("resolve", "torch").pins == {"torch": "2.10.0"}
    fake_driver(CUDA_VERSION=13000)
    Path("pylock.toml").unlink()
    assert cudalock("resolve", "torch").pins == {"torch": "2.11.0"}
    assert cudalock("resolve", "torch", "--driver", "550").pins == {"torch": "2.10.0"}


def test_nvidia_smi_stands_in_for_nvml(cudalock, fake_driver, nvidia_smi):
    fake_driver(**NO_NVML)
    nvidia_smi.write_text("#!/bin/sh\necho 'NVIDIA GeForce RTX 4090, 550.54.14, 8.9'\n")
    host = cudalock("host", "--json").json
    assert (host["driver"], host["gpus"], host["driver_problem"]) == ("550.54.14", [RTX_4090], None)


def test_an_old_nvidia_smi_that_has_no_compute_cap(cudalock, fake_driver, nvidia_smi):
    fake_driver(**NO_NVML, INIT_ERROR=999)
    nvidia_smi.write_text(
        "#!/bin/sh\ncase $1 in *compute_cap) exit 2;; esac\necho 'Tesla K80, 470.256.02'\n"
    )
    host = cudalock("host", "--json").json
    assert host["gpus"] == [{"name": "Tesla K80", "capability": "3.7"}]
    assert "CUDA error 999" in host["driver_problem"]


def test_wsl2_keeps_its_driver_in_a_folder_of_its_own(cudalock, fake_driver, machine_root):
    fake_driver(names=())
    write_driver(machine_root / "usr/lib/wsl/lib")
    assert cudalock("host", "--json").json["gpus"] == [RTX_4090]


@pytest.mark.parametrize("driver", [NOTHING, {"GPUS": 0}, {**NO_NVML, "INIT_ERROR": 34}])
def test_no_gpu_is_not_a_problem(cudalock, fake_driver, driver):
    fake_driver(**driver)
    host = cudalock("host", "--json").json
    assert (host["gpus"], host["driver_problem"]) == ([], None)


@pytest.mark.parametrize(
    ("driver", "files", "problem"),
    [
        ({"NVML_ERROR": 18, "INIT_ERROR": 803}, {}, "update with no reboot"),
        ({"INIT_ERROR": 34}, {}, "stub"),
        ({"INIT_ERROR": 804}, {}, "forward-compatibility"),
        ({"ON_INIT": "raise(SIGKILL)"}, {}, "crashed"),
        (NOTHING, {}, "kernel module is not loaded"),
        (NOTHING, {".dockerenv": ""}, "not passed to this container"),
        (NOTHING, {"proc/driver/nvidia/version": KERNEL_MODULE}, "libraries are missing"),
    ],
)
def test_a_gpu_with_a_broken_driver(
    cudalock, fake_driver, machine_root, index, driver, files, problem
):
    fake_driver(**driver)
    put_gpu_on_bus(machine_root)
    for name, text in files.items():
        write(machine_root / name, text)
    index.add("torch", "2.10.0")
    refusal = cudalock("resolve", "torch", "--json")
    assert (refusal.code, refusal.codes()) == (1, ["driver-broken"])
    assert problem in refusal.json["causes"][0]["message"]


def test_a_target_replaces_a_broken_driver(cudalock, fake_driver, index):
    fake_driver(INIT_ERROR=803)
    index.add("torch", "2.10.0")
    assert cudalock("resolve", "torch", "--driver", "535").pins == {"torch": "2.10.0"}


def test_a_saved_host_is_not_mixed_with_the_machine_that_reads_it(cudalock, fake_driver):
    saved = cudalock("host", "-o", "cpu.toml", "--json").json
    fake_driver()
    loaded = cudalock("host", "--host", "cpu.toml", "--json").json
    assert {**loaded, "origins": None} == {**saved, "origins": None}
    assert loaded["origins"]["platform" if IS_WINDOWS else "glibc"] == "given"


def test_the_first_host_file_format_opens_whole(cudalock):
    assert cudalock("host", "--host", FIXTURES / "host-v1.toml", "-o", "again.toml").code == 0
    assert Path("again.toml").read_text() == (FIXTURES / "host-v1.toml").read_text()


def test_a_flag_overrides_a_file_and_drops_what_depended_on_it(cudalock):
    shutil.copy(FIXTURES / "host-v1.toml", "node.toml")
    flags = ("--driver", "580.95.05", "--distro", "rocky:8")
    host = cudalock("host", "--host", "node.toml", *flags, "--json").json
    assert (host["driver"], host["driver_cuda"]) == ("580.95.05", None)
    assert (host["glibc"], host["glibcxx"], host["libraries"]) == ("2.28", "3.4.25", None)
    assert (host["name"], host["python"], len(host["gpus"])) == ("gpu-node", "3.11.7", 2)


def test_another_glibc_is_another_system(cudalock):
    origins = cudalock("host", "--glibc", "2.17", "--json").json["origins"]
    assert (origins["glibc"], origins["glibcxx"], origins["distro"]) == (
        "given",
        "unknown",
        "unknown",
    )


def test_a_file_typed_on_windows_with_bare_numbers(cudalock):
    text = 'python = 3.10\r\ndriver = 550.120\r\nglibc = 2.30\r\ngpus = ["a100", 8.9]\r\n'
    Path("typed.toml").write_bytes(text.encode("utf-8-sig"))
    host = cudalock("host", "--host", "typed.toml", "--json").json
    assert (host["python"], host["driver"], host["glibc"]) == ("3.10", "550.120", "2.30")
    assert [gpu["capability"] for gpu in host["gpus"]] == ["8.0", "8.9"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "describes no host"),
        (b"gpu = 'A100'", "gpu: unknown key; did you mean gpus?"),
        (b"driver = '12.2'", "driver: '12.2' is not a driver version"),
        (b"driver = true", "expected a quoted string"),
        (b"gpus = [{model = 'A100'}]", "a GPU is a name"),
        (b"driver = 535.183.01", "not valid TOML"),
        ("driver =\xa0'535'".encode(), "U+00A0, no-break space"),
        (b"format = 3", "host file format 3"),
        (b"format = 2", "no [[hosts]] tables"),
        (b"unknown = [[]]", "not a fact that can be unknown"),
        ("driver = '535'".encode("utf-16"), "save it as UTF-8"),
        pytest.param(b"#" * (17 << 20), "larger than the limit", id="huge"),
    ],
)
def test_bad_host_files(cudalock, content, message):
    Path("bad.toml").write_bytes(content)
    result = cudalock("host", "--host", "bad.toml")
    assert result.code == 2
    assert "bad.toml" in result.err
    assert message in result.err
