"""Removing the old manifests of a source that lands only mirrors.

    <schema>/_syncs/<source>/expired/<number>      the manifests below this number may be gone

Removing a manifest frees its number, and no store can stop a paused sync from then creating it
again. So the mark is written first, and nothing under it counts: whoever has read or created a
manifest looks at the mark afterwards. If the mark has not passed the number, that manifest is the
only one that ever had it.

The marks have a small folder of their own, where a higher one is written before a lower one goes.
A listing of it therefore never misses the highest, as one of the manifests could.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress

from offtake.destinations.lake_layout import listed_numbers, manifest_key
from offtake.model.errors import Corrupt
from offtake.model.lake import SyncManifest
from offtake.model.paths import SIGNED
from offtake.store.port import Store, write_all

# What is left over waits for the next sync.
_MOST_SYNCS = 200


class Expiry:
    def __init__(self, store: Store, root: str) -> None:
        self._store = store
        self._root = root

    async def oldest(self) -> int:
        """The lowest number that counts. It never goes down."""
        return max(await self._marks(), default=1)

    async def covers(self, number: int) -> bool:
        return number < await self.oldest()

    async def remove_below(self, oldest: int) -> None:
        """On the word of a published manifest. Safe to repeat, and to run twice at once or late."""
        marks = await self._marks()
        if oldest < max(marks, default=1) or marks == [oldest] or oldest == 1:
            return
        # A lower mark stays until the end, and so tells the next sync of a removal that stopped.
        for mark in sorted({min(marks, default=1), oldest}.difference(marks)):
            await write_all(self._store, self._mark(mark), b"")
        if len(marks) == 1:  # as nearly always, and it spares listing a week of manifests
            numbers = [*range(marks[0], oldest)]
        else:
            numbers = await listed_numbers(self._store, self._root)
        for number in (each for each in numbers if each < oldest):
            # The signature first, or a removal that stopped would leave one that no listing finds.
            await self._store.remove(manifest_key(self._root, number) + SIGNED)
            await self._store.remove(manifest_key(self._root, number))
        for mark in (each for each in marks or [1] if each < oldest):
            await self._store.remove(self._mark(mark))

    async def _marks(self) -> list[int]:
        names = (key.rpartition("/")[2] for key in await self._store.keys(f"{self._root}/expired"))
        return [int(name) for name in names if name.isdecimal()]

    def _mark(self, number: int) -> str:
        return f"{self._root}/expired/{number:012}"


async def oldest_after(
    before: SyncManifest,
    manifest: SyncManifest,
    keep_seconds: int,
    read: Callable[[int], Awaitable[SyncManifest | None]],
) -> int:
    """The oldest manifest that must stay once `manifest` follows `before`.

    One goes when a later one, which stays, is older than `land.keep`. So a time that was forged to
    have manifests removed early is still there for `verify` to find.
    """
    # Clean-up has yet to read those after `cleaned`, and that one has the digests of their files.
    needed = (each.cleaned for each in before.every_mirror.values() if each.has_retired_files)
    oldest = before.first_kept
    for number in range(oldest + 1, min(before.number, oldest + _MOST_SYNCS, *needed) + 1):
        with suppress(Corrupt):
            if later := await read(number):
                if (manifest.completed_at - later.completed_at).total_seconds() < keep_seconds:
                    break
                oldest = number
    return oldest
