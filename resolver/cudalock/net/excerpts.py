"""A few members of a zip file, without the cost of an object for each of the others.

zipfile spends 10 ms on botocore's 2,000 entries, and a search may want the metadata of as many of
its releases. The layout is that of PKWARE's APPNOTE.TXT, sections 4.3.7, 4.3.12 and 4.3.16.
"""

import io
import struct
from typing import IO, NamedTuple

# Signature, entries on this disk and in all, the directory's size and offset, a comment's length.
_END = struct.Struct("<4s4xHHIIH")
_END_MARK = b"PK\5\6"
_ZIP64_MARK, _ZIP64_LOCATOR_BYTES = b"PK\6\7", 20
# Signature, version needed, flags, method, unpacked size, and the lengths of the name, extra field
# and comment that follow.
_ENTRY = struct.Struct("<4s2xHHH12xIHHH12x")
_ENTRY_MARK = b"PK\1\2"
# In the same entry, the packed size and the offset of the member's own header.
_PLACE = struct.Struct("<20xI18xI")
# In that header, the lengths of the name and extra field that come before the data.
_HEADER = struct.Struct("<26xHH")
_METHODS = (0, 8)  # Stored and deflated.
_NEWEST_VERSION, _UTF8_NAME = 63, 0x800
_MAX_BYTES = 4 << 20


class Limits(NamedTuple):
    entries: int
    unpacked_bytes: int
    depth: int


def excerpt(stream: IO[bytes], word: bytes, limits: Limits) -> IO[bytes]:
    """A zip file with only the members that have `word` in their names.

    If the file is unusual, damaged or near a limit, this is `stream` itself, for zipfile to judge.
    """
    try:
        return _assembled(stream, _entries(stream, word, limits))
    except (_Unusual, struct.error):
        return stream


class _Unusual(Exception):
    pass


def _entries(stream: IO[bytes], word: bytes, limits: Limits) -> list[bytes]:
    end = stream.seek(0, io.SEEK_END) - _END.size
    if end < _ZIP64_LOCATOR_BYTES:
        raise _Unusual
    stream.seek(end - _ZIP64_LOCATOR_BYTES)
    is_zip64 = stream.read(_ZIP64_LOCATOR_BYTES).startswith(_ZIP64_MARK)
    mark, _, count, length, start, comment = _END.unpack(stream.read(_END.size))
    if is_zip64 or comment or mark != _END_MARK or start + length != end or count > limits.entries:
        raise _Unusual
    stream.seek(start)
    directory = stream.read(length)

    found, at, total = [], 0, 0
    unpack, depth, wanted = _ENTRY.unpack_from, limits.depth, directory.find(word)
    for _ in range(count):
        mark, version, flags, method, size, name, extra, comment = unpack(directory, at)
        start, at, total = at, at + _ENTRY.size + name, total + size
        if mark != _ENTRY_MARK or method not in _METHODS or version > _NEWEST_VERSION:
            raise _Unusual
        if extra or comment or flags & _UTF8_NAME:
            raise _Unusual
        if name > depth and sum(map(directory[at - name : at].count, b"/\\")) > depth:
            raise _Unusual
        if 0 <= wanted < at:
            found.append(directory[start:at])
            wanted = directory.find(word, at)
    if at != length or total > limits.unpacked_bytes:
        raise _Unusual
    return found


def _assembled(stream: IO[bytes], entries: list[bytes]) -> IO[bytes]:
    members, directory = bytearray(), bytearray()
    for entry in entries:
        size, offset = _PLACE.unpack_from(entry)
        stream.seek(offset)
        header = stream.read(_HEADER.size)
        size += sum(_HEADER.unpack(header))
        if len(members) + size > _MAX_BYTES or len(data := stream.read(size)) != size:
            raise _Unusual
        directory += entry[: _PLACE.size - 4] + len(members).to_bytes(4, "little")
        directory += entry[_PLACE.size :]
        members += header + data
    end = _END.pack(_END_MARK, len(entries), len(entries), len(directory), len(members), 0)
    return io.BytesIO(members + directory + end)
