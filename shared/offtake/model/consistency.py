"""How much of a result is from one moment of its source."""

from typing import Literal

from offtake.model.errors import ReadInterrupted

# `job`: all tables of a connection together. `table`: each by itself. `part`: each part by itself.
Consistency = Literal["job", "table", "part"]


class SnapshotLost(ReadInterrupted):
    """The snapshot that a connection's tables share cannot give this one, so all need a new one."""

    def __init__(self, message: str) -> None:
        super().__init__(
            message, fix="Try again, or let each table have its own moment: `consistency: table`."
        )


class LaneLost(SnapshotLost):
    """Only this session has ended. Others that joined its snapshot may hold it still."""
