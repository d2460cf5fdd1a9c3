"""One run of one model: off the event loop, cancellable, and leaving no file behind."""

import json
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import anyio
import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
from anyio import to_thread

from offtake.engine.ports import BLOCK_BYTES
from offtake.engine.tasks import task_group
from offtake.formats.arrow.columns import Columns, Vector
from offtake.formats.arrow.text import are_json
from offtake.formats.arrow.types import AS_READ
from offtake.model.errors import InexactValue, ReadFailed
from offtake.model.manifest import Column
from offtake.model.schema import Table
from offtake.sql_models import failures, lines
from offtake.sql_models.database import Database, connect, identifier, literal
from offtake.sql_models.decimals import refuse_rounding
from offtake.sql_models.query import Names, Query
from offtake.sql_models.result import field_of
from offtake.sql_models.scratch import Scratch
from offtake.sql_models.walk import Node

T = TypeVar("T")

# A few at a time, since short rows say nothing about the length of the next ones.
_ROWS_A_FETCH = 256
_MOST_ROWS = 16_384
_INTERRUPT_SECONDS = 0.05


@asynccontextmanager
async def sandbox(query: Query) -> AsyncIterator["Sandbox"]:
    box = Sandbox(query, Scratch())
    try:
        yield box
    finally:
        with anyio.CancelScope(shield=True):
            await to_thread.run_sync(box.remove)


class Sandbox:
    """Put each input in `folder` as Parquet, `start`, and take each `batch` until there is none."""

    def __init__(self, query: Query, scratch: Scratch) -> None:
        self.folder = scratch.folder
        self._scratch = scratch
        self.fields: tuple[Column, ...] = ()
        self.table = Table(name=query.model.file, relation=query.model.file)
        self._query = query
        self._database: Database | None = None
        self._offset = 0
        self._result: Iterator[Any] = iter(())
        self._names: list[str] = []
        self._json_fields: list[str] = []

    async def start(
        self,
        tables: Mapping[Names, Path],
        parameters: Mapping[str, object] | None = None,
        known_fields: Iterable[str] = (),
    ) -> None:
        """`known_fields` are for the hint about a misspelt one."""
        await self._call(lambda: self._start(tables, parameters, known_fields))

    async def plan(self, tables: Mapping[Names, Path]) -> tuple[Node, list[Any]] | None:
        """The model's plan and its result's types, or None if it does not fit these tables."""

        def plan() -> tuple[Node, list[Any]] | None:
            database = self._open(tables)
            found = self._plan(database, tables)
            if found.get("error"):
                return None
            empty = self._execute(database, "SELECT * FROM", "LIMIT 0", None)
            return found, [each[1] for each in empty.description]

        return await self._call(plan)

    async def batch(self) -> Columns | None:
        """The next rows, about a block of them."""
        return await self._call(self._batch)

    def remove(self) -> None:
        try:
            self._close()
        finally:
            self._scratch.remove()

    def _close(self) -> None:
        self._result = iter(())
        if self._database:
            self._database.close()

    async def _call(self, work: Callable[[], T]) -> T:
        done = anyio.Event()

        async def interrupt_when_cancelled() -> None:
            try:
                await done.wait()
            finally:
                # An interrupt between two statements is lost, so it is repeated.
                while not done.is_set():
                    with suppress(duckdb.Error):
                        if self._database:
                            self._database.interrupt()
                    with anyio.move_on_after(_INTERRUPT_SECONDS, shield=True):
                        await done.wait()

        async with task_group() as group:
            group.start_soon(interrupt_when_cancelled)
            try:
                return await to_thread.run_sync(work)
            except Exception as error:
                await anyio.lowlevel.checkpoint_if_cancelled()
                if isinstance(error, duckdb.Error):
                    raise failures.while_running(error, self._query.model, self._offset) from None
                raise
            finally:
                done.set()

    def _start(
        self, tables: Mapping[Names, Path], parameters: object, known_fields: Iterable[str]
    ) -> None:
        database = self._open(tables)
        refuse_rounding(self._plan(database, tables), self._query)
        _create_views(database, {name: _scan(file) for name, file in tables.items()})
        try:
            described = self._execute(database, "DESCRIBE", "", parameters).fetchall()
        except duckdb.Error as error:
            model = self._query.model
            raise failures.while_binding(error, model, self._offset, known_fields) from None
        self._names = names = [row[0] for row in described]
        self._check_names(names)
        columns = (Column(name=row[0], type=_spelled(row[1])) for row in described)
        self.fields = tuple(column for column in columns if column.name != lines.NO_FIELDS)
        renamed = f"AS model({', '.join(f'c{at}' for at in range(len(names)))})"
        empty = self._execute(database, "SELECT * FROM", f"{renamed} LIMIT 0", parameters)
        types = [each[1] for each in empty.description]
        empty.fetchall()
        for name, kind in zip(names, types, strict=True):
            if lines.list_depth(kind) > lines.MAX_LIST_DEPTH:
                raise InexactValue(
                    f"{self._query.model.file}: {name!r} has lists within lists more than"
                    f" {lines.MAX_LIST_DEPTH} deep.",
                    fix="Flatten it, or leave it out.",
                )
        typed = map(field_of, names, types)
        self.table = self.table.with_fields(each for each in typed if each.name != lines.NO_FIELDS)
        self._json_fields = [n for n, of in zip(names, types, strict=True) if lines.holds_json(of)]
        # Unlike `execute`, a relation gives Arrow its rows as they are computed.
        result = database.sql(
            self._around(f"SELECT {lines.cells(types)} FROM", renamed), params=parameters
        )
        self._result = iter(result.to_arrow_reader(_ROWS_A_FETCH))

    def _open(self, tables: Mapping[Names, Path]) -> Database:
        self._close()
        fields = sum(pq.read_metadata(file).num_columns for file in set(tables.values()))
        self._database = connect(self.folder / "spill", tables.values(), fields)
        return self._database

    def _plan(self, database: Database, tables: Mapping[Names, Path]) -> Node:
        """Over empty tables in the files' place, as a plan that reads Parquet cannot be shown."""
        stand_ins = {file: identifier(f"({file.name})") for file in tables.values()}
        for file, name in stand_ins.items():
            database.execute(f"CREATE TEMP TABLE {name} AS FROM {_scan(file)} LIMIT 0")
        try:
            _create_views(database, {name: stand_ins[file] for name, file in tables.items()})
        except duckdb.Error:
            raise ReadFailed(
                f"{self._query.model.file}: DuckDB keeps the name {min(tables)[0]!r} for itself.",
                fix="Rename the source.",
            ) from None
        [(text,)] = database.execute("SELECT json_serialize_plan(?)", [self._query.text]).fetchall()
        plan: Node = json.loads(text.replace(":NAN", ":NaN"))
        return plan

    def _execute(self, database: Database, before: str, after: str, parameters: object) -> Any:
        return database.execute(self._around(before, after), parameters)

    def _around(self, before: str, after: str) -> str:
        self._offset = len(before.encode()) + 2
        return f"{before} ({self._query.text}\n) {after}"

    def _check_names(self, names: Sequence[str]) -> None:
        name, count = Counter(names).most_common(1)[0]
        if count > 1:
            raise ReadFailed(
                f"{self._query.model.file}: {count} of the model's columns are called {name!r}.",
                fix="Give each a name of its own, with AS.",
            )

    def _batch(self) -> Columns | None:
        fetched, rows, size = [], 0, 0
        try:
            for some in self._result:
                fetched.append(some)
                rows, size = rows + some.num_rows, size + some.get_total_buffer_size()
                if size >= BLOCK_BYTES or rows >= _MOST_ROWS:
                    break
        except (OSError, pa.ArrowException) as error:  # Arrow's stream carries only the text
            raise duckdb.Error(str(error)) from None
        if not rows:
            return None
        cells = dict(zip(self._names, pa.concat_batches(fetched).columns, strict=True))
        for name in self._json_fields:
            if not are_json(cells[name]):
                raise InexactValue(
                    f"{self._query.model.file}: {name!r} holds what only DuckDB takes for JSON,"
                    " such as NaN or a trailing comma.",
                    fix="Select the value without to_json, or cast it to VARCHAR.",
                )
        vectors = {each.name: Vector(cells[each.name], is_json=True) for each in self.table.fields}
        return Columns(self.table, rows, vectors)


def _spelled(kind: str) -> str:
    return "JSON" if AS_READ in kind else kind.strip('"')


def _scan(file: Path) -> str:
    return f"read_parquet({literal(str(file))}, hive_partitioning = false)"


def _create_views(database: Database, tables: Mapping[Names, str]) -> None:
    # A name cannot be both a schema and a catalog, and only a catalog can lead three parts.
    catalogs = {name[0].lower() for name in tables if len(name) == 3}
    for catalog in catalogs:
        database.execute(f"ATTACH IF NOT EXISTS ':memory:' AS {identifier(catalog)}")
    for name, scan in tables.items():
        full = (name[0], "main", name[1]) if len(name) == 2 and catalogs else name
        if len(full) > 1:
            database.execute(f"CREATE SCHEMA IF NOT EXISTS {identifier(*full[:-1])}")
        database.execute(f"CREATE OR REPLACE VIEW {identifier(*full)} AS FROM {scan}")
