"""Reading rows by the keys that the log gave: each the text of its fields, as the server wrote it.

COPY takes no parameters, so they go in settings that last as long as the transaction. That also
keeps them out of the statements that the server logs and shows.
"""

from collections.abc import Sequence

from offtake.connectors.postgres.catalog import PostgresRelation
from offtake.connectors.postgres.dialect import PostgresDialect
from offtake.connectors.postgres.session import PostgresSession
from offtake.connectors.postgres.types import quote
from offtake.model.consistency import SnapshotLost
from offtake.model.plan import Step

SEPARATOR = b"\0"  # no text holds one

_PUT = "SELECT length(set_config($1, $2::text[]::text, true))"
# The planner takes each lookup for a read from disk, and would scan the table once for each batch.
_BY_INDEX = "; ".join(
    f"SET LOCAL enable_{plan} = off" for plan in ("seqscan", "hashjoin", "mergejoin")
)


async def send_keys(session: PostgresSession, step: Step) -> None:
    if step.capture is None or step.row_keys is None:
        return
    keys, fields = step.row_keys, len(step.capture.key)
    texts = SEPARATOR.join(keys).decode().split(SEPARATOR.decode()) if keys else []
    for place in range(fields):
        await session.fetch(_PUT, f"offtake.key{place}", texts[place::fields])
    await session.execute(_BY_INDEX)


def keys_query(relation: PostgresRelation, key: Sequence[str]) -> str:
    """The keys that were sent, as a table."""
    if not relation.types.keys() >= set(key):
        raise SnapshotLost(f"The key of {relation.table.name} changed while it was read.")
    places = range(len(key))
    casts = (f"k.v{at}::{relation.types[name].sql} AS {quote(name)}" for at, name in enumerate(key))
    arrays = (f"pg_catalog.current_setting('offtake.key{at}')::text[]" for at in places)
    names = ", ".join(f"v{at}" for at in places)
    return f"SELECT {', '.join(casts)} FROM unnest({', '.join(arrays)}) k({names})"


def has_key(relation: PostgresRelation, key: Sequence[str], dialect: PostgresDialect) -> str:
    query = keys_query(relation, key)
    return f"({', '.join(dialect.key_columns(key))}) IN ({query})"
