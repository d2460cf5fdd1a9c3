"""Making one transaction's snapshot good for several tables."""

from collections.abc import Sequence

from offtake.connectors.mysql.catalog import Name
from offtake.connectors.mysql.errors import DENIED, NO_SUCH_TABLE
from offtake.connectors.mysql.session import MysqlSession
from offtake.connectors.mysql.statement import describe_query
from offtake.connectors.mysql.types import quote, text
from offtake.connectors.sql.query import table_gone
from offtake.model.errors import ReadFailed
from offtake.model.plan import Step

_OTHER_ENGINES = """
    SELECT table_schema, table_name, engine FROM information_schema.tables
    WHERE engine <> 'InnoDB' AND table_schema IN ({})
"""


def name_of(session: MysqlSession, step: Step) -> Name:
    return step.namespace or session.database, step.relation


async def lock_definitions(session: MysqlSession, steps: Sequence[Step]) -> dict[Name, Step]:
    """Ahead of the snapshot, which the first rows to be read will take.

    A table that was filled and swapped in later would look empty, and nothing would show why.
    """
    tables = {name_of(session, step): step for step in steps if not step.query}
    for (namespace, relation), step in tables.items():
        lock = f"SELECT 1 FROM {quote(namespace)}.{quote(relation)} LIMIT 0"
        if await session.attempt(lock, NO_SUCH_TABLE + DENIED) is None:
            raise table_gone(step)
    for step in steps:
        if step.query:
            await describe_query(session, step.table, step.query)  # which locks what it names
    return tables


async def hold_steady(session: MysqlSession, steps: Sequence[Step]) -> None:
    tables = await lock_definitions(session, steps)
    namespaces = ", ".join({text(namespace) for namespace, _ in tables} | {text(session.database)})
    for namespace, relation, engine in await session.fetch(_OTHER_ENGINES.format(namespaces)):
        if found := tables.get((namespace, relation)):
            raise ReadFailed(
                f"{found.label} is stored by {engine}, which has no part in InnoDB's snapshots.",
                fix="Ask for `consistency: part`, or remove `parts`."
                if found.bounds
                else "Remove `consistency: job`, or read that table in a job of its own.",
            )
