"""The record of a result: what it holds, and the digests that prove it."""

import hashlib
from collections.abc import Iterable
from datetime import datetime
from operator import not_
from typing import Literal, Self

from pydantic import AwareDatetime, Field

from offtake.model.base import Model
from offtake.model.consistency import Consistency
from offtake.model.encoding import Compression, Encoding, Format
from offtake.model.schema import NamedType


class Column(Model):
    name: str
    type: str


class Reading(Model):
    """What a connector learnt by reading a table."""

    fields: tuple[Column, ...]
    warnings: tuple[str, ...] = ()
    skipped: int | None = None  # fetches that the connection's own rules left out, if any
    types: tuple[NamedType, ...] | None = None
    shared: bool | None = None  # whether it was read under its job's snapshot
    masks: dict[str, str] | None = Field(None, exclude_if=not_)
    # The masked fields that its documents had, whose names are therefore right.
    masks_met: tuple[str, ...] = Field((), exclude_if=not_)

    def typed(self, fields: Iterable[NamedType], warnings: Iterable[str] = ()) -> Self:
        """With what the format learnt by writing it."""
        types = tuple(field.named(field.name) for field in fields)
        return self.model_copy(update={"types": types, "warnings": (*self.warnings, *warnings)})


class Blob(Model):
    path: str  # relative to the manifest
    size_bytes: int
    sha256: str  # of the file that a user gets, compressed if it is, and never encrypted
    # Where a service stored it, and the digest of the bytes there.
    key: str | None = None
    stored_sha256: str | None = None


class TableObject(Blob):
    config_name: str
    table: str
    part: int | None = None  # where the table is several objects, which the manifest lists in order
    fields: tuple[Column, ...]
    row_count: int
    skipped: int | None = None
    # Version 1 has none of these. They stay None there, since a signature covers every key.
    format: Format | None = None
    compression: Compression | None = None
    types: tuple[NamedType, ...] | None = None
    consistency: Consistency | None = None  # None also where the source promises no one moment
    masks: dict[str, str] | None = None  # by field

    @property
    def encoding(self) -> Encoding:
        return Encoding.of(self.format or "ndjson", self.compression)


class Document(Blob):
    """A direct result that a service stored."""

    hmac: str


class Manifest(Model):
    format_version: Literal[1, 2] = 2
    job_id: str
    tenant_id: str
    completed_at: AwareDatetime
    row_count: int
    digest: str
    warnings: tuple[str, ...] = ()
    objects: tuple[TableObject, ...]
    # The rest is set only by the services.
    direct: Document | None = None
    encrypted: bool | None = None
    key_version: int | None = None
    hmac: str | None = None

    @classmethod
    def of(
        cls,
        job_id: str,
        tenant: str,
        completed_at: datetime,
        objects: Iterable[TableObject],
        warnings: Iterable[str] = (),
    ) -> Self:
        listed = tuple(objects)
        return cls(
            job_id=job_id,
            tenant_id=tenant,
            completed_at=completed_at,
            row_count=sum(entry.row_count for entry in listed),
            digest=hashlib.sha256(checksums(listed)).hexdigest(),
            warnings=tuple(warnings),
            objects=listed,
        )

    @property
    def size_bytes(self) -> int:
        return sum(entry.size_bytes for entry in self.objects)

    def render(self) -> bytes:
        """The bytes of `manifest.json`."""
        return self.model_dump_json(indent=2, exclude_none=True).encode() + b"\n"


def checksums(objects: Iterable[Blob]) -> bytes:
    """The bytes of `SHA256SUMS`."""
    return "".join(f"{entry.sha256}  {entry.path}\n" for entry in objects).encode()
