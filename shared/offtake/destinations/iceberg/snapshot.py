"""A snapshot's Avro files, which list all of the table's data and delete files."""

import io
from collections.abc import Sequence
from typing import Any

from offtake.destinations.iceberg.files import PATH_FIELD_ID, TableFiles
from offtake.extras import needs_extra
from offtake.model.manifest import Blob
from offtake.model.mirror import MirrorFile
from offtake.model.mirror_columns import MirrorColumns

with needs_extra("iceberg"):
    from pyiceberg import manifest as avro
    from pyiceberg.io import InputFile, OutputFile
    from pyiceberg.partitioning import UNPARTITIONED_PARTITION_SPEC
    from pyiceberg.schema import Schema
    from pyiceberg.typedef import Record


class _DeleteManifest(avro.ManifestWriterV2):
    """pyiceberg reads these, but writes none."""

    def content(self) -> avro.ManifestContent:
        return avro.ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}


class _Unclosed(io.BytesIO):
    def close(self) -> None:
        """pyiceberg closes what it has written, before it can be staged."""


class _AvroFile(OutputFile):
    def __init__(self, table: TableFiles, ending: str) -> None:
        self.path = table.new_path("manifests", ending)
        self.data = _Unclosed()
        super().__init__(table.store.url(self.path))

    def __len__(self) -> int:
        return len(self.data.getvalue())

    def exists(self) -> bool:
        return False

    def create(self, overwrite: bool = False) -> Any:
        return self.data

    def to_input_file(self) -> InputFile:
        raise NotImplementedError


def _bounds(
    table: TableFiles, file: MirrorFile, key_id: int | None
) -> Sequence[dict[int, bytes] | None]:
    """The lower and the upper. By a delete file's, readers tell which data file it is for."""
    if file.data_path:
        return [{PATH_FIELD_ID: table.store.url(file.data_path).encode()}] * 2
    if file.bounds and key_id:
        return [{key_id: end.to_bytes(8, "little", signed=True)} for end in file.bounds]
    return None, None


def write_manifests(
    table: TableFiles,
    columns: MirrorColumns,
    files: Sequence[MirrorFile],
    deletes: Sequence[MirrorFile],
    *,
    bounded: str | None,
    schema_id: int,
    snapshot_id: int,
    parent_id: int | None,
    sequence: int,
) -> tuple[Blob, ...]:
    """The manifest list comes first. `bounded` names the column that files have bounds of."""
    fields = columns.fields()
    schema = Schema.model_validate({"type": "struct", "schema-id": schema_id, "fields": fields})
    field_id = next((field["id"] for field in fields if field["name"] == bounded), None)
    listed, written = [], [_AvroFile(table, "-list.avro")]
    for kind, content, group in (
        (avro.ManifestWriterV2, avro.DataFileContent.DATA, files),
        (_DeleteManifest, avro.DataFileContent.POSITION_DELETES, deletes),
    ):
        if not group:
            continue
        written.append(out := _AvroFile(table, ".avro"))
        with kind(UNPARTITIONED_PARTITION_SPEC, schema, out, snapshot_id, "deflate") as writer:
            for file in group:
                low, high = _bounds(table, file, field_id)
                data_file = avro.DataFile.from_args(
                    content=content,
                    file_path=table.store.url(file.path),
                    file_format=avro.FileFormat.PARQUET,
                    partition=Record(),
                    record_count=file.row_count,
                    file_size_in_bytes=file.size_bytes,
                    lower_bounds=low,
                    upper_bounds=high,
                )
                status = avro.ManifestEntryStatus
                writer.add_entry(
                    avro.ManifestEntry.from_args(
                        status=status.ADDED if file.snapshot_id == snapshot_id else status.EXISTING,
                        snapshot_id=file.snapshot_id,
                        sequence_number=file.sequence,
                        file_sequence_number=file.sequence,
                        data_file=data_file,
                    )
                )
        listed.append(writer.to_manifest_file())
    with avro.write_manifest_list(
        2, written[0], snapshot_id, parent_id, sequence, "deflate"
    ) as manifest_list:
        manifest_list.add_manifests(listed)
    return tuple(table.put(each.path, each.data) for each in written)
