"""What a database's owner must run, and the rule for which tables are safe to publish."""

import hashlib
import re
from collections.abc import Sequence

from offtake.model.capture import CaptureScope, Prerequisite
from offtake.model.names import EVERY, Part, path_of, quoted, split_name

_NAME_BYTES = 63

# The columns that the log gives of a row of `{0}` as it was, or NULL. With none, publishing the
# table would make its UPDATEs and DELETEs fail. So would a generated one, from PostgreSQL 18.
IDENTITY = """(
      SELECT array_agg(a.attname::text) FROM pg_attribute a
      WHERE a.attrelid = {0}.oid AND a.attnum > 0 AND NOT a.attisdropped
        AND ({0}.relreplident = 'f' OR EXISTS (
          SELECT FROM pg_index i
          WHERE i.indrelid = {0}.oid AND i.indisvalid AND i.indimmediate
            AND a.attnum = ANY (i.indkey[0:i.indnkeyatts - 1])
            AND CASE {0}.relreplident
              WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END))
      HAVING bool_and(a.attgenerated = '') OR ({0}.relreplident = 'f'
        AND current_setting('server_version_num')::int < 180000))"""

# The server chooses, since only it knows the keys, and the login may not exist yet. A partitioned
# table needs a primary key: a later partition is published with it, and inherits no other identity.
_PUBLISH = """\
DO {tag}
DECLARE
  publication CONSTANT name := {name};
  t record;
BEGIN
  IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = publication) THEN
    EXECUTE format('CREATE PUBLICATION %I', publication);
  END IF;
  FOR t IN
    SELECT c.oid::regclass AS name,
      EXISTS (SELECT FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
        WHERE p.pubname = publication AND r.prrelid = c.oid) AS published,
      (c.relkind = 'p' OR NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid))
      AND EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indimmediate
        AND (indisprimary OR indisreplident AND c.relkind = 'r'))
      AND NOT EXISTS (SELECT FROM pg_class m
        WHERE m.oid IN (SELECT c.oid UNION SELECT relid FROM pg_partition_tree(c.oid))
          AND m.relkind <> 'p' AND (m.relpersistence <> 'p' OR {identity} IS NULL)) AS safe
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p') AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
      AND ({chosen})
  LOOP
    IF t.safe AND NOT t.published THEN
      EXECUTE format('ALTER PUBLICATION %I ADD TABLE ONLY %s', publication, t.name);
    ELSIF t.published AND NOT t.safe THEN
      EXECUTE format('ALTER PUBLICATION %I DROP TABLE ONLY %s', publication, t.name);
    END IF;
    IF NOT t.safe THEN
      RAISE NOTICE '% is not safe to publish, so each sync will copy it whole.', t.name;
    END IF;
  END LOOP;
END {tag};"""
_OWN_PARTITION = """EXISTS (
          SELECT FROM pg_inherits i JOIN pg_class p ON p.oid = i.inhparent
          WHERE i.inhrelid = c.oid AND p.relkind = 'p' AND p.relnamespace = c.relnamespace)"""
_LIMIT = """\
-- A slot that is never read keeps the log until the disk is full. Past this much, the server
-- gives the slot up, and the next sync reads its tables whole. It holds for every slot, a
-- standby's too. Skip it if you have set your own.
ALTER SYSTEM SET max_slot_wal_keep_size = '10GB';"""


def publication_of(source: str) -> str:
    """Every lake of the source may share it."""
    name = f"offtake_{source}"
    if len(name.encode()) <= _NAME_BYTES:
        return name
    return f"{name[: _NAME_BYTES - 9]}_{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def setup(scope: CaptureScope, user: str) -> list[Prerequisite]:
    login = quoted('"', user)
    return [
        Prerequisite(
            step="log_settings",
            description="As a superuser, or in your provider's settings. If wal_level was not"
            " logical, restart the server afterwards.",
            sql=(
                "ALTER SYSTEM SET wal_level = logical;",
                *_LIMIT.split("\n"),
                "SELECT pg_reload_conf();",
            ),
        ),
        Prerequisite(
            step="log_access",
            description=f"Let {user} read the log. On RDS, grant it rds_replication instead.",
            sql=(f"ALTER ROLE {login} REPLICATION;",),
        ),
        Prerequisite(
            step="publication",
            description="As the tables' owner, publish those that have a usable key. Run it again"
            " for new tables.",
            sql=tuple(_publish(scope).split("\n")),
        ),
    ]


def _publish(scope: CaptureScope) -> str:
    chosen = [_named(scope.tables)] if scope.tables else []
    if scope.schemas:
        schemas = ", ".join(_text(".".join(path_of(each))) for each in scope.schemas)
        tests = [] if EVERY in scope.schemas else [f"n.nspname IN ({schemas})"]
        tests += (f"NOT {each}" for each in (*map(_matching, scope.exclude), _OWN_PARTITION))
        chosen.append("\n        AND ".join(tests))
    where, name = "\n        OR ".join(chosen) or "false", _text(publication_of(scope.source))
    tag = "$offtake$"
    while tag in where + name:  # a table's name may hold anything
        tag = f"{tag[:-1]}_$"
    return _PUBLISH.format(tag=tag, name=name, identity=IDENTITY.format("m"), chosen=where)


def _named(tables: Sequence[tuple[str, ...]]) -> str:
    pairs = (", ".join(map(_text, ("public", *path)[-2:])) for path in tables)
    return f"(n.nspname, c.relname) IN (VALUES {', '.join(f'({pair})' for pair in pairs)})"


def _matching(pattern: str) -> str:
    *namespace, relation = map(_like, split_name(pattern))
    tests = [*(f"n.nspname LIKE {each}" for each in namespace), f"c.relname LIKE {relation}"]
    return f"({' AND '.join(tests)})"


def _like(part: Part) -> str:
    text = part.text.replace("\\", "\\\\").replace("%", "\\%").replace("_", "\\_")
    return _text(text if part.quoted else text.replace(EVERY, "%"))


def _text(value: str) -> str:
    """On one line, whatever the value holds."""
    literal = quoted("'", value)
    escaped = re.sub(r"[\\\x00-\x1f]", lambda match: f"\\x{ord(match[0]):02x}", literal)
    return literal if escaped == literal else f"E{escaped}"
