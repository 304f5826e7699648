import io
import json
from collections import Counter
from functools import partial

import pytest
from elftools.elf.elffile import ELFFile
from hypothesis import given
from hypothesis import strategies as st
from packaging.version import Version

from cudalock.binary.elf import MalformedBinary, highest_version, read_library
from cudalock.binary.fatbin import read_fatbin
from cudalock.binary.members import read_member
from cudalock.binary.torch_wheel import Stamp, read_stamp
from cudalock.model.contents import Contents
from cudalock.model.cuda import CudaVersion, Kernels
from cudalock.net.archives import ZipArchive
from cudalock.pysource.certain import scan_imports
from cudalock.sources.wheels.contents import read_contents
from support import peers
from support.native import FIXTURES, container, described, gpu_library, libraries, library
from support.packages import wheel

CALLS_GETRANDOM = "long getrandom(void*, long, int); long f(void) { return getrandom(0, 0, 0); }"


def targets(data):
    return {str(k): n for k, n in read_fatbin(io.BytesIO(data), 0, len(data)).containers.items()}


def test_a_fatbin_made_by_nvidias_tools():
    assert targets((FIXTURES / "fill.fatbin").read_bytes()) == {"7.5 9.0a 10.0f ptx:7.5": 1}


def test_containers_with_padding_and_other_header_sizes():
    data = container("8.0") + bytes(24) + container("8.0", 112) + container("5.0 12.0 ptx:5.0", 80)
    assert targets(data) == {"8.0": 2, "5.0 12.0 ptx:5.0": 1}


def test_a_fatbin_is_found_in_a_library():
    stream = io.BytesIO(gpu_library(container("7.0 8.6") * 3))
    assert read_fatbin(stream, *read_library(stream).fatbin).containers == Counter(
        {Kernels.parse("7.0 8.6"): 3}
    )


def test_symbol_versions_and_the_stack():
    read = read_library(io.BytesIO(library(CALLS_GETRANDOM, "-Wl,-z,execstack")))
    assert highest_version(read.needed_versions, "GLIBC") == Version("2.25")
    assert highest_version(read.needed_versions, "GLIBCXX") is None
    assert read.executable_stack
    assert not read_library(io.BytesIO(library())).executable_stack


EVERY_TRAIT = (
    "module numpy1 glibc2.25 execstack libc10.so rpath:$ORIGIN/lib:/opt isa:8.7 gpu:8.0,ptx:8.0"
    " _ZN3c104usedEv ?_ZN3c104weakEv +_ZN3c107definedEv cudaMalloc other"
)


def contents(files):
    opened = ZipArchive(io.BytesIO(wheel("ext", files=files).data))
    return read_contents(list(files), partial(read_member, opened), scan_imports(opened, ["ext"]))


def test_what_is_read_from_a_library():
    read = contents(libraries(f"ext/_C.so: {EVERY_TRAIT}") | {"ext/libc.so": "a linker script"})
    assert Contents.from_table(read.to_table()).to_table() == read.to_table()
    assert read.to_table()["libraries"] == [
        {
            "path": "ext/_C.so",
            "soname": "_C.so",
            "needed": ("libc10.so", "libc.so.6"),
            "run_paths": ("$ORIGIN/lib", "/opt"),
            "system": {"glibc": "2.25", "executable-stack": True},
            "is_module": True,
            "symbols": ("_ZN3c104usedEv", "cudaMalloc"),
            "numpy1": True,
            "containers": {"8.0 ptx:8.0": 1},
            "ptx_isa": "8.7",
        }
    ]


def test_the_reader_agrees_with_readelf(tmp_path):
    path = tmp_path / "_C.so"
    path.write_bytes(described("_C.so", EVERY_TRAIT))
    assert peers.our_elf(path) == peers.readelf(path)


def test_versions_asked_of_a_vendored_library_are_not_asked_of_the_host(tmp_path):
    script, vendored = tmp_path / "versions", tmp_path / "libstdc++-0a1b2c3d.so.6"
    script.write_text("GLIBCXX_3.4.99 { global: answer; };")
    flags = (f"-Wl,--version-script={script}", f"-Wl,-soname,{vendored.name}")
    vendored.write_bytes(library("int answer(void) { return 1; }", *flags))
    user = library("int answer(void); int f(void) { return answer(); }", str(vendored))
    assert b"GLIBCXX_3.4.99" in user
    assert contents({"ext/_C.so": user}).libraries[0].system.glibcxx is None


@given(st.data())
def test_a_wheel_with_a_damaged_library_is_still_read(data):
    damaged = bytearray(described("_C.so", EVERY_TRAIT))
    sections = [s for s in ELFFile(io.BytesIO(damaged)).iter_sections() if s["sh_size"]]
    inside = st.sampled_from(sections).flatmap(
        lambda s: st.integers(s["sh_offset"], s["sh_offset"] + s["sh_size"])
    )
    places = st.integers(4, 64) | st.integers(-2000, -1) | inside
    for place, value in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=12)):
        damaged[place] = value
    read = contents({"ext/_C.so": damaged[: data.draw(st.none() | st.integers(4, len(damaged)))]})
    assert len(read.libraries) + len(read.unreadable) == 1
    Contents.from_table(json.loads(json.dumps(read.to_table())))


def test_a_version_table_that_loops():
    data = bytearray(library(CALLS_GETRANDOM))
    elf = ELFFile(io.BytesIO(data))
    header = elf["e_shoff"] + elf.get_section_index(".gnu.version_r") * elf["e_shentsize"]
    data[header + 44 : header + 48] = b"\xff" * 4  # sh_info, the number of entries
    with pytest.raises(MalformedBinary, match="does not end"):
        read_library(io.BytesIO(data))


def test_versions_compare_as_numbers():
    names = ["GLIBC_2.9", "GLIBC_2.17", "GLIBC_PRIVATE", "GLIBCXX_3.4.30", "GLIBC_ABI_DT_RELR"]
    assert highest_version(names, "GLIBC") == Version("2.17")


def test_an_offset_beyond_any_file_is_damage_and_no_fault_of_the_disk(tmp_path):
    damaged = bytearray(gpu_library(container("7.0")))
    damaged[38] = 1  # The program headers are now 256 TiB in.
    (tmp_path / "library.so").write_bytes(damaged)
    with (tmp_path / "library.so").open("rb") as file, pytest.raises(MalformedBinary):
        read_library(file)


@given(st.data())
def test_a_damaged_library_is_read_or_refused(data):
    damaged = bytearray(gpu_library(container("7.0 ptx:7.0") * 2))
    start = damaged.index(container("7.0 ptx:7.0"))
    # The headers at both ends, and the fatbin.
    places = st.integers(0, 700) | st.integers(-2000, -1) | st.integers(start, start + 350)
    for place, value in data.draw(st.lists(st.tuples(places, st.integers(0, 255)), max_size=12)):
        damaged[place] = value
    stream = io.BytesIO(damaged[: data.draw(st.none() | st.integers(0, len(damaged)))])
    try:
        section = read_library(stream).fatbin
        containers = read_fatbin(stream, *section).containers.total() if section else 0
    except MalformedBinary as error:
        assert str(error)
    else:
        assert containers <= 2


@pytest.mark.parametrize(
    ("text", "stamp"),
    [
        ("__version__ = '1.7.1'\ncuda = '10.2'\n", Stamp(CudaVersion(10, 2))),
        ("cuda: Optional[str] = '13.2'\nhip: Optional[str] = None\n", Stamp(CudaVersion(13, 2))),
        ("__version__ = '0.23.0+cu128'\n    cuda = _check()\n", Stamp(CudaVersion(12, 8))),
        ("__version__ = '2.8.0+cpu'\n", Stamp(None)),
        ("cuda: Optional[str] = None\n", Stamp(None)),
        ("__version__ = '0.9.0'\n", None),
    ],
)
def test_version_files(text, stamp):
    data = wheel("torch", files={"torch/version.py": text}).data
    assert read_stamp(ZipArchive(io.BytesIO(data)), "torch") == stamp
