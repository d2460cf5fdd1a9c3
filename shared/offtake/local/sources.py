"""Declared sources as their user syncs them: with the secrets and keys of the environment."""

import os
import warnings
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from offtake.destinations.bronze import Lake
from offtake.destinations.location import check_out
from offtake.destinations.proof import Pem, Sign, users_signer
from offtake.engine.watch import Watch
from offtake.keys import Keyring
from offtake.library import Engine
from offtake.local.job import engine_with, local_limits
from offtake.model.errors import InvalidInput, OfftakeError
from offtake.model.ids import DEFAULT_TENANT
from offtake.model.lake import SyncManifest
from offtake.sources.files import Declared, LoadedSources, load_sources
from offtake.sources.secrets import SecretFinder
from offtake.store.disk import local_path
from offtake.store.location import open_store
from offtake.sync.job import SyncRequest
from offtake.sync.local import Synced, sync_one


def loaded_from(path: str, *, secrets: bool, empty_ok: bool = False) -> LoadedSources:
    if not path:
        raise InvalidInput("The path is empty.", fix="Is a shell variable unset?")
    return load_sources(local_path(path), os.environ, secrets=secrets, empty_ok=empty_ok)


async def engine_for(declared: Declared) -> Engine:
    connection = declared.connect(SecretFinder.from_environment(), os.environ)
    return await engine_with([connection.with_address()], local_limits())


@asynccontextmanager
async def open_lake(out: str, sign: Pem | Sign | None = None) -> AsyncIterator[Lake]:
    check_out(out)
    text = os.environ.get("OFFTAKE_KEYS")
    keys = Keyring.parse(text) if text else None
    async with open_store(out) as store:
        yield Lake(store, keys, users_signer(sign), SecretFinder.from_environment())


async def sync_each(
    sources: Iterable[Declared],
    out: str,
    options: Mapping[str, Any],
    sign: Pem | Sign | None,
    watch: Watch,
    on_synced: Callable[[Synced], None] = lambda synced: None,
) -> tuple[list[SyncManifest], dict[str, OfftakeError]]:
    """The manifests, and the errors by source: one that fails does not stop the others.

    `options` are the keys of a `SyncRequest`, other than its source.
    """
    manifests, errors = [], {}
    async with open_lake(out, sign) as lake:
        for declared in sources:
            request = SyncRequest(source=declared.source, **options)
            try:
                engine = await engine_for(declared)
                synced = await sync_one(engine, lake, DEFAULT_TENANT, request, watch)
            except OfftakeError as error:
                errors[declared.source.name] = error
            else:
                manifests.append(synced.manifest)
                on_synced(synced)
    return manifests, errors


async def sync_path(
    path: str, out: str, options: Mapping[str, Any], sign: Pem | Sign | None, watch: Watch
) -> list[SyncManifest]:
    """For `offtake.run_sync`. The first error is raised when every source has run."""
    loaded = loaded_from(path, secrets=True)
    sources = loaded.valid()
    if options["tables"] and len(sources) > 1:
        raise InvalidInput("`tables` are of one source.", fix="Give that source's own file.")
    for finding in loaded.findings:
        warnings.warn(str(finding), stacklevel=1)
    manifests, errors = await sync_each(sources, out, options, sign, watch)
    if errors:
        (name, first), *others = errors.items()
        first.add_note(f"In the source {name}.")
        for name, error in others:
            first.add_note(f"{name} failed too: {error}")
        raise first
    return manifests
