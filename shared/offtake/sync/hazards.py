"""Changes that could leak or lose rows. Whatever a source's `drift`, each must be accepted."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from offtake.destinations.bronze import Landing
from offtake.model.drift import WHOLE_TABLE, Drift
from offtake.model.errors import Problem
from offtake.model.lake import SyncManifest, TableState
from offtake.sync.drift import Drifted


class Hazard(NamedTuple):
    drift: Drift
    advice: str


class Unaccepted(Drifted):
    def __init__(self, source: str, hazards: Sequence[Hazard], drift: Sequence[Drift]) -> None:
        super().__init__(source, [*(each.drift for each in hazards), *drift])
        self.message = f"{source} changed since its last sync, in a way that must be accepted."
        self.fix = "If this is what you meant, sync once with --accept-drift."
        self.problems[: len(hazards)] = [Problem((), each.advice) for each in hazards]


def exposed(table: str) -> Hazard:
    """A model is only a file in a folder, so a rename or a bad merge removes it with no error."""
    return Hazard(
        Drift(table=table, field=WHOLE_TABLE, before="a model's output", after="the raw rows"),
        f"{table} last landed through a model, and no model reads it now, so its raw rows would"
        " land. Models go in ingest/, beside the source's file.",
    )


def exposed_by_query(query: str, table: str) -> Hazard:
    """Only the source knows which tables a query reads, through whatever views."""
    return Hazard(
        Drift(table=query, field=WHOLE_TABLE, before="a model's output", after="a query's rows"),
        f"{table} last landed through a model, and no model reads it now. The query {query} is new"
        " or changed, and may land its raw rows. Models go in ingest/, beside the source's file.",
    )


def on_other_server(table: str) -> Hazard:
    return Hazard(
        Drift(table=table, field=WHOLE_TABLE, before="one server's rows", after="another's"),
        f"{table} is on another server, and the sync would go on from the cursor without reading"
        " older rows. Unless the server is a copy of the last one, sync with --full.",
    )


def in_other_folder(table: str, output: str, filler: str) -> Hazard:
    """Nobody named this table, so nobody chose its folder."""
    return Hazard(
        Drift(table=output, field=WHOLE_TABLE, before=f"{filler}'s rows", after=f"{table}'s"),
        f"{table} would land in {output}, beside the rows of {filler}. To keep them apart, give it"
        " `as` in read.tables.",
    )


async def modelled_tables(landing: Landing, last: SyncManifest | None) -> set[str]:
    """Those that last landed through a model. A manifest of 0.1.0 has no list of them."""
    if last and last.modelled is None and not last.tables:
        last = await landing.chain.get(last.number - 1)  # the one before a reset
    if last is None:
        return set()
    if last.modelled is not None:
        return set(last.modelled)
    # The states of tables and models that have gone are carried too, so one table may have both.
    raw = {
        state.table
        for state in last.tables
        if not state.model
        and (state.since == last.number or (state.file and state.file.sync_id == last.sync_id))
    }
    return {state.table for state in last.tables if state.model} - raw


def listed(modelled: set[str], states: Iterable[TableState]) -> tuple[str, ...] | None:
    """As a manifest with these states keeps them."""
    return tuple(sorted(modelled)) if modelled or any(state.model for state in states) else None
