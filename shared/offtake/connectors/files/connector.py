"""The connectors of FILES, S3 and AZURE_BLOB, which differ only in the place they open."""

import glob
from abc import ABC, abstractmethod
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence, Set
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from itertools import chain, permutations
from typing import Generic, TypeVar

from anyio import to_thread

from offtake.connectors.access import Access
from offtake.connectors.files import lakes
from offtake.connectors.files.ahead import reading_ahead
from offtake.connectors.files.connection import (
    AzureBlobConnection,
    FilesConnection,
    FileSetConnection,
    S3Connection,
)
from offtake.connectors.files.contents import Contents, WatchedPlace
from offtake.connectors.files.disk import Disk
from offtake.connectors.files.endings import (
    packing,
    split_ending,
)
from offtake.connectors.files.fileset import FileSet
from offtake.connectors.files.found import data_among, found_tables, is_bookkeeping
from offtake.connectors.files.listing import Listing, folder_listing
from offtake.connectors.files.packed import members
from offtake.connectors.files.parts import FileRun, runs
from offtake.connectors.files.pattern import EVERY_PARTITION, PARTITION, Pattern
from offtake.connectors.files.place import FileObject, Place
from offtake.connectors.files.stream import FileStream
from offtake.connectors.files.table import FileTable
from offtake.engine.ports import Outlet
from offtake.extras import needs_extra
from offtake.model.errors import (
    AccessRefused,
    InexactValue,
    MissingExtra,
    OfftakeError,
    ReadFailed,
    TooLarge,
)
from offtake.model.manifest import Reading
from offtake.model.parts import Parts, TablePart
from offtake.model.plan import Step
from offtake.model.schema import Coverage, Schema, Table

C = TypeVar("C", bound=FileSetConnection)

_FAULTS_OF_ONE_TABLE = (ReadFailed, InexactValue, TooLarge, AccessRefused, MissingExtra)


class FileSetConnector(ABC, Generic[C]):
    def __init__(self, connection: C, access: Access) -> None:
        self._connection = connection
        self._access = access
        self._contents = Contents()

    @abstractmethod
    def _open(self) -> AbstractAsyncContextManager[Place]: ...

    async def ping(self) -> None:
        async with self._open() as place:
            await place.ping()

    async def discover(self, *, sample: bool) -> Schema:
        async with self._open() as place:
            declared = await self._every_table(place)
            tables, readers = [], defaultdict(list)
            for name, table in declared.items():
                try:
                    files, _ = await self._list(place, table)
                    for file in files:
                        readers[file.key].append(name)
                    found = await _file_set(name, table, place, files)
                    tables.append(await found.describe(sample=sample))
                except _FAULTS_OF_ONE_TABLE:
                    if sample and len(declared) == 1:
                        raise
                    # One bad file must not hide the other tables. Reading this one says what it is.
                    tables.append(_unopened(name))
        overlaps = _overlaps(declared, {*map(tuple, readers.values())})
        return Schema(tables=tuple(tables), coverage=Coverage(overlaps=overlaps))

    async def split(self, step: Step, parts: Parts) -> Sequence[TablePart]:
        async with self._open() as place:
            table = await self._table(place, step.relation)
            listing = await self._list(place, table)
            if not listing.files:
                return ()
            found = await _file_set(step.relation, table, place, listing.files)
            files, fields = await found.survey(step)
        return runs(files, fields, parts, (*found.warnings, *listing.warnings(step.label)))

    async def name_tables(self) -> Schema:
        async with self._open() as place:
            return Schema(tables=tuple(map(_unopened, await self._every_table(place))))

    async def read(self, step: Step, out: Outlet) -> Reading:
        async with self._open() as opened, reading_ahead(opened) as place:
            table = await self._table(place, step.relation)
            if step.bounds:
                run = FileRun.of(step.bounds)
                known = {field.name for field in run.fields} if run.fields else table.types.keys()
                part = FileSet(step.relation, table, place, run.files, known)
                return await part.read(step, out, (run.files, run.fields))
            listing = await self._list(place, table)
            if not listing.files:
                raise ReadFailed(
                    f"No file matches {table.match!r}, the pattern of {step.label}.",
                    fix="Check the table's `match`. Case counts, and only ** crosses folders.",
                )
            found = await _file_set(step.relation, table, place, listing.files)
            reading = await found.read(step, out)
        warnings = (*reading.warnings, *listing.warnings(step.label))
        return Reading(fields=reading.fields, warnings=warnings)

    async def objects(self, relation: str) -> Listing:
        """A table's files as they are now. There may be none."""
        async with self._open() as place:
            return await self._list(place, await self._table(place, relation))

    async def read_objects(
        self,
        step: Step,
        files: Iterable[FileObject],
        out: Outlet,
        known: Set[str] = frozenset(),
        rows: Counter[str] | None = None,
    ) -> Reading:
        """Read only these, which `objects` gave. One that has changed since is ReadInterrupted.

        `known` names the columns of the table's other files. Rows come in the order of the files'
        keys, and `rows` counts them by that.
        """
        async with self._open() as opened, reading_ahead(opened) as place:
            table = await self._table(place, step.relation)
            seen = WatchedPlace(place, self._contents)
            found = await _file_set(step.relation, table, seen, sorted(files), known)
            reading = await found.read(step, out)
        if rows is not None:
            rows.update(found.rows)
        return reading

    async def digests(self, files: Iterable[FileObject]) -> list[bytes]:
        """The SHA-256 of each one's bytes. Those that `read_objects` has read cost little."""
        async with self._open() as place:
            return [await self._contents.digest(place, file) for file in files]

    async def as_one_table(self) -> C | None:
        """The connection with its folder as one table, if it holds only partitions.

        Raises if the folder is a lake's table.
        """
        if self._connection.tables:
            return None
        async with self._open() as place:
            await place.ping()
            logs = await lakes.logs_at(place, "")
            keys = data_among(file.key for file in await place.list(Pattern("**")))
        keys = [key for key in keys if not is_bookkeeping(f"/{key}")]
        if logs and not self._connection.options.lake_files:
            for key in (key for key in keys if split_ending(key)[1] == "parquet"):
                lakes.refuse_under(logs, key)
        if keys and all("/" in key and PARTITION.fullmatch(key.partition("/")[0]) for key in keys):
            return self._connection.with_one_table(EVERY_PARTITION)
        is_flat = logs and not any("/" in key for key in keys)
        return self._connection.with_one_table("*.parquet") if is_flat else None

    async def _every_table(self, place: Place) -> dict[str, FileTable]:
        await place.ping()
        declared = await self._tables(place)
        return declared if self._connection.tables else await self._by_sheet(place, declared)

    async def _tables(self, place: Place) -> dict[str, FileTable]:
        tables = self._connection.tables or found_tables(
            file.key for file in await place.list(Pattern("**"))
        )
        return {name: table.under(self._connection.options) for name, table in tables.items()}

    async def _by_sheet(self, place: Place, found: dict[str, FileTable]) -> dict[str, FileTable]:
        """With a workbook of several sheets as several tables, such as `book/Orders`."""
        tables: dict[str, FileTable] = {}
        for name, table in found.items():
            sheets = []
            if split_ending(table.match)[1] == "xlsx" and not table.sheet:
                with suppress(*_FAULTS_OF_ONE_TABLE):
                    for file in await place.list(Pattern(table.match)):
                        sheets = await to_thread.run_sync(_sheet_names, _source(place, file))
            each = {f"{name}/{one}": table.model_copy(update={"sheet": one}) for one in sheets}
            tables |= each if len(each) > 1 else {name: table}
        return tables

    async def _table(self, place: Place, name: str) -> FileTable:
        tables, (book, _, sheet) = await self._tables(place), name.partition("/")
        table = tables.get(name)
        if table is None and sheet and book in tables:
            table = tables[book].model_copy(update={"sheet": sheet})
        if table is None:
            raise ReadFailed(f"{self._connection.config_name} no longer has the table {name!r}.")
        return table

    async def _list(self, place: Place, table: FileTable) -> Listing:
        listed = sorted(await place.list(lakes.WithLogs(table.match)))
        files = lakes.own_files(table, listed)
        is_one_named = self._connection.tables and len(files) == 1 and "*" not in table.match
        if not (table.lake_files or is_one_named):
            await lakes.refuse_lake(place, table, listed)
            await self._refuse_lake_above(lakes.parquet_keys(table, files))
        # A folder of partitions is read as any folder is, without its writer's own files.
        if self._connection.tables and not table.match.endswith(EVERY_PARTITION):
            return Listing(files, [])
        return await folder_listing(place, files)

    async def _refuse_lake_above(self, keys: list[str]) -> None:
        """A stored connection looks at nothing outside its own folder."""
        if keys and self._access.file_roots is None and (above := self._connection.table_above()):
            logs = []
            with suppress(OfftakeError):  # the login may have no rights there
                async with type(self)(above, self._access)._open() as place:
                    logs = await lakes.logs_at(place, "")
            lakes.refuse_under(logs, keys[0])


def _overlaps(
    tables: Mapping[str, FileTable], groups: Iterable[tuple[str, ...]]
) -> dict[str, dict[str, bool]]:
    """Each group reads one file, and so the same rows, but for different sheets or members."""
    found: dict[str, dict[str, bool]] = defaultdict(dict)
    for one, other in chain.from_iterable(permutations(group, 2) for group in groups):
        a, b = tables[one], tables[other]
        if not (_are_apart(a.sheet, b.sheet) or _are_apart(a.member, b.member)):
            found[one][other] = a.recorded() == b.recorded()
    return found


def _are_apart(one: str | None, other: str | None) -> bool:
    """Two names, of which neither is a pattern."""
    both = f"{one}{other}"
    return bool(one and other and one.casefold() != other.casefold() and glob.escape(both) == both)


def _unopened(name: str) -> Table:
    return Table(name=name, relation=name, kind="files", sampled=True)


async def _file_set(
    name: str,
    table: FileTable,
    place: Place,
    files: Iterable[FileObject],
    known: Set[str] = frozenset(),
) -> FileSet:
    """With each archive's members in its place."""
    found = []
    for file in files:
        inner = [""]
        if packing(file.key) == "zip" and table.format != "xlsx":
            source = _source(place, file)
            inner = await to_thread.run_sync(partial(members, source.name, source, table))
        found += [file._replace(member=member) for member in inner]
    return FileSet(name, table, place, found, known)


def _source(place: Place, file: FileObject) -> FileStream:
    """For a look inside, which needs neither the format nor the limit."""
    return FileStream(place, file, "xlsx", 0)


def _sheet_names(source: FileStream) -> list[str]:
    from offtake.connectors.files.workbook import sheet_names  # openpyxl is slow to import

    return sheet_names(source.name, source)


class FilesConnector(FileSetConnector[FilesConnection]):
    def _open(self) -> AbstractAsyncContextManager[Place]:
        return nullcontext(Disk(self._connection.path, self._access))


class S3Connector(FileSetConnector[S3Connection]):
    def _open(self) -> AbstractAsyncContextManager[Place]:
        with needs_extra("s3"):
            from offtake.connectors.files.bucket import open_bucket
        return open_bucket(self._connection, self._access)


class AzureBlobConnector(FileSetConnector[AzureBlobConnection]):
    def _open(self) -> AbstractAsyncContextManager[Place]:
        with needs_extra("azure"):
            from offtake.connectors.files.container import open_container
        return open_container(self._connection, self._access)
