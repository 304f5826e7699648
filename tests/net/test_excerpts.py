"""An excerpt of a zip file reads as the whole does, or is the whole."""

import io
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cudalock.net.archives import ZIP_DAMAGE
from cudalock.net.excerpts import Limits, excerpt

LIMITS = Limits(entries=10, unpacked_bytes=1000, depth=3)
USUAL = {"a/__init__.py": b"", "a-1.dist-info/METADATA": b"Name: a", "a-1.dist-info/RECORD": b""}


def zipped(files, method=zipfile.ZIP_DEFLATED, comment=b""):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        archive.comment = comment
        for name, data in files.items():
            archive.writestr(name, data)
    return stream.getvalue()


def wanted(stream):
    try:
        with zipfile.ZipFile(stream) as archive:
            return {n: archive.read(n) for n in archive.namelist() if "METADATA" in n}
    except (*ZIP_DAMAGE, OSError, ValueError):
        return None


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_the_other_members_are_left_out(method):
    files = USUAL | {"a/b.dist-info/METADATA": b"Name: b"}
    part = excerpt(io.BytesIO(zipped(files, method)), b"METADATA", LIMITS)
    assert zipfile.ZipFile(part).namelist() == ["a-1.dist-info/METADATA", "a/b.dist-info/METADATA"]
    assert list(wanted(part).values()) == [b"Name: a", b"Name: b"]


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"#!/bin/sh\n" + zipped(USUAL),
        zipped(USUAL, comment=b"signed"),
        zipped(USUAL, zipfile.ZIP_BZIP2),
        zipped(USUAL | {"a/é.py": b""}),
        zipped(USUAL | {"a/b/c/d/e.py": b""}),
        zipped(USUAL | {"a/large": bytes(1000)}),
        zipped(USUAL | dict.fromkeys("stuvwxyz", b"")),
    ],
    ids=["empty", "prefix", "comment", "bzip2", "utf-8", "deep", "large", "many"],
)
def test_what_is_unusual_or_over_a_limit_is_left_whole(data):
    stream = io.BytesIO(data)
    assert excerpt(stream, b"METADATA", LIMITS) is stream


@given(st.integers(0, len(zipped(USUAL)) - 1), st.integers(0, 255))
def test_a_damaged_byte_gives_what_zipfile_makes_of_it(place, byte):
    data = bytearray(zipped(USUAL))
    data[place] = byte
    assert wanted(excerpt(io.BytesIO(data), b"METADATA", LIMITS)) == wanted(io.BytesIO(data))
