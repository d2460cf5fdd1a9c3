"""A table's folder is read as one, so all its files have one format, and their types only widen."""

from collections.abc import Sequence
from dataclasses import replace

from offtake.destinations.bronze import Landing, SyncTarget
from offtake.model.errors import InvalidInput
from offtake.model.lake import MIRROR, ROWS, TableFolder
from offtake.model.schema import NamedType

_WAYS_OUT = (
    "Give the source another land.schema, or move that folder out of the lake. Either way the next"
    " sync lands every row."
)


async def folder_for(
    landing: Landing, target: SyncTarget, output: str, before: TableFolder, *, afresh: bool
) -> TableFolder:
    """The folder as this sync must fill it. `afresh` says that it will land every row."""
    ending = MIRROR if target.land.is_mirror else target.land.encoding.ending
    if ending == before.ending and not afresh:
        return before
    endings = await landing.endings(output)
    if (others := endings - {ending}) and MIRROR in (ending, *others):
        has, adds = ("files of rows", "a mirror") if ending == MIRROR else ("a mirror", "files")
        raise InvalidInput(
            f"{target.land.folder}/{output} has {has}, and {target.source} would add {adds}.",
            fix=f"{_WAYS_OUT} Or put land.format back.",
        )
    if others:
        raise InvalidInput(
            f"{target.land.folder}/{output} has files named {ROWS}{min(others)}, and"
            f" {target.source} would add {ROWS}{ending}. A reader of either would miss rows.",
            fix=f"{_WAYS_OUT} Or put land.format and land.compression back.",
        )
    if ending == before.ending and (endings or before == TableFolder() or before.mirror):
        return before
    return TableFolder(ending=ending, since=target.number)


def with_types(folder: TableFolder, types: Sequence[NamedType]) -> TableFolder:
    """After a file of these types, which are as wide as the folder's, has landed."""
    merged = {each.name: each for each in (*folder.types, *types)}
    return replace(folder, types=tuple(merged.values()))
