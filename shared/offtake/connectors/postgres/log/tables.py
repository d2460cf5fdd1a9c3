"""What the catalogs say of a captured table: whether the log can serve it, and its fingerprint."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from offtake.connectors.postgres.catalog import DEFAULT_NAMESPACE
from offtake.connectors.postgres.publication import IDENTITY, publication_of
from offtake.connectors.postgres.session import PostgresSession
from offtake.model.capture import Capture
from offtake.model.plan import Step

# A row for each table, partition and child. Its `print` has what a DDL statement can do to rows
# with nothing in the log. An oid or an xmin shows a change that was undone, too.
_MEMBERS = f"""
    WITH RECURSIVE family AS (
        SELECT w.at, c.oid, true AS is_root
        FROM unnest($1::text[], $2::text[]) WITH ORDINALITY w(namespace, name, at)
            JOIN pg_namespace n ON n.nspname = w.namespace::name
            JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = w.name::name
        UNION SELECT f.at, i.inhrelid, false
        FROM family f JOIN pg_inherits i ON i.inhparent = f.oid)
    SELECT f.at, f.is_root, c.oid, c.relkind::text AS kind, c.relpersistence = 'p' AS is_logged,
        c.reltuples::int8 AS estimate, {IDENTITY.format("c")} AS identity,
        (c.relrowsecurity AND row_security_active(c.oid)) IS TRUE AS row_security,
        p.puballtables OR entries.oids IS NOT NULL AS is_published, entries.is_narrowed,
        ARRAY(SELECT a.attname::text FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
            WHERE a.attrelid = c.oid AND a.attnum > 0 AND (a.attgenerated <> ''
                OR t.typname ~ '^reg' AND t.oid < 16384::oid
                OR NOT has_schema_privilege(t.typnamespace, 'USAGE'))) AS unusable,
        concat_ws(' ', (SELECT oid FROM pg_database WHERE datname = current_database()),
            c.oid, c.relfilenode, c.relpersistence, p.oid, p.xmin, entries.oids,
            ARRAY(SELECT i.xmin::text FROM pg_inherits i WHERE i.inhrelid = ANY (line.oids)
                ORDER BY i.inhrelid, i.inhparent),
            ARRAY(SELECT concat_ws(':', a.attnum, a.attname, a.atttypid, a.atttypmod, (
                    SELECT d.oid FROM pg_attrdef d
                    WHERE a.attgenerated <> '' AND (d.adrelid, d.adnum) = (a.attrelid, a.attnum)))
                FROM pg_attribute a WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
                ORDER BY a.attnum)) AS print
    FROM family f JOIN pg_class c ON c.oid = f.oid
        LEFT JOIN pg_publication p ON p.pubname = $3::text::name,
        LATERAL (SELECT c.oid || ARRAY(SELECT pg_partition_ancestors(c.oid)::oid)) line(oids),
        LATERAL (
            SELECT array_agg(r.oid ORDER BY r.oid) AS oids,
                bool_or(coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL)
            FROM pg_publication_rel r WHERE r.prpubid = p.oid AND r.prrelid = ANY (line.oids)
        ) entries(oids, is_narrowed)
    ORDER BY f.at, c.oid
"""
_KEYS = """
    SELECT i.indrelid, ARRAY(SELECT a.attname::text FROM pg_attribute a
        WHERE a.attrelid = i.indrelid AND a.attnum = ANY (i.indkey[0:i.indnkeyatts - 1]))
    FROM pg_index i WHERE i.indrelid = ANY ($1::oid[]) AND i.indisvalid AND i.indimmediate
        AND (i.indisprimary OR i.indisreplident)
"""
# The labels and members of each type that a table's values can hold, however deep.
_TYPES = """
    WITH RECURSIVE used(relation, type) AS (
        SELECT attrelid, atttypid FROM pg_attribute
        WHERE attrelid = ANY ($1::oid[]) AND atttypid >= 16384::oid
        UNION SELECT u.relation, part.oid FROM used u JOIN pg_type t ON t.oid = u.type, LATERAL (
            VALUES (t.typbasetype), (t.typelem)
            UNION ALL SELECT a.atttypid FROM pg_attribute a WHERE a.attrelid = t.typrelid
            UNION ALL SELECT r.rngsubtype FROM pg_range r
                WHERE t.oid::text IN (r.rngtypid::text, to_jsonb(r) ->> 'rngmultitypid')) part(oid)
        WHERE part.oid >= 16384::oid)
    SELECT u.relation, string_agg(concat(t.oid,
        ARRAY(SELECT concat(e.enumlabel, ':', e.xmin) FROM pg_enum e WHERE e.enumtypid = t.oid
            ORDER BY e.oid),
        ARRAY(SELECT concat_ws(':', a.attnum, a.attname, a.atttypid) FROM pg_attribute a
            WHERE a.attrelid = t.typrelid AND a.attnum > 0 ORDER BY a.attnum)), ' ' ORDER BY t.oid)
    FROM used u JOIN pg_type t ON t.oid = u.type GROUP BY u.relation
"""
_AGAIN = "(`offtake source prereqs` publishes what it safely can)"


@dataclass(frozen=True)
class LoggedTable:
    # Those under which its changes arrive: its own, or its partitions'.
    oids: tuple[int, ...]
    fingerprint: str
    estimated_rows: int | None
    refusal: str | None  # why the log cannot serve it


def capture_of(step: Step) -> Capture:
    assert step.capture is not None
    return step.capture


async def describe_tables(session: PostgresSession, steps: Sequence[Step]) -> list[LoggedTable]:
    """One for each step, as the session's snapshot has them."""
    members = await session.fetch(
        _MEMBERS,
        [step.namespace or DEFAULT_NAMESPACE for step in steps],
        [step.relation for step in steps],
        publication_of(capture_of(steps[0]).source),
    )
    families, keys = defaultdict(list), defaultdict(list)
    for member in members:
        families[member["at"]].append(member)
    roots = [member["oid"] for member in members if member["is_root"]]
    types = dict(map(tuple, await session.fetch(_TYPES, roots)))
    for oid, names in await session.fetch(_KEYS, roots):
        keys[oid].append(set(names))
    tables = []
    for at, step in enumerate(steps, 1):
        family = families[at]
        root = next((member for member in family if member["is_root"]), None)
        if root is None:
            tables.append(LoggedTable((), "", None, "it is gone"))
            continue
        leaves = [member for member in family if member["kind"] != "p"]
        estimates = [leaf["estimate"] for leaf in leaves]
        prints = [*(member["print"] for member in family), types.get(root["oid"], "")]
        tables.append(
            LoggedTable(
                tuple(leaf["oid"] for leaf in leaves),
                "\n".join(prints),
                None if -1 in estimates else sum(estimates),
                _refusal(root, leaves, set(capture_of(step).key), keys[root["oid"]]),
            )
        )
    return tables


def _refusal(root: Any, leaves: list[Any], key: set[str], keys: list[set[str]]) -> str | None:
    if root["kind"] == "r" and len(leaves) > 1:
        return "other tables inherit from it, and its key does not hold across them"
    if not all(leaf["is_logged"] and leaf["kind"] == "r" for leaf in leaves):
        return "it is unlogged or foreign"
    if root["row_security"]:
        return "row security can hide or show its rows with nothing in the log"
    if key not in keys:
        return "its key is deferrable, or is neither its primary key nor its replica identity"
    if key & set(root["unusable"]):
        return "a field of its key is generated, or of a type that this login cannot look up"
    if not all(key <= set(leaf["identity"] or ()) for leaf in leaves):
        return "its replica identity does not hold its key"
    if not all(leaf["is_published"] for leaf in leaves):
        return f"it is not in the source's publication {_AGAIN}"
    if any(leaf["is_narrowed"] for leaf in leaves):
        return "the publication has a row filter or a column list for it"
    return None
