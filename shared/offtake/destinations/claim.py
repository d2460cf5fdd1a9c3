"""The turn to publish under a prefix, in a store that has no locks.

A run writes a claim and then reads everyone else's, so of two that overlap at least one sees the
other and gives way. The holder renews its claim, and stops if it has failed to for CLAIM_FOR.
Others time that on their own clocks, by watching the claim stay unchanged.
"""

import random
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime, timedelta
from typing import Literal

import anyio
from pydantic import AwareDatetime

from offtake.destinations import layout
from offtake.engine.deadline import clean_up
from offtake.engine.tasks import task_group
from offtake.engine.watch import OnWait
from offtake.model.base import Model
from offtake.model.errors import OfftakeError, WriteFailed
from offtake.store.manifests import read_record
from offtake.store.port import Store, write_all

CLAIM = "claim.json"
CLAIM_FOR = timedelta(seconds=60)
CLEAN_UP_SECONDS = 30
# S3 refuses a machine whose clock is 15 minutes out, so no two that it serves differ by more.
_CLOCKS_APART = timedelta(minutes=30)


class _ClaimRecord(Model):
    format_version: Literal[1] = 1
    expires_at: AwareDatetime
    # What a run that kept no journal may have left half replaced.
    paths: tuple[str, ...] = ()


class PrefixClaim:
    def __init__(self, store: Store, run: str, where: str, on_wait: OnWait) -> None:
        self._store = store
        self._key = f"{run}/{CLAIM}"
        self._where = where
        self._on_wait = on_wait
        self._until: datetime | None = None
        self._first_seen: dict[tuple[str, datetime], float] = {}

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """The wait for it can be cancelled. The block cannot, as half of it is worse than none."""
        try:
            while True:
                await self.wait()
                await self._renew()
                others = await self.others()
                if not self._any_live(others):
                    break
                await self._release()
                await self._pause()
            with anyio.CancelScope(shield=True):
                async with task_group() as group:
                    group.start_soon(self._keep)
                    yield
                    group.cancel_scope.cancel()
                with suppress(OfftakeError):
                    for key in others:
                        await self._store.remove(key)
        finally:
            with clean_up(CLEAN_UP_SECONDS), suppress(OfftakeError):
                await self._release()

    async def wait(self) -> None:
        """Until no other run is publishing."""
        if not self._any_live(await self.others()):
            return
        self._on_wait(f"Waiting for another run, which is or was publishing to {self._where}.")
        give_up = anyio.current_time() + 2 * CLAIM_FOR.total_seconds()
        while self._any_live(await self.others()):
            if anyio.current_time() > give_up:
                raise layout.PlaceInUse(self._where)
            await self._pause()

    def check(self) -> None:
        if self._until is None or self._until <= datetime.now(UTC):
            raise WriteFailed(
                f"This run stalled while it was publishing to {self._where}.", fix="Run it again."
            )

    async def others(self) -> dict[str, _ClaimRecord]:
        found = {}
        for key in await self._store.keys(layout.STAGING):
            is_claim = key.endswith(CLAIM) and key != self._key
            if is_claim and (data := await read_record(self._store.read, key)) is not None:
                try:
                    found[key] = _ClaimRecord.model_validate_json(data)
                except ValueError:
                    raise layout.in_the_way(key, self._where) from None
        return found

    def _any_live(self, claims: dict[str, _ClaimRecord]) -> bool:
        now = anyio.current_time()
        unchanged_for = [
            now - self._first_seen.setdefault((key, claim.expires_at), now)
            for key, claim in claims.items()
            if claim.expires_at > datetime.now(UTC) - _CLOCKS_APART
        ]
        return any(seconds < CLAIM_FOR.total_seconds() for seconds in unchanged_for)

    async def _renew(self) -> None:
        claim = _ClaimRecord(expires_at=datetime.now(UTC) + CLAIM_FOR)
        self._until = self._until or claim.expires_at
        await write_all(self._store, self._key, claim.model_dump_json().encode())
        self.check()  # a renewal that came too late left a gap for another run
        self._until = claim.expires_at

    async def _keep(self) -> None:
        while True:
            await anyio.sleep(CLAIM_FOR.total_seconds() / 4)
            # Cut short, the write could land after the release, and keep the next run waiting.
            with anyio.CancelScope(shield=True):
                await self._renew()

    async def _release(self) -> None:
        if self._until:
            self._until = None
            await self._store.remove(self._key)

    async def _pause(self) -> None:
        """Of uneven length, so that two runs that gave way to each other do not meet again."""
        await anyio.sleep(CLAIM_FOR.total_seconds() * random.uniform(0.002, 0.02))
