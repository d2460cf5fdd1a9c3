"""What the embedded bus needs of the place where messages lie."""

import random
import time
import zlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence

from offtake.bus.port import Message, Outgoing, Topic
from offtake.bus.topics import topics
from offtake.engine.bell import Bell


class Log(ABC):
    """Reads never wait, so a receiver holds nothing that a cancel or a rebalance could lose."""

    def __init__(self) -> None:
        self.ends: Counter[tuple[Topic, int]] = Counter()
        self.committed: Counter[tuple[Topic, str, int]] = Counter()
        self._changed = Bell()

    @abstractmethod
    async def append(self, messages: Sequence[Outgoing]) -> None: ...

    @abstractmethod
    def take(self, topic: Topic, partition: int, offset: int) -> Message | None:
        """The first message at or after `offset` that is still kept."""

    @abstractmethod
    def scan(self, topic: Topic, since_ms: int) -> Iterator[Message]: ...

    def commit(self, topic: Topic, group: str, partition: int, offset: int) -> None:
        self.committed[topic, group, partition] = offset

    async def changed(self) -> None:
        await self._changed.wait()

    def wake(self) -> None:
        self._changed.ring()


def partition_of(message: Outgoing) -> int:
    count = topics()[message.topic].partitions
    return random.randrange(count) if message.key is None else zlib.crc32(message.key) % count


def now_ms() -> int:
    return time.time_ns() // 1_000_000
