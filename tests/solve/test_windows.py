"""Windows' DLLs, read and located on whatever system runs the tests."""

import os
import subprocess
import sys
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cudalock.binary.elf import MalformedBinary
from cudalock.binary.pe import read_dll
from cudalock.host.system import bare_host, vc_runtime
from cudalock.model.host import NO_VC_RUNTIME
from cudalock.model.sonames import linux_name
from cudalock.paths import to_paste
from support.packages import wheel
from support.windows import dll, dlls

TAG = "cp311-cp311-win_amd64"
TARGET = ("--platform=windows-x86_64", "--python=3.11", "--driver=560.94", "--gpu=8.9")


def read(data):
    Path("x.dll").write_bytes(data)
    with Path("x.dll").open("rb") as file:
        return read_dll(file)


def test_a_dll_for_another_processor_is_passed_over():
    assert read(dll("A.dll")).needed == ("a.dll",)
    assert read(dll("A.dll", machine=0xAA64)) is None


@settings(max_examples=50, deadline=None)
@given(st.dictionaries(st.integers(0, 420) | st.integers(4096, 4200), st.integers(0, 255)))
def test_damage_is_no_crash(changes):
    data = bytearray(dll("a.dll b.dll gpu:8.0"))
    for offset, value in changes.items():
        data[offset] = value
    with suppress(MalformedBinary):
        found = read(data)
        assert found is None or all(name == name.lower() for name in found.needed)


@pytest.mark.parametrize("data", [b"", b"MZ", dll("a.dll")[:100]])
def test_one_that_is_cut_short(data):
    with pytest.raises(MalformedBinary):
        read(data)


def test_names_give_their_cuda():
    names = ("cudart64_92.dll", "cudart64_12.dll", "nvrtc64_120_0.dll", "cudnn_ops64_9.dll")
    expected = ["libcudart.so.9.2", "libcudart.so.12", "libnvrtc.so.12.0", "libcudnn_ops.so.9"]
    assert list(map(linux_name, names)) == expected


def test_an_absent_visual_cpp_runtime_is_told_from_an_unreadable_one(tmp_path):
    assert vc_runtime(tmp_path) == NO_VC_RUNTIME
    (tmp_path / "System32").mkdir()
    (tmp_path / "System32/msvcp140.dll").write_bytes(b"MZ")
    assert vc_runtime(tmp_path) is None


def test_the_hook_puts_nvidias_folders_in_path_when_the_package_is_imported(index, cudalock):
    cudnn, cublas = "nvidia/cudnn/bin/cudnn64_9.dll:", "nvidia/cublas/bin/cublas64_12.dll:"
    wheels = [
        wheel("kit", tag=TAG, files=dlls("kit/gpu.dll: cudnn64_9.dll gpu:8.0")),
        wheel("nvidia-cudnn-cu12", "9.1.0.70", ["nvidia-cublas-cu12"], tag=TAG, files=dlls(cudnn)),
        wheel("nvidia-cublas-cu12", "12.4.5.8", tag=TAG, files=dlls(cublas)),
    ]
    paths = [each.save(Path("files")) for each in wheels]
    assert cudalock("resolve", "kit", "-f", "files", *TARGET).code == 0
    for path in (*paths, *Path().rglob("cudalock_loader*.whl")):
        with zipfile.ZipFile(path) as archive:
            archive.extractall("site")
    show = "print(os.environ['PATH'])"
    code = f"import os, site; site.addsitedir('site'); {show}; import kit; {show}"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    before, after = (set(line.split(os.pathsep)) for line in done.stdout.splitlines())
    assert after - before == {os.path.abspath(f"site/nvidia/{x}/bin") for x in ("cudnn", "cublas")}


@pytest.mark.parametrize("flag", ["--distro=ubuntu:22.04", "--glibc=2.31"])
def test_a_fact_of_linux_names_linux_on_any_machine(cudalock, monkeypatch, flag):
    here = replace(bare_host(), platform="windows-x86_64")
    monkeypatch.setattr("cudalock.host.target.bare_host", lambda: here)
    assert cudalock("host", "--driver=560.94", "--json").json["platform"] == "windows-x86_64"
    assert cudalock("host", flag, "--json").json["platform"] == "linux-x86_64"


def test_a_command_can_be_pasted_into_cmd_and_powershell(monkeypatch):
    monkeypatch.setattr("cudalock.paths.IS_WINDOWS", True)
    words = ["numpy<2", 'b; os_name == "nt"', "--gpu=RTX 4090", r"C:\a.txt", "a==1"]
    assert to_paste(words) == r""""numpy<2" "b; os_name == 'nt'" "--gpu=RTX 4090" C:\a.txt a==1"""
