"""Reading SQL Server: describe a table, then stream one SELECT."""

from contextlib import AbstractAsyncContextManager

from offtake.connectors.access import Access
from offtake.connectors.sql.policies import check_masks
from offtake.connectors.sql.query import reading, select, table_gone, withheld_warnings
from offtake.connectors.sql.rows import RowEncoder
from offtake.connectors.sqlserver.catalog import (
    DEFAULT_NAMESPACE,
    find_relation,
    list_relations,
    masked_fields,
    snapshot_level,
)
from offtake.connectors.sqlserver.connection import SqlServerConnection
from offtake.connectors.sqlserver.dialect import SqlServerDialect
from offtake.connectors.sqlserver.policies import lineage_of
from offtake.connectors.sqlserver.session import SqlServerSession, connect
from offtake.connectors.sqlserver.text import nul_probe
from offtake.engine.ports import Outlet
from offtake.model.errors import InexactValue, ReadFailed
from offtake.model.manifest import Reading
from offtake.model.plan import Step
from offtake.model.schema import Schema

_LARGEST_VALUE = 2**31 - 1


class SqlServerConnector:
    def __init__(self, connection: SqlServerConnection, access: Access) -> None:
        self._connection = connection
        self._access = access

    async def ping(self) -> None:
        async with self._connect(self._connection.config_name):
            pass

    async def discover(self, *, sample: bool) -> Schema:
        async with self._connect(f"the tables of {self._connection.config_name}") as session:
            tables = tuple(relation.table for relation in await list_relations(session))
        return Schema(tables=tables, default_namespace=DEFAULT_NAMESPACE)

    async def read(self, step: Step, out: Outlet) -> Reading:
        async with self._connect(step.label) as session:
            relation = await find_relation(
                session, step.namespace or DEFAULT_NAMESPACE, step.relation
            )
            if relation is None:
                raise table_gone(step)
            table, types = relation.table, relation.types
            for field in step.selected(table):
                if obstacle := types[field.name].obstacle:
                    raise InexactValue(
                        f"The field {field.name!r} of {step.label} {obstacle}.",
                        fix="Leave the field out"
                        + ("." if types[field.name].ciphertext else ", or convert it in a view."),
                    )
            options = self._connection.options
            lineage = await lineage_of(session, table)
            if not options.row_security:
                lineage.require_every_row(step)
            masked = await masked_fields(session, relation, step.selected(table))
            warnings = check_masks(step, masked, options, "UNMASK")
            level = await snapshot_level(session, relation)
            if level is None or lineage.dirty_hint:
                _require_choice(step, options.lock_tables, lineage.dirty_hint)
                if options.lock_tables:
                    level = "SERIALIZABLE"
                else:
                    warnings.append(
                        f"{step.label}: with no snapshot and lockTables off, a row changed during"
                        " the read may be missing or repeated."
                    )
            dialect = SqlServerDialect(types, relation.in_memory)
            query = select(dialect, step, table)
            if (probe := nul_probe(query)) and (await session.fetch(probe))[0][0] != 1:
                raise ReadFailed(
                    f"This server does not compare text by code point, so {step.label} cannot be"
                    " filtered exactly.",
                    fix="Filter on other fields, or in a view.",
                )
            for statement, parameters in dialect.staging:
                await session.execute(statement, *parameters)
            # The server cuts a longer value, but what is left still puts its row past the limit.
            longest = min(2 * out.max_row_bytes + 2, _LARGEST_VALUE)
            await session.execute(
                f"SET TEXTSIZE {longest};"
                f" SET TRANSACTION ISOLATION LEVEL {level or 'READ COMMITTED'}"
            )
            encoder = RowEncoder(step, out.declare(table).fields, lambda f: types[f.name].converter)
            await session.stream(query, dialect.parameters, encoder, out)
        warnings += withheld_warnings(step, relation.withheld)
        return reading(step, table, warnings)

    def _connect(self, subject: str) -> AbstractAsyncContextManager[SqlServerSession]:
        return connect(self._connection, self._access, subject)


def _require_choice(step: Step, lock_tables: bool | None, dirty_hint: str | None) -> None:
    """With no snapshot, either writers wait or rows may be missed. Only the user can choose."""
    if dirty_hint and lock_tables is not False:
        raise ReadFailed(
            f"{step.label} has the hint {dirty_hint}, under which rows can be missed or repeated.",
            fix="Remove the hint, or set the option lockTables to false to accept that.",
        )
    if lock_tables is None:
        raise ReadFailed(
            f"The database keeps no snapshot of {step.label}, so a read would either hold up"
            " writers or miss rows.",
            fix="Turn on snapshot isolation: ALTER DATABASE CURRENT SET ALLOW_SNAPSHOT_ISOLATION"
            " ON. Or set the option lockTables: true makes writers wait until the table has been"
            " read, and false accepts missed or repeated rows.",
        )
