"""Where a mirror stands in the source's REST catalog."""

from offtake.destinations.bronze import Landing
from offtake.destinations.iceberg.catalog import ForeignSnapshot, shape_of
from offtake.model.mirror import CatalogEntry, CatalogStanding, MirrorTable


async def standing_of(
    landing: Landing, folder: str, base: MirrorTable | None
) -> CatalogStanding | None:
    catalog = landing.rest_catalog
    if catalog is None:
        return None
    table = await catalog.find(folder)
    entry = CatalogEntry(address=catalog.address, replaces=table.digest if table else None)
    if table is None:
        await catalog.check_room(folder)
        return CatalogStanding(entry=entry)
    # A snapshot says which sync made it, but that could be another lake's.
    head, made = table.found.head, base if table.number else None
    # The manifest that made the current one may have expired, and every later one repeats it.
    if table.number and not (base and base.snapshot.id == head.snapshot_id):
        manifest = await landing.chain.get(table.number)
        made = manifest.folder(folder.rpartition("/")[2]).mirror if manifest else None
    is_ours = bool(
        made
        and made.snapshot.id == head.snapshot_id
        and shape_of(made.columns.fields()) == table.shape
    )
    return CatalogStanding(
        entry=entry,
        is_foreign=not is_ours,
        is_level=bool(is_ours and base and base.snapshot.id == head.snapshot_id),
        sequence=table.found.sequence,
        column_id=table.found.column_id,
        pinned=table.found.pinned,
    )


async def check_unchanged(landing: Landing, folder: str, standing: CatalogStanding | None) -> None:
    """Just before the commit, while a refusal still lands nothing."""
    if standing and (catalog := landing.catalog_of(standing.entry)):
        table = await catalog.find(folder)
        if table and table.digest != standing.entry.replaces:
            raise ForeignSnapshot(folder)
