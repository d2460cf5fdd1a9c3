"""The checks of a result in the store. An outage raises, and is never a finding."""

from collections.abc import AsyncIterator, Callable, Container
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from offtake.destinations.lake_layout import manifest_key
from offtake.destinations.lake_verification import manifest_numbers
from offtake.destinations.service import StoredResult
from offtake.destinations.verification import MISSING, stored_fault
from offtake.history.findings import FindingKind
from offtake.keys import Keyring
from offtake.model.errors import Corrupt, NotFound, UnknownKey
from offtake.model.lake import SyncManifest
from offtake.model.manifest import Blob, Manifest
from offtake.model.paths import MANIFEST, SIGNED
from offtake.model.status import ResultRef
from offtake.signatures import PublicKeys
from offtake.store.manifests import load_manifest, parse_manifest, read_record
from offtake.store.objects import Missing
from offtake.store.port import Store

Fault = tuple[FindingKind, str]


@dataclass(frozen=True)
class OpenedResult:
    store: Store
    manifest: Manifest
    blobs: list[Blob]  # of a job. A sync's depend on the syncs before it: see SyncTrail.
    result: StoredResult | None  # None for an auditor who cannot decrypt

    async def fault(self, blob: Blob) -> Fault | None:
        """Reads it once, for the digest of its stored bytes and, with the keys, of its rows."""
        if self.result is None:
            key = blob.key or blob.path
            found = await stored_fault(self.store.read, blob.model_copy(update={"path": key}))
            if found is None:
                return None
            return "missing" if found == MISSING else "altered", f"{key}: {found}"
        try:
            async for _ in self.result.read(blob, as_stored=True):
                pass
        except Corrupt as error:
            return "missing" if isinstance(error, Missing) else "altered", error.message
        return None


async def open_result(
    store: Store,
    keys: Keyring | PublicKeys,
    tenant: str,
    job_id: str,
    key: str,
    said: ResultRef | None = None,
    is_vouched: Callable[[str], bool] = lambda digest: False,
) -> OpenedResult | Fault:
    """Prove a manifest: by its HMAC, or else by the digest that a signed event gave for it."""
    landed = said if said and said.source else None
    try:
        kind: type[Manifest] = SyncManifest if landed else Manifest
        file = await load_manifest(store.read, key, kind, in_part=bool(landed))
        manifest, result = file.manifest, None
        if isinstance(keys, Keyring):
            version = file.prove(keys, tenant, landed.hmac if landed else None)
            result = StoredResult(store, keys, tenant, job_id, version, bool(manifest.encrypted))
        elif said and file.sha256 != said.manifest_sha256 and not is_vouched(file.sha256):
            raise Corrupt(f"{key} was altered: no signed event has its SHA-256.")
        if manifest.job_id != job_id:
            raise Corrupt(f"{key} is the manifest of another job.")
    except NotFound:
        return "missing", f"{key} is missing from the store."
    except UnknownKey as error:
        return "unknown_key", f"{key}: {error.message}"
    except Corrupt as error:
        return "altered", error.message
    if not (landed and isinstance(manifest, SyncManifest)):
        return OpenedResult(
            store, manifest, [*manifest.objects, *filter(None, [manifest.direct])], result
        )
    return OpenedResult(store, manifest.model_copy(update={"hmac": landed.hmac}), [], result)


async def proved_digest(
    store: Store, keys: Keyring, tenant: str, key: str, said: ResultRef
) -> str | None:
    """The SHA-256 of a manifest, if it is there and has the HMAC that was announced."""
    with suppress(NotFound, UnknownKey, Corrupt):
        file = await load_manifest(store.read, key, Manifest, in_part=True)
        file.prove(keys, tenant, said.hmac)
        return file.sha256
    return None


async def other_syncs(
    lake: Store, keys: PublicKeys, known: Container[str], since: datetime
) -> AsyncIterator[tuple[str, Manifest, bool]]:
    """Each manifest since then whose key is not `known`, and whether `keys` signed rows with it."""
    for root, numbers in sorted(manifest_numbers(await lake.keys("")).items()):
        for key in (manifest_key(root, number) for number in sorted(numbers, reverse=True)):
            if key in known or (data := await read_record(lake.read, key)) is None:
                continue
            try:
                manifest = parse_manifest(data, key, SyncManifest, in_part=True).manifest
            except Corrupt:
                continue  # it names no job, and is for `verify` to find
            # One that `keys sign` signed afterwards may be anyone's sync.
            signature = await read_record(lake.read, key + SIGNED) if manifest.signed else None
            is_signed = signature is not None and keys.verifies(data, signature)
            if manifest.completed_at >= since:
                # Setting or resetting a cursor is no job, and signs a manifest with no files.
                yield key, manifest, is_signed and bool(manifest.staged)
            elif is_signed:  # so its time is true, and the rest are older
                break


async def stored_jobs(store: Store) -> set[tuple[str, str]]:
    """The tenant and id of every job that has a manifest."""
    parts = (key.split("/") for key in await store.keys("") if key.endswith(MANIFEST))
    return {(each[0], each[2]) for each in parts if len(each) == 4 and each[1] == "jobs"}
