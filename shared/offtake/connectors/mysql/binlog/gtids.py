"""MySQL's transaction ids, which say whether a transaction in the log has finished committing."""

import struct
from bisect import bisect_right
from collections import defaultdict

from offtake.connectors.mysql.binlog.events import BODY, GTID, TYPE

_origin_and_number = struct.Struct(f"<{BODY + 1}x16sQ").unpack_from


class GtidSet:
    """From its text, such as `UUID:1-5:9:tag:1-2,UUID:1-7`."""

    def __init__(self, text: str) -> None:
        # By UUID and tag: where each run of numbers begins, and the number after its last.
        self._edges: dict[bytes, list[int]] = defaultdict(list)
        for each in text.replace(",", " ").split():
            uuid, *parts = each.split(":")
            origin = server = bytes.fromhex(uuid.replace("-", ""))
            for part in parts:
                if part[0].isdigit():
                    first, _, last = part.partition("-")
                    self._edges[origin] += int(first), int(last or first) + 1
                else:
                    origin = server + part.encode()

    def has(self, event: bytes) -> bool:
        """Whether it has the transaction that a GTID event begins."""
        origin, number = _origin_and_number(event) if event[TYPE] == GTID else _tagged(event)
        return bisect_right(self._edges.get(origin, ()), number) % 2 == 1


def _tagged(event: bytes) -> tuple[bytes, int]:
    """After a version, a size and a count, each field follows its own number."""
    at = BODY

    def take() -> int:
        """An integer whose low bits, in unary, say how many bytes it has."""
        nonlocal at
        size = (~event[at] & event[at] + 1).bit_length()
        at += size
        return int.from_bytes(event[at - size : at], "little") >> min(size, 8)

    def field(number: int) -> None:
        if take() != number:
            raise ValueError

    for _ in range(3):
        take()
    field(0)
    take()  # flags
    field(1)
    server = bytes(take() for _ in range(16))
    field(2)
    number = take() >> 1  # the lowest bit is a sign
    field(3)
    size = take()
    return server + event[at : at + size], number
