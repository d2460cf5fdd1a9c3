"""One attempt's messages, on their way from the sink's loop to their writer."""

from collections import deque

from offtake.engine.bell import Bell
from offtake.pipeline.messages import StreamMessage


class Inbox:
    """It has no limit of its own: the loop decides when to wait for the writer."""

    def __init__(self) -> None:
        self.size_bytes = 0
        self._messages: deque[tuple[StreamMessage, bytes]] = deque()
        self._closed = False
        self._changed = Bell()

    def __len__(self) -> int:
        return len(self._messages)

    def put(self, header: StreamMessage, sealed: bytes) -> None:
        # A writer that has stopped wants no more of its attempt.
        if not self._closed:
            self._messages.append((header, sealed))
            self.size_bytes += len(sealed)
            self._changed.ring()

    async def receive(self) -> tuple[StreamMessage, bytes]:
        while not self._messages:
            await self._changed.wait()
        header, sealed = self._messages.popleft()
        self.size_bytes -= len(sealed)
        self._changed.ring()
        return header, sealed

    async def taken(self) -> None:
        await self._changed.wait()

    def close(self) -> None:
        self._messages.clear()
        self._closed, self.size_bytes = True, 0
        self._changed.ring()
