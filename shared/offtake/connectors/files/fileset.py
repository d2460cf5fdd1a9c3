"""The files of one table: their fields, and their rows as batches.

Whatever reads columns is imported on first use, since pyarrow is slow to, and JSON does without it.
"""

from collections import Counter
from collections.abc import Collection, Generator, Iterator, Sequence, Set
from contextlib import closing
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Protocol

from anyio import to_thread

from offtake.connectors.files import documents
from offtake.connectors.files.endings import Format, advice, split_ending
from offtake.connectors.files.nested import NESTED, column_of, member_selection, narrowed
from offtake.connectors.files.partitions import Partitions
from offtake.connectors.files.place import FileObject, Place
from offtake.connectors.files.stream import FileStream, look_into, preloaded
from offtake.connectors.files.table import FileTable
from offtake.connectors.records import RecordWriter, Selection, infer_fields
from offtake.documents import json
from offtake.documents.raw import only_members
from offtake.engine.batch import count_lines
from offtake.engine.ports import BLOCK_BYTES, Outlet
from offtake.model.errors import ReadFailed, TooLarge
from offtake.model.filter import Predicate, predicates
from offtake.model.limits import MAX_COLUMNS, Limits
from offtake.model.manifest import Column, Reading
from offtake.model.names import suggest
from offtake.model.plan import Step
from offtake.model.schema import Field, Kind, Table

if TYPE_CHECKING:
    from offtake.connectors.files.columns import Work

# The files that a step must read, and the columns of all of them. JSON has none.
Survey = tuple[Sequence[FileObject], tuple[Field, ...] | None]

_FAMILIES = {
    "csv": "CSV",
    "tsv": "CSV",
    "json": "JSON",
    "ndjson": "JSON",
    "parquet": "Parquet",
    "xlsx": "Excel",
}
# Discovery opens this many files of a table. A job opens them all.
_DISCOVERED_FILES = 100
_GATHERED_BLOCKS = 32
_SAMPLED_FILES = 5
_SAMPLED_RECORDS = 200


class _ColumnReader(Protocol):
    """The module for CSV, for workbooks or for Parquet. Its functions block."""

    def fields(self, source: FileStream, table: FileTable) -> list[Field]: ...

    def batches(
        self, source: FileStream, table: FileTable, needed: Collection[str]
    ) -> Iterator["Work"]: ...


class FileSet:
    def __init__(
        self,
        name: str,
        table: FileTable,
        place: Place,
        files: Sequence[FileObject],
        other_columns: Set[str] = frozenset(),
    ) -> None:
        self.rows = Counter[str]()  # how many `read` gave, by each file's key
        self._other_columns = other_columns
        self._name = name
        self._table = table
        self._place = place
        self._files = files
        self._max_row_bytes = Limits().max_row_bytes
        self._warnings: dict[str, list[str]] = {}
        families = {_FAMILIES[self._format(file)]: file.path for file in files}
        if len(families) > 1:
            kinds = " and ".join(f"{family} ({key!r})" for family, key in families.items())
            raise ReadFailed(f"The files of {name!r} mix {kinds}.", fix="Narrow its `match`.")
        self._family = next(iter(families), "JSON")
        self._partitions = Partitions(table, files)
        # The partitions' keys that some file also has as a column, whose values win.
        self._shadowed: set[str] = set()
        if table.types.keys() - self._partitions.fields.keys() - other_columns:
            self._refuse_parquet_types()

    def _refuse_parquet_types(self) -> None:
        if self._family == "Parquet":
            raise ReadFailed(
                f"{self._name!r} is Parquet, which has its own types.",
                fix="Remove `types`, but for the fields that its folders give.",
            )

    async def describe(self, *, sample: bool) -> Table:
        if self._family != "JSON":
            fields = await self._fields(self._files[:_DISCOVERED_FILES])
            # A nested column's members are not listed, so a job must be free to name others.
            nested = any(field.kind in NESTED for field in fields)
            return self._schema(fields, sampled=nested or len(self._files) > _DISCOVERED_FILES)
        typed = documents.DeclaredTypes(self._table)
        seen = await to_thread.run_sync(self._sample, typed, self._files) if sample else ()
        by_name = {field.name: field for field in (*seen, *typed.fields)}
        return self._schema([by_name[name] for name in sorted(by_name)], sampled=True)

    async def survey(self, step: Step) -> Survey:
        kept = await self._unpruned(step)
        if self._family == "JSON":
            if len(kept) < len(self._files):
                typed = documents.DeclaredTypes(self._table)
                await to_thread.run_sync(self._sample, typed, kept or self._files[:1])
                kept = await self._unpruned(step) if self._shadowed else kept
            return kept, None
        table = self._schema(await self._fields(kept or self._files[:1], step), sampled=False)
        named = (*(step.fields or ()), *(condition.field for condition in step.conditions))
        if len(kept) < len(self._files) and not (
            table.fields and all(column_of(table, name) for name in named) and not self._shadowed
        ):
            # The files that were left out may have the missing column, or one that would pass.
            self._warnings.clear()
            table = self._schema(await self._fields(self._files, step), sampled=False)
            kept = await self._unpruned(step)
        return kept, table.fields

    async def read(self, step: Step, out: Outlet, survey: Survey | None = None) -> Reading:
        """A part is given what was found by a `survey` of the whole table."""
        self._max_row_bytes = out.max_row_bytes
        kept, found = survey or await self.survey(step)
        if found is None:
            return await self._read_documents(step, kept, out)
        table = self._schema(found, sampled=False)
        if not table.fields:
            return Reading(fields=(), warnings=self.warnings)
        members = member_selection(step, table)
        filtered = [self._column(table, condition.field) for condition in step.conditions]
        fields = list(table.fields)
        if step.fields is not None:
            wanted = {self._column(table, name) for name in step.fields}
            wanted |= set(filtered if members else ())
            fields = [narrowed(step, table, field) for field in fields if field in wanted]
        declared = out.declare(self._schema(fields, sampled=True) if members else table)
        await self._write(declared, self._predicates(step, table), members, kept, out)
        if members and step.fields:
            fields = [
                table.field(n) or Field(name=n, type="any", kind=Kind.ANY) for n in step.fields
            ]
        columns = tuple(Column(name=field.name, type=field.type) for field in fields)
        unseen = members.warnings if members else ()
        return Reading(fields=columns, warnings=(*self.warnings, *unseen))

    async def _unpruned(self, step: Step) -> Sequence[FileObject]:
        """Without the files whose folders fail a filter."""
        fields = [
            field for name, field in self._partitions.fields.items() if name not in self._shadowed
        ]
        table = self._schema(fields, sampled=False)
        if not (tests := self._predicates(step, table)):
            return self._files
        names = {each.field.name for each in tests}
        # A file outside such folders may have a column of that name, so it is always read.
        judged = {
            file: values
            for file in self._files
            if names <= (values := self._partitions.values(file)).keys()
        }
        if not judged:
            return self._files
        from offtake.connectors.files.columns import passing

        files = [*judged]
        passed = await to_thread.run_sync(
            passing, tests, [*judged.values()], lambda row: f"The folder of {files[row].path!r}"
        )
        pruned = {file for file, passes in zip(files, passed, strict=True) if not passes}
        return [file for file in self._files if file not in pruned]

    async def _read_documents(
        self, step: Step, files: Sequence[FileObject], out: Outlet
    ) -> Reading:
        typed = documents.DeclaredTypes(self._table)
        pruned = len(files) < len(self._files)
        table = self._schema(typed.fields, sampled=True)
        # Selecting is the heavy part, so it happens in the thread and not in the writer.
        selection = Selection(step, table)
        writer = RecordWriter(
            step.model_copy(update={"fields": None, "conditions": ()}), table, out
        )
        with closing(self._records(files, typed, selection)) as blocks:
            # A preview must not wait for more files than it needs, nor meet their faults.
            take = partial(_some, blocks, BLOCK_BYTES // 2 if step.limit is None else 0)
            while (block := await to_thread.run_sync(take)) is not None:
                await writer.write_selected(block)
        unseen = (
            f"No record of {step.label} has the field {name!r}, which its `types` names."
            for name in sorted(typed.unseen - self._partitions.fields.keys())
            if not pruned
        )
        reading = await writer.finish([*selection.warnings, *unseen])
        columns = (
            Column(name=column.name, type=self._table.types.get(column.name, column.type))
            for column in reading.fields
        )
        return Reading(fields=tuple(columns), warnings=reading.warnings)

    def _records(
        self, files: Sequence[FileObject], typed: documents.DeclaredTypes, selection: Selection
    ) -> Generator[bytes]:
        chosen = None if selection.keeps_all else selection
        for file, source in self._opened(files):
            added = self._partitions.values(file)
            with closing(documents.blocks(source, self._table, typed, chosen, added)) as blocks:
                for block in blocks:
                    self.rows[file.key] += count_lines(block)
                    yield block

    def _sample(
        self, typed: documents.DeclaredTypes, files: Sequence[FileObject]
    ) -> tuple[Field, ...]:
        records: list[bytes] = []
        for source in map(self._source, files[:_SAMPLED_FILES]):
            with closing(documents.blocks(source, self._table, typed)) as blocks:
                records += next(blocks).splitlines()[:_SAMPLED_RECORDS]
        keys = only_members(frozenset(self._partitions.fields))
        self._shadowed.update(*map(keys.decode, records))
        folders = {name: "" for name in self._partitions.fields if name not in self._shadowed}
        return infer_fields([*records, json.dumps(folders)])

    async def _write(
        self,
        table: Table,
        tests: Sequence[Predicate],
        members: Selection | None,
        files: Sequence[FileObject],
        out: Outlet,
    ) -> None:
        from offtake.connectors.files.bundles import write_columns
        from offtake.connectors.files.columns import ColumnChoice

        choice = ColumnChoice(table, tests, members)
        warnings: list[tuple[str, set[str]]] = []

        def works_of(source: FileStream) -> Iterator["Work"]:
            warnings.append((source.name, source.warnings))
            return self._reader().batches(source, self._table, choice.needed)

        opened = self._opened(files)
        self.rows = await write_columns(opened, works_of, self._partitions, choice, out)
        for name, found in warnings:
            for warning in found:
                self._warnings.setdefault(warning, []).append(name)

    async def _fields(self, files: Sequence[FileObject], step: Step | None = None) -> list[Field]:
        """Every column of any file, in the order first met."""
        reader = self._reader()
        # Files mostly agree, so each distinct header is kept once, with the keys that have it.
        headers: dict[tuple[Field, ...], list[str]] = {}

        def note(file: FileObject, found: list[Field]) -> None:
            if any(field.name in self._table.types for field in found):
                self._refuse_parquet_types()
            own = self._partitions.fields.keys() & {field.name for field in found}
            self._shadowed |= own
            added = (f for f in self._partitions.fields_of(file) if found and f.name not in own)
            headers.setdefault((*found, *added), []).append(file.path)

        await look_into(files, self._source, lambda each: reader.fields(each, self._table), note)
        if empty := headers.pop((), None):
            self._warnings["is empty"] = [*map(repr, empty)]
        # What landed from earlier files is all of their columns only if the step names no fields.
        union = self._union(
            headers, self._other_columns if step and not step.fields else frozenset()
        )
        if union and len(files) == len(self._files):
            for name in self._table.types.keys() - union.keys() - self._other_columns:
                raise self._no_column(name, [*union.values()], "its `types`")
        return [*union.values()]

    def _union(
        self, headers: dict[tuple[Field, ...], list[str]], earlier: Set[str]
    ) -> dict[str, Field]:
        """Sets each file's columns against the others', those of earlier syncs included."""
        union: dict[str, Field] = {}
        for header in sorted(headers, key=lambda header: min(headers[header])):
            others = union.keys() | earlier
            names = {field.name for field in header}
            if others and others.isdisjoint(names - self._partitions.fields.keys() or names):
                # Its first row was probably taken for a header.
                afresh = " If the table has new columns, remove the old files and sync with --full."
                raise ReadFailed(
                    f"{min(headers[header])!r} shares no column with the other files of"
                    f" {self._name!r}.",
                    fix="Give it their header, or narrow the table's `match`."
                    + afresh * bool(earlier),
                )
            union |= {field.name: _widest(union.get(field.name, field), field) for field in header}
            if len(union) > MAX_COLUMNS:
                raise TooLarge(
                    f"The files of {self._name!r} have more than {MAX_COLUMNS:,} columns in all.",
                    fix="Narrow the table's `match`.",
                )
        for header, keys in headers.items():
            if lacking := (union.keys() | earlier) - {field.name for field in header}:
                more = f" and {len(lacking) - 1:,} more" if len(lacking) > 1 else ""
                what = f"lacks {min(lacking)!r}{more}, which other files have"
                self._warnings.setdefault(what, []).extend(map(repr, keys))
        return union

    def _column(self, table: Table, name: str) -> Field:
        if field := column_of(table, name):
            return field
        raise self._no_column(name, table.fields, "the job")

    def _predicates(self, step: Step, table: Table) -> list[Predicate]:
        """Those on whole columns."""
        found: list[Predicate] = []
        for condition in step.conditions:
            if field := table.field(condition.field):
                if self._is_untyped(field):
                    # As text, "9" is above "10", which whoever wrote a number did not mean.
                    field = field.model_copy(update={"kind": Kind.ANY})
                found += predicates(field, condition)
        return found

    def _is_untyped(self, field: Field) -> bool:
        is_text = self._family != "Parquet" or self._partitions.fields.get(field.name) == field
        return field.kind is Kind.TEXT and is_text and field.name not in self._table.types

    def _no_column(self, name: str, fields: Sequence[Field], asker: str) -> ReadFailed:
        hint = suggest(name, (field.name for field in fields)).strip()
        return ReadFailed(
            f"No file of {self._name!r} has the column {name!r}, which {asker} names.",
            fix=hint or None,
        )

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(
            f"In {self._name!r}, {min(names)}"
            f"{f', like {len(names) - 1:,} more,' if len(names) > 1 else ''} {what}."
            for what, names in sorted(self._warnings.items())
        )

    def _schema(self, fields: Sequence[Field], *, sampled: bool) -> Table:
        name = self._name
        return Table(name=name, relation=name, kind="files", fields=tuple(fields), sampled=sampled)

    def _reader(self) -> _ColumnReader:
        if self._family == "Excel":
            from offtake.connectors.files import workbook

            return workbook
        if self._family == "Parquet":
            from offtake.connectors.files import parquet

            return parquet
        from offtake.connectors.files import delimited

        return delimited

    def _opened(self, files: Sequence[FileObject]) -> Iterator[tuple[FileObject, FileStream]]:
        return zip(files, preloaded(map(self._source, files)), strict=True)

    def _source(self, file: FileObject) -> FileStream:
        return FileStream(self._place, file, self._format(file), self._max_row_bytes)

    def _format(self, file: FileObject) -> Format:
        if form := self._table.format or split_ending(file.path)[1] or split_ending(file.key)[1]:
            return form
        raise ReadFailed(
            f"The ending of {file.path!r} names no format that can be read.",
            fix=f"{advice(file.path)} Or narrow the table's `match`.",
        )


def _some(blocks: Iterator[bytes], enough: int) -> bytes | None:
    """The next few as one, since handing on a small file's rows costs more than reading them."""
    taken, size = [], 0
    for block in islice(blocks, _GATHERED_BLOCKS):
        taken.append(block)
        if (size := size + len(block)) >= enough:
            break
    return b"".join(taken) if taken else None


def _widest(one: Field, other: Field) -> Field:
    """A column that Parquet files give different types."""
    if one == other:
        return one
    spelling = " | ".join(sorted({*one.type.split(" | "), other.type}))
    if one.kind is not other.kind:
        return Field(name=one.name, type=spelling, kind=Kind.ANY)
    scale = None if one.kind is Kind.DECIMAL else max(one.scale or 0, other.scale or 0) or None
    return Field(name=one.name, type=spelling, kind=one.kind, scale=scale)
