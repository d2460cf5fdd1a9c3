"""Expiring a mirror's snapshots, and removing the files that only they named.

No folder is listed. Each manifest says which files its snapshot retired, and no later snapshot
names one again. So a file goes only on a committed sync's word, never while it is written.
"""

from datetime import UTC, datetime

from offtake.destinations.bronze import Landing, SyncTarget
from offtake.model.lake import SyncManifest
from offtake.model.mirror import MirrorTable

# What is left over waits for the next sync.
_MOST_SYNCS = 200


class Cleanup:
    def __init__(self, landing: Landing, target: SyncTarget) -> None:
        self._landing = landing
        self._target = target
        self._now = datetime.now(UTC)
        self._manifests: dict[int, SyncManifest | None] = {}

    async def of(self, output: str, table: MirrorTable, pinned: int | None) -> MirrorTable:
        """The table, with what this sync may remove. `pinned` is a snapshot that must stay."""
        number, removed = self._target.number, list[str]()
        cleaned, kept_from = table.cleaned, table.kept_from
        last = min(table.last_retired, number - 1, cleaned + _MOST_SYNCS)
        for earlier in range(cleaned + 1, last + 1):
            # Readers moved on when it was published, which after a crash the next sync did.
            following = await self._manifest(earlier + 1) if earlier + 1 < number else None
            age = self._now - (following.completed_at if following else self._now)
            if age.total_seconds() < self._target.land.keep_seconds and (
                following or earlier + 1 == number
            ):
                break
            manifest = await self._manifest(earlier)
            then = manifest and manifest.folder(output).mirror
            if then and then.number == earlier and then.retired:
                if pinned is not None and pinned < then.snapshot.sequence:
                    break
                removed += then.retired
                # A table that began afresh since numbers its snapshots anew.
                if then.head.uuid == table.head.uuid:
                    kept_from = then.snapshot.sequence
            cleaned = earlier
        update: dict[str, object] = {"cleaned": cleaned}
        if removed and table.number != number:
            update |= {"number": number, "replaces": table.head, "continues": True}
            update |= {"staged": (), "retired": ()}
        if removed:
            update |= {"removed": tuple(removed), "kept_from": kept_from}
        return table.model_copy(update=update)

    async def _manifest(self, number: int) -> SyncManifest | None:
        if number not in self._manifests:
            self._manifests[number] = await self._landing.chain.stored(number)
        return self._manifests[number]
