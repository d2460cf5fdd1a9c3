"""Declared sources as their user syncs them: with the secrets and keys of the environment."""

import os
import warnings
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pkgutil import resolve_name

from offtake.destinations.bronze import Lake
from offtake.destinations.location import check_out
from offtake.destinations.proof import Pem, Sign, users_signer
from offtake.engine.watch import Watch
from offtake.library import Engine
from offtake.local.job import engine_with, local_limits
from offtake.model.errors import InvalidInput
from offtake.model.lake import SyncManifest
from offtake.sources.loading import Declared, Loaded, load_sources
from offtake.sources.secrets import SecretFinder
from offtake.store.disk import local_path
from offtake.store.opening import open_store
from offtake.sync.local import Synced, sync_each


def loaded_from(path: str, *, secrets: bool, empty_ok: bool = False) -> Loaded:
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
    keys = resolve_name("offtake.keys:Keyring").parse(text) if text else None
    async with open_store(out) as store:
        yield Lake(store, keys, users_signer(sign), SecretFinder.from_environment())


async def sync_all(
    path: str,
    out: str,
    *,
    full: bool,
    accept_drift: bool,
    compare: bool,
    tables: Sequence[str],
    sign: Pem | Sign | None,
    watch: Watch,
) -> list[SyncManifest]:
    """One that fails does not stop the others. The first error is raised when all have run."""
    loaded = loaded_from(path, secrets=True)
    sources = loaded.valid()
    if tables and len(sources) > 1:
        raise InvalidInput("`tables` are of one source.", fix="Give that source's own file.")
    for finding in loaded.findings:
        warnings.warn(str(finding), stacklevel=1)
    manifests, errors = [], {}
    async with open_lake(out, sign) as lake:
        async for name, outcome in sync_each(
            sources,
            engine_for,
            lake,
            full=full,
            accept_drift=accept_drift,
            compare=compare,
            tables=tables,
            watch=watch,
        ):
            if isinstance(outcome, Synced):
                manifests.append(outcome.manifest)
            else:
                errors[name] = outcome
    if errors:
        (name, first), *others = errors.items()
        first.add_note(f"In the source {name}.")
        for name, error in others:
            first.add_note(f"{name} failed too: {error}")
        raise first
    return manifests
