"""A PostgreSQL table whose parts a test can hold half-way, and whose bytes sent it counts."""

import json

from offtake.testing.proxy import Proxy
from tests.cluster.source import SOURCE, Gate
from tests.servers.server import unique_name
from tests.snapshots.family import repeating

ROWS = 10_000
PARTS = 20
ROW_BYTES = 650
# A policy is the only code that a scan of a plain table runs.
_TABLE = f"""
    CREATE TABLE account (id int PRIMARY KEY, balance int, pad text);
    INSERT INTO account SELECT n, 0, repeat(md5(n::text), 20) FROM generate_series(1, {ROWS}) n;
    ALTER TABLE account ENABLE ROW LEVEL SECURITY;
    CREATE POLICY slow ON account USING (
        CASE WHEN id = ANY (ARRAY[{{}}]) AND current_query() LIKE 'COPY%' THEN pass_gate()
        ELSE true END);
"""
_HELD = """
    SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'
    ORDER BY backend_start
"""


class SlowTable:
    """Each of the `held` parts waits near its end until the gate opens."""

    def __init__(self, database, proxy: Proxy, held):
        role, size = unique_name(), ROWS // PARTS
        rows = ", ".join(str((part + 1) * size - 10) for part in held)
        database.sql(SOURCE + _TABLE.format(rows))
        database.sql(f"CREATE ROLE {role} LOGIN PASSWORD 'pw' IN ROLE pg_read_all_data")
        login = {"userName": role, "password": "pw", "options": {"rowSecurity": True}}
        self.connection = database.connection() | login | {"port": proxy.port}
        self.gate = Gate(database)
        self._database = database
        self._proxy = proxy

    @property
    def times_sent(self):
        """Catalog queries and all."""
        return self._proxy.received / (ROWS * ROW_BYTES)

    def end_session(self, age):
        """Of those at the gate. The oldest, 0, is the one that took the snapshot."""
        pid = self._database.sql(_HELD).split()[age]
        self._database.sql(f"SELECT pg_terminate_backend({pid}, 5000)")

    def busy(self):
        """Money moves between the first and the last row, so at any one moment the sum is 0."""
        move = "UPDATE account SET balance = balance + CASE id WHEN 1 THEN 1 ELSE -1 END"
        return repeating(self._database, f"{move} WHERE id IN (1, {ROWS})", pause=0.02)


def is_one_moment(data):
    rows = [*map(json.loads, data.splitlines())]
    assert sorted(row["id"] for row in rows) == [*range(1, ROWS + 1)]
    return sum(row["balance"] for row in rows) == 0
