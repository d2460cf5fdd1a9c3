"""A mirror's files, as one sync reads and stages them."""

from functools import partial

from offtake.destinations.bronze import Landing
from offtake.destinations.iceberg.files import TableFiles
from offtake.sync.records import Work


def files_of(landing: Landing, work: Work) -> TableFiles:
    target = work.target
    return TableFiles(
        landing.store,
        f"{target.land.folder}/{work.output}",
        partial(landing.stage, target),
        target.sync_id,
        target.land.encoding.compression,
    )
