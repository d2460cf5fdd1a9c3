"""What change capture keeps beside a source's manifests.

    <schema>/_syncs/<source>/log/consumer      the name by which the source knows this lake
    <schema>/_syncs/<source>/log/idle.json     how far the log was seen to hold no change

The name is written before a slot is made, so that a killed sync leaves none unaccounted for.
"""

import re
import secrets
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError

from offtake.model.base import Model
from offtake.model.capture import LogMark
from offtake.model.errors import Conflict, Corrupt, NotFound
from offtake.model.lake import TableState
from offtake.store.port import Store, read_all, write_all


class IdleSpans(Model):
    """By output: its mark in a manifest, and a later one with no change between the two."""

    spans: dict[str, tuple[LogMark, LogMark]]


class LogFiles:
    def __init__(self, store: Store, root: str, source: str) -> None:
        self._store = store
        self._source = source
        self._name_key = f"{root}/log/consumer"
        self._idle_key = f"{root}/log/idle.json"

    async def consumer(self) -> str | None:
        try:
            name = (await read_all(self._store, self._name_key)).decode(errors="replace").strip()
        except NotFound:
            return None
        # Any other could be the slot of another program, which a reset would then drop.
        if not re.fullmatch(r"offtake_[a-z0-9_]{1,38}_[0-9a-f]{16}", name):
            raise Corrupt(f"{self._name_key} was altered.", fix="Restore it, or delete it.")
        return name

    async def enrol(self) -> str:
        """The consumer, named now if there is none."""
        stem = re.sub("[^a-z0-9]", "_", self._source.lower())[:38]
        while not (name := await self.consumer()):
            with suppress(Conflict):
                fresh = f"offtake_{stem}_{secrets.token_hex(8)}\n"
                await write_all(self._store, self._name_key, fresh.encode(), exclusive=True)
        return name

    async def forget(self) -> None:
        await self._store.remove(self._idle_key)
        await self._store.remove(self._name_key)

    async def moved_on(self, states: Iterable[TableState]) -> list[TableState]:
        """A manifest's states, each as far on as it is known to hold."""
        states = list(states)
        spans = await self._spans() if any(state.log for state in states) else {}
        return [
            replace(state, log=span[1])
            if (span := spans.get(state.output)) and span[0] == state.log
            else state
            for state in states
        ]

    async def note_idle(self, states: Iterable[TableState], marks: Mapping[str, LogMark]) -> None:
        """Nothing changed from a manifest's states up to these marks, which are by output."""
        spans = await self._spans()
        spans |= {s.output: (s.log, marks[s.output]) for s in states if s.log and s.output in marks}
        text = IdleSpans(spans=spans).model_dump_json()
        await write_all(self._store, self._idle_key, text.encode())

    async def _spans(self) -> dict[str, tuple[LogMark, LogMark]]:
        """Without them the older marks are used, which at worst has tables read again."""
        try:
            return IdleSpans.model_validate_json(await read_all(self._store, self._idle_key)).spans
        except (NotFound, ValidationError):
            return {}
