"""Input that is too large, too deep or too slow to read is refused by a limit that is named.

A limit of gigabytes is lowered for its test. Input that would never be read to its end is not.
"""

import io
import struct
import tarfile
import zipfile
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from cudalock.binary.elf import MalformedBinary, read_library
from cudalock.binary.fatbin import read_fatbin
from cudalock.binary.members import read_member
from cudalock.net.archives import ZipArchive
from cudalock.project.collected import Collected
from cudalock.project.formats.environment_file import read_environment
from support.faulty import faulty, publish
from support.native import container, described, library
from support.packages import sdist, wheel

__all__ = ["faulty"]

DEEP = "[" * 100_000
MARKER = f"{'(' * 1500}os_name == 'posix'{')' * 1500}"


def said(result):
    return " ".join(result.err.split())


@pytest.mark.parametrize(
    ("kind", "limit", "command", "code"),
    [
        ("json", "sources.index.pages.MAX_PAGE_BYTES", "resolve", 4),
        ("json", "sources.repository.MAX_METADATA_BYTES", "resolve", 4),
        ("ranges", "model.metadata.MAX_METADATA_BYTES", "resolve", 1),
        ("ranges", "net.archives.MAX_ENTRIES", "resolve", 4),
        ("ranges", "net.archives.MAX_UNPACKED_BYTES", "resolve", 4),
        ("nuget", "net.documents.MAX_DOCUMENT_BYTES", "resolve", 4),
        ("nuget", "sources.registries.nuget.MAX_PARTS", "resolve", 4),
        ("nuget", "net.archives.MAX_UNPACKED_BYTES", "install", 1),
        ("archive", "net.archives.MAX_ENTRIES", "install", 1),
        ("julia", "net.archives.MAX_ENTRIES", "resolve", 4),
        ("conda bz2", "net.archives.MAX_UNPACKED_BYTES", "resolve", 4),
        ("conda", "sources.conda.packages._MAX_LISTING_BYTES", "install", 4),
    ],
)
def test_a_source_over_a_limit(faulty, cudalock, monkeypatch, kind, limit, command, code):
    request = publish(kind, faulty, monkeypatch)
    if command == "install":
        assert cudalock("resolve", *request).code == 0
    monkeypatch.setattr(f"cudalock.{limit}", 2)
    result = cudalock(command, *(request if command == "resolve" else ["--ignore-host"]))
    assert (result.code, "limit of" in said(result)) == (code, True), result.err
    assert not Path(".venv").exists()


def test_a_download_over_the_limit_is_not_kept(faulty, cudalock, monkeypatch, tmp_path):
    monkeypatch.setattr("cudalock.net.http.MAX_DOWNLOAD_BYTES", 5000)
    result = cudalock("resolve", *publish("sdist without a hash", faulty, monkeypatch))
    assert (result.code, "larger than the limit" in said(result)) == (4, True)
    assert not any(path.stat().st_size for path in (tmp_path / "cache/downloads").iterdir())


@pytest.mark.parametrize(
    ("kind", "ending"),
    [("json", "/simple/a/"), ("nuget", "part1/index.json"), ("conda", "noarch/repodata.json")],
)
def test_json_that_is_nested_without_end(faulty, cudalock, monkeypatch, kind, ending):
    request, respond = publish(kind, faulty, monkeypatch), faulty.respond

    def nested(path, headers):
        status, reply, body = respond(path, headers)
        return status, reply, f'{{"packages": {DEEP}'.encode() if path.endswith(ending) else body

    faulty.respond = nested
    assert cudalock("resolve", *request).code == 4


@pytest.mark.parametrize(
    ("requirement", "message"),
    [(f"a; {MARKER}", "malformed requirement"), (f"a>={'9' * 5000}", "limit of 4000 digits")],
    ids=["marker", "number"],
)
def test_metadata_that_python_could_not_evaluate(index, cudalock, requirement, message):
    index.add("a", requires=[requirement])
    result = cudalock("resolve", "a")
    assert (result.code, message in said(result)) == (1, True)


@pytest.mark.parametrize(
    ("files", "limit", "message"),
    [
        ({"d/" * 1500 + "file": ""}, None, "deeper than the limit of 100"),
        ({"n" * (2 << 20): ""}, None, "a header is over the limit of 1 MiB"),
        (dict.fromkeys("abc", ""), "net.archives.MAX_ENTRIES", "limit of 2 entries"),
        (
            {"file": "abc"},
            "sources.build.sdists.MAX_UNPACKED_BYTES",
            "unpacks to more than the limit",
        ),
    ],
    ids=["depth", "header", "entries", "size"],
)
def test_an_sdist_over_a_limit(index, cudalock, monkeypatch, files, limit, message):
    if limit:
        monkeypatch.setattr(f"cudalock.{limit}", 2)
    index.publish(sdist("a", files=files))
    result = cudalock("resolve", "a")
    assert (result.code, message in said(result)) == (1, True)


def test_a_tar_file_whose_headers_lead_to_one_another(cudalock):
    header = tarfile.TarInfo("name")
    header.type = tarfile.GNUTYPE_LONGNAME
    Path("a-1.tar.gz").write_bytes(header.tobuf(tarfile.GNU_FORMAT) * 2000)
    result = cudalock("resolve", "./a-1.tar.gz")
    assert (result.code, "cannot be unpacked" in result.err) == (2, True)


def test_a_wheel_that_could_not_be_inflated_in_bounded_memory(cudalock):
    path = wheel("a").save(Path())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("a/data.py", "", zipfile.ZIP_BZIP2)
    result = cudalock("resolve", f"./{path}")
    assert (result.code, "compressed with bzip2" in said(result)) == (2, True)


def chain(length, entry):
    return "".join(f"g{n} = [{entry.replace('NEXT', f'g{n + 1}')}]\n" for n in range(length)) + (
        f"g{length} = []\n"
    )


GROUPS, GROUP = "[dependency-groups]\n", '{include-group = "NEXT"},'
EXTRAS, EXTRA = "[project]\nname = 'own'\n[project.optional-dependencies]\n", '"own[NEXT]",'
PROJECT_FILES = {
    "size": ("requirements.txt", "#" * (2 << 20), "limit of 1 MiB"),
    "marker": ("requirements.txt", f"a; {MARKER}", "nested more than"),
    "spaces": ("requirements.txt", f"a{' ' * 500_000}b", "limit of 4000 characters"),
    "arrays": ("pyproject.toml", f"a = {DEEP}", "nested too deeply"),
    "number": ("pyproject.toml", f"a = {'9' * 5000}", "not valid TOML"),
    "key": ("pyproject.toml", f"{'a.' * 200_000}a = 1", "limit of 100 parts"),
    "deep groups": ("pyproject.toml", GROUPS + chain(1100, GROUP), "100 deep"),
    "doubling groups": ("pyproject.toml", GROUPS + chain(40, GROUP * 2), "1000 times"),
    "deep extras": ("pyproject.toml", EXTRAS + chain(200, EXTRA), "100 deep"),
    "doubling extras": ("pyproject.toml", EXTRAS + chain(40, EXTRA * 2), "1000 times"),
    "lists": ("environment.yml", f"dependencies:\n{'- ' * 2000}a", "not valid YAML"),
}


@pytest.mark.parametrize("case", PROJECT_FILES)
def test_a_projects_file_over_a_limit(cudalock, case):
    name, text, message = PROJECT_FILES[case]
    Path(name).write_text(text)
    flags = {"groups": ["--group=g0"], "extras": ["--extra=g0"]}.get(case.split()[-1], [])
    result = cudalock("resolve", "-r", name, *flags)
    assert (result.code, message in said(result)) == (2, True)


def test_too_many_included_files(cudalock):
    for number in range(101):
        Path(f"{number}.txt").write_text(f"-r {number + 1}.txt")
    assert "more than 100 files are included" in said(cudalock("resolve", "-r", "0.txt"))


def test_aliases_do_not_multiply_a_pip_section():
    Path("environment.yml").write_text(f"name: &list [a, b]\ndependencies: [{'{pip: *list},' * 9}]")
    read_environment(Path("environment.yml"), "linux-x86_64", collected := Collected())
    assert [line.text for line in collected.requirements] == ["conda:python", "a", "b"]


@pytest.mark.parametrize(
    "limit",
    ["members.MAX_LIBRARY_BYTES", "elf.MAX_TABLE_BYTES", "elf.MAX_SECTIONS", "elf.MAX_DYNAMIC"],
)
def test_a_library_over_a_limit(monkeypatch, limit):
    archive = ZipArchive(io.BytesIO(wheel("a", files={"a/b.so": library()}).data))
    assert read_member(archive, "a/b.so")
    monkeypatch.setattr(f"cudalock.binary.{limit}", 2)
    with pytest.raises(MalformedBinary, match="the limit of"):
        read_member(archive, "a/b.so")


def test_symbols_that_share_one_long_name(monkeypatch):
    data = bytearray(described("a.so", f"+{'n' * 1000} a b c d"))
    elf = ELFFile(io.BytesIO(data))
    table = elf.get_section_by_name(".dynsym")
    longest = table.get_symbol_by_name("n" * 1000)[0]["st_name"]
    for number in range(table.num_symbols()):
        struct.pack_into("<I", data, table["sh_offset"] + number * 24, longest)
    monkeypatch.setattr("cudalock.binary.elf.MAX_TABLE_BYTES", 3000)
    with pytest.raises(MalformedBinary, match="its symbols are over the limit"):
        read_library(io.BytesIO(data), bool)


def test_a_table_is_not_read_again_for_each_section_that_claims_it():
    data = bytearray(library())
    elf = ELFFile(io.BytesIO(data))
    first, second = (elf["e_shoff"] + elf.get_section_index(n) * 64 for n in (".dynsym", ".text"))
    data[second : second + 64] = data[first : first + 64]
    with pytest.raises(MalformedBinary, match=r"a second \.dynsym"):
        read_library(io.BytesIO(data), bool)


@pytest.mark.parametrize("data", [bytes(800), container("8.0") * 50], ids=["padding", "code"])
def test_a_fatbin_with_too_many_headers(monkeypatch, data):
    monkeypatch.setattr("cudalock.binary.fatbin.MAX_HEADERS", 90)
    with pytest.raises(MalformedBinary, match="limit of 90 headers"):
        read_fatbin(io.BytesIO(data), 0, len(data))


def test_conda_and_wheels_that_do_not_agree_in_time(channel, index, cudalock, monkeypatch):
    for version in "12":
        channel.add_project("numpy", version)
    index.add("old", requires=["numpy<2"])
    monkeypatch.setattr("cudalock.solve.conda.rounds.MAX_ROUNDS", 1)
    result = cudalock("resolve", "conda:numpy", "old")
    assert (result.code, "did not agree on numpy in 1 rounds" in said(result)) == (4, True)
