"""The binary log's events: cut from a dump's packets, checked, and unpacked if compressed.

packet   size (3) sequence (1) | 00 | event
event    time (4) type (1) server (4) size (4) end offset (4) flags (2) | body | CRC-32 (4)
"""

import struct
import zlib
from collections.abc import Iterator

import zstandard
from pymysql.err import raise_mysql_exception

TYPE, BODY = 4, 19  # where they are in an event

QUERY, ROTATE, FORMAT, TABLE_MAP, XA_PREPARE, PAYLOAD, ZIPPED_QUERY = 2, 4, 15, 19, 38, 40, 165
GTID, ANONYMOUS_GTID, TAGGED_GTID, MARIADB_GTID = 33, 34, 42, 162

size_and_end = struct.Struct("<9xII").unpack_from

_FULL = 0xFFFFFF  # a packet of this size goes on in the next
_END, _ERROR = 0xFE, 0xFF
_CRC_BYTES = 4
# The CRC-32 of any bytes that end with their own.
_INTACT = 0x2144DF1C
_LENGTH_BYTES = {0xFC: 2, 0xFD: 3, 0xFE: 8}
_COMPRESSION, _ZSTD = 2, 0


class UnreadableLog(Exception):
    """The log is not as this reader knows it. The message completes "the binary log has"."""


# What reading bytes that are not what they claim to be can raise.
MALFORMED = (IndexError, ValueError, OverflowError, struct.error, zlib.error, zstandard.ZstdError)


class EventStream:
    """The reply to one request for a dump."""

    def __init__(self) -> None:
        self.ended = False
        self._data = bytearray()
        self._parts: list[bytes] = []
        self._wanted = 4
        self._checksums = False  # each file's first event says

    def feed(self, more: bytes) -> Iterator[bytes]:
        """The events that these bytes complete, without their CRCs. Raises the server's error."""
        self._data += more
        if len(self._data) < self._wanted:
            return
        data, at, parts, crc32 = bytes(self._data), 0, self._parts, zlib.crc32
        available = len(data)
        while at + 4 <= available:
            size = data[at] | data[at + 1] << 8 | data[at + 2] << 16
            start = at + 4
            if start + size > available:
                self._wanted = 4 + size
                break
            at = start + size
            if parts or size == _FULL:
                parts.append(data[start + (not parts) : at])
                if size == _FULL:
                    continue
                event = b"".join(parts)
                parts.clear()
            elif size and not data[start]:
                event = data[start + 1 : at]
            else:
                self._end(data[start:at])
                return
            if len(event) < BODY or size_and_end(event)[0] != len(event):
                raise UnreadableLog("an event of the wrong size")
            if event[TYPE] == FORMAT:
                self._checksums = bool(event[-_CRC_BYTES - 1])
            if not self._checksums:
                yield event
            elif crc32(event) == _INTACT and len(event) >= BODY + _CRC_BYTES:
                yield event[:-_CRC_BYTES]
            else:
                raise UnreadableLog("an event that fails its checksum")
        else:
            self._wanted = 4
        del self._data[:at]

    def _end(self, payload: bytes) -> None:
        if payload[:1] == bytes([_ERROR]):
            raise_mysql_exception(payload)
        if payload[:1] != bytes([_END]):
            raise UnreadableLog("a packet that is no event")
        self.ended = True


def packed_number(data: bytes, at: int) -> tuple[int, int]:
    """The protocol's integer of one to nine bytes, and where it ends."""
    first = data[at]
    if first not in _LENGTH_BYTES:
        return first, at + 1
    end = at + 1 + _LENGTH_BYTES[first]
    return int.from_bytes(data[at + 1 : end], "little"), end


def unzipped(data: bytes, at: int) -> bytes:
    """The rest of one of MariaDB's compressed events, which follows its own length."""
    start = at + 1 + (data[at] & 0b111)
    plain = zlib.decompress(data[start:])
    if len(plain) != int.from_bytes(data[at + 1 : start], "big"):
        raise ValueError
    return plain


def events_within(payload: bytes) -> Iterator[bytes]:
    """Those of a transaction that MySQL compressed, inflated one at a time."""
    at, compression = BODY, None
    while payload[at]:
        field, at = packed_number(payload, at)
        size, at = packed_number(payload, at)
        if field == _COMPRESSION:
            compression, _ = packed_number(payload, at)
        at += size
    if compression != _ZSTD:
        raise UnreadableLog("a transaction that is compressed in an unknown way")
    inside = memoryview(payload)[at + 1 :]
    read = zstandard.ZstdDecompressor().stream_reader(inside, read_across_frames=True).read
    while header := read(BODY):
        size, _ = size_and_end(header)
        event = header + read(max(size - BODY, 0))
        if len(event) != size:
            raise ValueError
        yield event
