"""`offtake.verify` and `offtake.verify_lake`: the checks, from a place as a user writes it."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

from offtake.destinations.folder import FolderSink
from offtake.destinations.location import Location
from offtake.destinations.prefix import PrefixSink
from offtake.destinations.proof import Pem, public_keys
from offtake.destinations.verification import refuse_strays, verify_files, verify_folder
from offtake.engine.watch import OnWait
from offtake.model.errors import NotFound
from offtake.model.manifest import Manifest
from offtake.store.disk import local_path
from offtake.store.location import is_url, open_store

# Checking a result loads nothing of lakes.
if TYPE_CHECKING:
    from offtake.destinations.lake_verification import VerifiedLake


async def verify(
    folder: Location, on_wait: OnWait = lambda text: None, *, key: Pem | Sequence[Pem] | None = None
) -> Manifest:
    """The result's manifest, if every digest, size and row count in it is true.

    With a public `key`, it must also be signed by that. Raises Corrupt if it is not all so, and
    NotFound if there is no such folder. It writes only to mend what a run left when it stopped
    while publishing.
    """
    where, keys = os.fspath(folder), public_keys(key)
    async with open_store(where) as store:
        if is_url(where):
            await PrefixSink(store, where, on_wait).recover()
            manifest = await verify_files(store.read, where, keys)
        else:
            await FolderSink(where).recover()
            manifest = await verify_folder(local_path(where), keys)
        if keys:
            await refuse_strays(store, manifest, where)
    return manifest


async def verify_lake(lake: Location, *, key: Pem | Sequence[Pem] | None = None) -> "VerifiedLake":
    """As `verify`, for every sync of every source. Raises NotFound if there is none."""
    from offtake.destinations.lake_verification import verify_sources

    where, keys = os.fspath(lake), public_keys(key)
    async with open_store(where) as store:
        verified = await verify_sources(store, where, keys)
    if not verified.sources:
        raise NotFound(f"There is no lake in {where}.", fix="Give the --out of its syncs.")
    return verified
