"""A job's result as the services keep it: signed, and encrypted unless they are told not to.

An extraction's lies in their own store. A sync's is its files in the lake.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Self

from offtake.destinations.copy import copy_result
from offtake.engine.ports import Sink
from offtake.keys import Keyring
from offtake.model.errors import Corrupt, Refused
from offtake.model.manifest import Blob, Manifest
from offtake.model.paths import MANIFEST
from offtake.model.status import ResultRef
from offtake.store.manifests import load_manifest, sign_manifest
from offtake.store.objects import ObjectWriter, read_object, write_object
from offtake.store.port import Store
from offtake.store.seal import Seal
from offtake.store.spans import read_span

# From a tenant to the store in which its syncs land.
Lakes = Callable[[str], Store]


def no_lake(tenant: str) -> Store:
    raise Refused(
        "With Kafka, syncs need a landing place that every process is given.",
        fix="Set OFFTAKE_LAND to s3://bucket/prefix, or to a shared folder's full path.",
    )


def job_prefix(tenant: str, job_id: str) -> str:
    return f"{tenant}/jobs/{job_id}"


@dataclass(frozen=True)
class StoredResult:
    store: Store
    keys: Keyring
    tenant: str
    job_id: str
    key_version: int
    encrypted: bool

    @classmethod
    async def open(
        cls, store: Store, keys: Keyring, tenant: str, job_id: str
    ) -> tuple[Self, Manifest]:
        """Load a job's manifest, and prove that it is this job's and unchanged."""
        file = await load_manifest(store.read, f"{job_prefix(tenant, job_id)}/{MANIFEST}", Manifest)
        version, manifest = file.prove(keys, tenant), file.manifest
        if manifest.job_id != job_id:
            raise Corrupt(f"{file.name} is the manifest of another job.")
        return cls(store, keys, tenant, job_id, version, bool(manifest.encrypted)), manifest

    @property
    def manifest_key(self) -> str:
        return f"{job_prefix(self.tenant, self.job_id)}/{MANIFEST}"

    def sign(self, manifest: Manifest) -> Manifest:
        return sign_manifest(manifest, self.keys, self.key_version, encrypted=self.encrypted)

    def signature(self, manifest: Manifest) -> bytes:
        """Of the manifest as a download has it. Ed25519 gives the same one each time."""
        return self.keys.signing_key(self.key_version, self.tenant)(manifest.render())

    @asynccontextmanager
    async def create(self, key: str, path: str) -> AsyncIterator[ObjectWriter]:
        await self.store.check_exclusive()  # the manifest would be refused too, but after every row
        async with write_object(self.store, key, self._seal(path)) as out:
            yield out

    def read(self, blob: Blob, *, as_stored: bool = False) -> AsyncGenerator[bytes]:
        return read_object(self.store, blob, self._seal(blob.path), as_stored=as_stored)

    def read_span(self, blob: Blob, span: range) -> AsyncGenerator[bytes]:
        return read_span(self.store, blob, self._seal(blob.path), span)

    async def copy_to(self, sink: Sink, manifest: Manifest) -> None:
        """Give the sink the plain result, as `offtake run` would have."""
        await copy_result(manifest, self.read, sink, self.signature(manifest))

    def _seal(self, path: str) -> Seal | None:
        if not self.encrypted:
            return None
        return Seal(self.keys, self.key_version, self.tenant, self.job_id, path)


async def sign_landed(lake: Store, keys: Keyring, tenant: str, key: str) -> tuple[str, str]:
    """Its HMAC and its SHA-256. A plain sync's manifest has no HMAC, so its job keeps one."""
    file = await load_manifest(lake.read, key, Manifest, in_part=True)
    return file.manifest.hmac or file.hmac(keys, keys.current, tenant), file.sha256


async def open_landed(
    lake: Store, keys: Keyring, tenant: str, announced: ResultRef
) -> tuple[StoredResult, Manifest]:
    """Load the manifest that a sync's job announced, and prove that it is unchanged."""
    file = await load_manifest(lake.read, announced.path, Manifest, in_part=True)
    version, manifest = file.prove(keys, tenant, announced.hmac), file.manifest
    # Each `key` is where the object was staged, and it has since moved to its `path`.
    objects = tuple(entry.model_copy(update={"key": entry.path}) for entry in manifest.objects)
    result = StoredResult(lake, keys, tenant, manifest.job_id, version, bool(manifest.encrypted))
    # The HMAC also covers the cursors, which are left out here.
    return result, manifest.model_copy(update={"objects": objects, "hmac": None})
