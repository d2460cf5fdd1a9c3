"""A place in the log, and the snapshot that was read there.

A commit is in the log before any snapshot can see it, for as long as a synchronous standby is away.
So the LSN stops at the first commit that the snapshot cannot see, and the snapshot says which of
the later ones have landed:

    log         A ---- B ---- C ---- end
    snapshot    sees A and C
    position           ^ the next sync meets B and C again, and takes only B
"""

from dataclasses import dataclass
from typing import Self

from offtake.model.errors import Corrupt

_EPOCH = 2**32


@dataclass(frozen=True)
class Visibility:
    """A snapshot, by 64-bit transaction ids."""

    xmin: int
    xmax: int
    running: frozenset[int]

    @classmethod
    def parse(cls, text: str) -> Self:
        xmin, xmax, running = text.split(":")
        return cls(int(xmin), int(xmax), frozenset(map(int, filter(None, running.split(",")))))

    def __str__(self) -> str:
        return f"{self.xmin}:{self.xmax}:{','.join(map(str, sorted(self.running)))}"

    def widened(self, xid: int) -> int:
        """The log has only the low 32 bits. The server keeps every live id within 2^31 of now."""
        return self.xmax + (xid - self.xmax + _EPOCH // 2) % _EPOCH - _EPOCH // 2

    def sees(self, committed: int) -> bool:
        return committed < self.xmax and committed not in self.running


@dataclass(frozen=True)
class LogPosition:
    lsn: int
    server: str  # its system identifier and timeline
    started: str  # when it was last started
    snapshot: Visibility

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """None for that of another kind of database."""
        if not text.startswith("postgres "):
            return None
        try:
            _, lsn, server, started, snapshot = text.split(" ")
            return cls(parse_lsn(lsn), server, started, Visibility.parse(snapshot))
        except ValueError:
            raise Corrupt(
                "A table's position in the log was altered.", fix="Sync with --full."
            ) from None

    def __str__(self) -> str:
        return f"postgres {lsn_text(self.lsn)} {self.server} {self.started} {self.snapshot}"


def lsn_text(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def parse_lsn(text: str) -> int:
    high, low = text.split("/")
    return int(high, 16) << 32 | int(low, 16)
