"""All that a method may reach: the source, and what has landed from it."""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

from offtake.destinations.bronze import Landing, SyncTarget
from offtake.engine.batch import Batch, Take
from offtake.engine.core import Core
from offtake.engine.read import BorrowSlots
from offtake.model.connection import Connection
from offtake.model.errors import InvalidInput
from offtake.model.lake import TableState
from offtake.model.limits import Limits
from offtake.model.manifest import Reading
from offtake.model.plan import Step
from offtake.model.traits import Traits
from offtake.sync.history import landed_blocks
from offtake.sync.records import Input

if TYPE_CHECKING:
    from offtake.connectors.files.connector import FileSetConnector
    from offtake.connectors.files.listing import Listing


async def _ignore(batch: Batch) -> None:
    pass


@dataclass
class InputReader:
    core: Core
    landing: Landing
    target: SyncTarget
    borrow: BorrowSlots
    limits: Limits
    skipped: int = 0  # by all its reads
    log_held_bytes: int | None = None  # as change capture finds it
    # Takes the keys that are gone, as batches of only the key's fields, as the source gives them.
    # Those of a model's input go nowhere: they name no row of its output, and it may hide them.
    remove: Take = _ignore

    async def read(self, step: Step, take: Take) -> Reading:
        reading = await self.core.batches(self.target.tenant, step, take, self.borrow, self.limits)
        self.skipped += reading.skipped or 0
        return reading

    async def connection(self, step: Step) -> Connection:
        return await self.core.connections.get(self.target.tenant, step.config_name)

    async def traits(self, step: Step) -> Traits:
        return (await self.connection(step)).sync_traits(step.relation)

    def landed(self, state: TableState) -> AsyncGenerator[bytes]:
        """The lines that the state accounts for. Raises Corrupt if any are gone or altered."""
        return landed_blocks(self.landing, state.output, range(state.since, self.target.number))

    def file_connector(self, connection: Connection) -> "FileSetConnector[Any]":
        connector = self.core.connectors.open(self.target.tenant, connection)
        return cast("FileSetConnector[Any]", connector)

    async def listing(self, step: Step) -> "Listing":
        """Refuses the source's own lake, from which each sync would land the last one's rows."""
        listing = await self.file_connector(await self.connection(step)).objects(step.relation)
        if own := await self.landing.first_own([file.key for file in listing.files]):
            raise InvalidInput(
                f"The files of {step.label} include {own!r}, which this source landed.",
                fix="Land outside the source's folder, or narrow its `match`.",
            )
        return listing

    async def refuse_own_lake(self, table: Input) -> None:
        if table.of_files:
            await self.listing(table.step)
