"""Archives whose entries lead outside the folder that they are unpacked in."""

import io
import os
import tarfile
import tempfile
import zipfile
from pathlib import Path, PurePosixPath

import pytest
import rattler

from cudalock.install.unpacking import join_packages, unpack_archive
from support.channel import SITE
from support.faulty import faulty, publish
from support.feeds import zipped
from support.packages import metadata_text

__all__ = ["faulty"]

UP = "../" * 20


@pytest.fixture
def outside(tmp_path, monkeypatch):
    """A folder that has to stay empty."""
    (tmp_path / "outside").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / "outside"


def tarred(*entries):
    """Each is a name, with content or with a kind of link and its target."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, *rest in entries:
            member, content = tarfile.TarInfo(name), b""
            if rest[1:]:
                member.type, member.linkname = rest
            else:
                member.size = len(content := rest[0])
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zipped_with_link(folder, target, members):
    """`FOLDER/link` is a symbolic link, and a later entry has the same name."""
    buffer = io.BytesIO(zipped(members))
    with zipfile.ZipFile(buffer, "a") as archive:
        link = zipfile.ZipInfo(f"{folder}/link")
        link.external_attr = 0o120777 << 16
        archive.writestr(link, str(target))
        archive.writestr(f"{folder}/./link", "through")
    return buffer.getvalue()


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE], ids=["symbolic", "hard"])
@pytest.mark.parametrize("start", ["", UP], ids=["absolute", "relative"])
def test_a_link_in_an_sdist(cudalock, outside, kind, start):
    (outside / "file").write_text("mine")
    link = ("a-1/link", kind, f"{start}{outside}/file")
    info = ("a-1/PKG-INFO", metadata_text("a", "1").encode())
    Path("a-1.tar.gz").write_bytes(tarred(info, link, ("a-1/link", b"theirs")))
    result = cudalock("resolve", "./a-1.tar.gz")
    assert (result.code, "cannot be unpacked" in result.err) == (2, True)
    assert (outside / "file").read_text() == "mine"


def test_an_sdist_that_is_a_zip_file(cudalock, outside):
    members = {"PKG-INFO": metadata_text("a", "1").encode()}
    members |= {f"{outside}/absolute": b"", f"{UP}{outside}/relative": b""}
    Path("a-1.zip").write_bytes(zipped_with_link("a", outside / "linked", members))
    assert (cudalock("resolve", "./a-1.zip").pins, os.listdir(outside)) == ({"a": "1"}, [])


def test_libtorchs_archive_has_only_plain_files_in_its_folder(outside):
    members = {f"{outside}/absolute": b"", f"libtorch/{outside}/joined": b""}
    Path("a.zip").write_bytes(zipped_with_link("libtorch", outside / "linked", members))
    unpack_archive(Path("a.zip"), Path("root"))
    assert (Path("root/link").read_text(), os.listdir(outside)) == ("through", [])


def test_a_nuget_package_gives_only_plain_files_with_plain_names(outside):
    native = "runtimes/linux-x64/native"
    names = (f"{UP}{outside}/a", f"{UP}{outside}/b".replace("/", "%2F"), f"{outside}/c", "..")
    members = {f"{native}/{name}": b"" for name in names}
    Path("a.nupkg").write_bytes(zipped_with_link(native, outside / "linked", members))
    join_packages({"a": Path("a.nupkg")}, "linux-x86_64", Path("lib"))
    assert (os.listdir("lib"), os.listdir(outside)) == (["link"], [])
    assert not Path("lib/link").is_symlink()


def test_julias_registry_is_read_and_not_unpacked(faulty, cudalock, monkeypatch, outside):
    request = publish("julia", faulty, monkeypatch)
    (path,) = (path for path in faulty.static if "/registry/" in path)
    with tarfile.open(fileobj=io.BytesIO(faulty.static[path])) as archive:
        entries = [(member.name, archive.extractfile(member).read()) for member in archive]
    entries += [("link", tarfile.SYMTYPE, str(outside)), ("link/a", b""), (f"{UP}{outside}/b", b"")]
    faulty.static[path] = tarred(*entries)
    assert (cudalock("resolve", *request).code, os.listdir(outside)) == (0, [])


@pytest.mark.parametrize(
    ("files", "old"),
    [
        ({"../../outside/new/file": "text"}, False),
        ({"../../outside/new/file": "text"}, True),
        ({"OUTSIDE/file": "text"}, False),
        ({"share/link": PurePosixPath("OUTSIDE"), "share/link/file": "text"}, False),
        ({"cudalock.json": PurePosixPath("OUTSIDE/file")}, False),
        ({"bin/activate": PurePosixPath("../../../outside/file")}, False),
        ({f"{SITE}/a": PurePosixPath("OUTSIDE")}, True),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else f"bz2={value}",
)
def test_a_conda_package(channel, index, cudalock, outside, files, old):
    def placed(value):
        return type(value)(str(value).replace("OUTSIDE", str(outside)))

    channel.add("tool", files={placed(name): placed(each) for name, each in files.items()}, old=old)
    index.add("a")
    assert cudalock("resolve", "conda:tool", "a").code == 0
    result = cudalock("install")
    assert (result.code, os.listdir(outside), os.listdir()) == (4, [], ["pylock.toml"])
    assert any(words in result.err for words in ("outside its", "outside the", "outside of"))


def test_one_conda_package_does_not_write_through_anothers_link(
    channel, cudalock, outside, monkeypatch
):
    batches, install = [], rattler.install

    def noting(records, **options):
        batches.append({record.name.normalized for record in records})
        return install(records, **options)

    monkeypatch.setattr(rattler, "install", noting)
    links = {name: PurePosixPath(outside) for name in ("share/link", "etc/vendors")}
    channel.add("first", files=links)
    channel.add("second", depends=["first"], files={"share/link/file": "text"})
    assert cudalock("resolve", "conda:second").code == cudalock("install").code == 0
    assert (os.listdir(outside), Path(".venv/etc/vendors").resolve()) == ([], outside)
    assert Path(".venv/share/link/file").read_text() == "text"
    assert batches == [{"python", "first"}, {"python", "first", "second"}]


@pytest.mark.parametrize(
    ("link", "entry"),
    [
        ("share/link", "data/share/link/file"),
        ("share/link", "data/share/link/folder/file"),
        ("share/link", "data/share/link"),
        ("bin/link", "scripts/link"),
    ],
)
@pytest.mark.parametrize("target", ["folder", "file", "absent"])
def test_a_wheel_does_not_write_through_a_conda_link(
    channel, index, cudalock, outside, link, entry, target
):
    (outside / "folder").mkdir()
    (outside / "file").write_text("mine")
    channel.add("tool", files={link: PurePosixPath(outside / target)})
    index.add("a", files={f"a-1.0.data/{entry}": "#!python\n"})
    assert cudalock("resolve", "conda:tool", "a").code == 0
    result = cudalock("install")
    assert sorted(path.name for path in outside.rglob("*")) == ["file", "folder"]
    assert (outside / "file").read_text() == "mine"
    if target == "folder":
        assert result.code == 4
        assert f"its {link} is a link to {outside / target}, outside the environment" in result.err


def test_a_conda_link_that_no_wheel_touches_stays(channel, index, cudalock, outside):
    (outside / "file").write_text("mine")
    links = {"etc/vendors": outside, "lib/libGL.so.1": outside / "file", "etc/other": "vendors"}
    channel.add("tool", files={name: PurePosixPath(target) for name, target in links.items()})
    index.add("a", files={"a-1.0.data/data/etc/a.conf": "text"})
    assert cudalock("resolve", "conda:tool", "a").code == cudalock("install").code == 0
    assert {name: os.readlink(f".venv/{name}") for name in links} == {
        name: str(target) for name, target in links.items()
    }
