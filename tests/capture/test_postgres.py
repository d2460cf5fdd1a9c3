"""Change capture from PostgreSQL: what its log does not say, and doing the server no harm."""

import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
from hypothesis import given
from hypothesis import strategies as st

from offtake.connectors.postgres.log.position import Visibility
from offtake.engine.capture import GAP
from offtake.sync.capture import changes, consumer, keys
from tests.capture.cases import LONG, Cases, meanwhile
from tests.capture.postgres import PostgresSubject
from tests.cli.commandline import offtake
from tests.servers.postgres import Postgres, _program
from tests.servers.programs import or_skip, run
from tests.waiting import eventually

SESSIONS = "SELECT count(*) > 0 FROM pg_stat_activity WHERE "
AWAITS_STANDBY = SESSIONS + "wait_event = 'SyncRep'"
AWAITS_WRITERS = SESSIONS + "query ~ '^\\s+SELECT ARRAY.*pg_locks'"


@pytest.fixture
def subject(postgres_db, tmp_path):
    (root := tmp_path / "subject").mkdir()  # a service has its own folders beside it
    return PostgresSubject(postgres_db, root)


@pytest.fixture(scope="module")
def own_server():
    """For tests that change its settings or restart it. Each leaves it as it found it."""
    with or_skip(), Postgres() as server:
        # So that the log's transaction ids are not those of snapshots.
        server.stop()
        run([_program("pg_resetwal"), "--epoch=5", "data"], **server._as_owner())
        server.start()
        yield server


@pytest.fixture
def alone(own_server, tmp_path):
    with own_server.database() as database:
        subject = PostgresSubject(database, tmp_path)
        subject.create("t")
        subject.insert("t", (1, 10, "a"), (2, 20, "b"))
        subject.capture("t").sync()
        yield subject
        subject.execute("ALTER SYSTEM RESET ALL; SELECT pg_reload_conf()")


def setting(subject, name, value):
    subject.execute(f"ALTER SYSTEM SET {name} = '{value}'; SELECT pg_reload_conf()")
    wait_for(subject, f"SELECT current_setting('{name}') = '{value}'")


def holds(subject, query):
    return subject.execute(query).strip() == "t"


def wait_for(subject, query):
    anyio.run(eventually, lambda: holds(subject, query), 30)


class TestPostgres(Cases):
    pass


PLAIN = "CREATE TABLE {t} (id int PRIMARY KEY, v int); INSERT INTO {t} VALUES (1, 1), (12, 2);"
PARTED = """
    CREATE TABLE {t} (id int PRIMARY KEY, v int) PARTITION BY RANGE (id);
    CREATE TABLE {t}_a PARTITION OF {t} FOR VALUES FROM (0) TO (10);
    CREATE TABLE {t}_b (v int, id int PRIMARY KEY);
    ALTER TABLE {t} ATTACH PARTITION {t}_b FOR VALUES FROM (10) TO (20);
    INSERT INTO {t} VALUES (1, 1), (12, 2);"""
LABELLED = """
    CREATE TYPE {t}_e AS ENUM ('a'); CREATE TYPE {t}_c AS (e {t}_e[]);
    CREATE TABLE {t} (id int PRIMARY KEY, v {t}_c); INSERT INTO {t} VALUES (1, ROW('{{a}}'));"""
UNPUBLISHED = """ALTER PUBLICATION offtake_shop DROP TABLE {t}; {0};
    ALTER PUBLICATION offtake_shop ADD TABLE {t}"""
SILENT = {
    "added": (PLAIN, "ALTER TABLE {t} ADD c int DEFAULT 7"),
    "rewritten": (PLAIN, "ALTER TABLE {t} ALTER v TYPE int USING v * 100"),
    "readded": (PLAIN, "ALTER TABLE {t} DROP v; ALTER TABLE {t} ADD v int"),
    "replaced": (PLAIN, "DROP TABLE {t};" + PLAIN.replace("12", "13")),
    "unpublished": (PLAIN, UNPUBLISHED.replace("{0}", "DELETE FROM {t}")),
    "unlogged": (
        PLAIN,
        UNPUBLISHED.replace(
            "{0}", "ALTER TABLE {t} SET UNLOGGED; DELETE FROM {t}; ALTER TABLE {t} SET LOGGED"
        ),
    ),
    "other_identity": (
        PLAIN + "ALTER TABLE {t} ALTER v SET NOT NULL; CREATE UNIQUE INDEX {t}_v ON {t} (v);",
        """ALTER TABLE {t} REPLICA IDENTITY USING INDEX {t}_v; DELETE FROM {t} WHERE id = 1;
        ALTER TABLE {t} REPLICA IDENTITY DEFAULT""",
    ),
    "emptied": (PARTED, "TRUNCATE {t}_a"),
    "detached": (PARTED, "ALTER TABLE {t} DETACH PARTITION {t}_a"),
    "attached": (
        PARTED,
        """CREATE TABLE {t}_c (LIKE {t}); INSERT INTO {t}_c VALUES (25, 0);
        ALTER TABLE {t} ATTACH PARTITION {t}_c DEFAULT""",
    ),
    "reattached": (
        PARTED,
        """ALTER TABLE {t} DETACH PARTITION {t}_a; UPDATE {t}_a SET v = 9;
        ALTER TABLE {t} ATTACH PARTITION {t}_a FOR VALUES FROM (0) TO (10)""",
    ),
    "relabelled": (LABELLED, "ALTER TYPE {t}_e RENAME VALUE 'a' TO 'b'"),
    "member": (LABELLED, "ALTER TYPE {t}_c ADD ATTRIBUTE more int"),
    "inherited": (PLAIN, "CREATE TABLE {t}_a () INHERITS ({t}); INSERT INTO {t}_a VALUES (5, 5)"),
}


def test_what_the_log_does_not_say_has_only_that_table_read_again(subject):
    subject.execute("".join(made.format(t=name) for name, (made, _) in SILENT.items()))
    subject.execute(PARTED.format(t="t"))
    subject.capture("t", *SILENT).sync()
    subject.execute(";".join(change.format(t=name) for name, (_, change) in SILENT.items()))
    subject.execute("UPDATE t SET id = 15 WHERE id = 1; UPDATE t_b SET v = 3; ANALYZE; VACUUM")
    subject.sync()
    assert [name for name in SILENT if not subject.whole(name)] == []
    assert subject.changes("t") == ([12, 15], [1])
    subject.assert_equal()


# A type, and three of its values.
KEYS = [
    ("int8", "-9223372036854775808", "0", "9223372036854775807"),
    ("numeric", "NaN", "1.50", "123456789012345678901234567890.000000000001"),
    ("float8", "-0", "1e-300", "Infinity"),
    ("float4", "0.1", "NaN", "3.4e38"),
    ("money", "1.10", "-2000.00", "0"),
    ("text", "", 'NULL"\\{,} \n\x01\x02é😀', "NULL"),
    ("char(4)", "a", "", "abcd"),
    ('varchar(4) COLLATE "C"', "a ", "a", "A"),
    ("bytea", "\\x00", "\\x", "\\xff0a5c"),
    ("uuid", *(f"{digit * 8}-0000-0000-0000-000000000000" for digit in "0af")),
    ("date", "infinity", "0044-03-15 BC", "12000-01-01"),
    ("timestamp", "-infinity", "2024-01-01 00:00:00.000001", "0001-01-01 BC"),
    ("timestamptz", "2024-01-01 00:00+05:30", "infinity", "1800-01-01 00:00Z"),
    ("time", "24:00", "00:00", "01:02:03.5"),
    ("timetz", "01:00+02", "01:00+03", "01:00-02:30"),
    ("interval", "1 month", "-1 day 1 second", "0"),
    ("inet", "10.0.0.1", "10.0.0.0/8", "::1"),
    ("macaddr", *(f"08:00:2b:01:02:0{digit}" for digit in "123")),
    ("bit(3)", "101", "000", "111"),
    ("varbit", "", "0", "00"),
    ("jsonb", '{"a": 1.0}', "null", '"\\n"'),
    ("int[]", "{}", "{{1,2},{3,NULL}}", "[2:2]={7}"),
    ("bytea[]", '{"\\\\x00"}', "{}", "{NULL}"),
    ("int4range", "empty", "[1,2)", "(,5)"),
    ("mood", "sad", "ok", "it's"),
    ("mild", "sad", "ok", "it's"),
    ("pair", "(1,)", '(,"a b")', "(,)"),
    ("ext.citext", "Ab", "é", "c"),
    ("oid", "0", "1", "4294967295"),
    ('"char"', "a", "b", "c"),
]


def test_keys_of_every_type_are_found_and_are_spelled_as_in_rows(subject):
    script = """
        CREATE TYPE mood AS ENUM ('sad', 'ok', 'it''s'); CREATE DOMAIN mild AS mood;
        CREATE TYPE pair AS (a int, b text); CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext;
    """
    changed = ""
    for at, (type_, a, b, c) in enumerate(KEYS):
        script += f"""
            CREATE TABLE k{at} (v int, id {type_} PRIMARY KEY,
                w int GENERATED ALWAYS AS (v * 2) STORED);
            INSERT INTO k{at} VALUES (1, $${a}$$), (2, $${b}$$);"""
        changed += f"""UPDATE k{at} SET id = $${c}$$ WHERE v = 1;
            UPDATE k{at} SET v = 3 WHERE v = 2;"""
    subject.execute(script)
    # The log writes keys by the settings of whoever reads it.
    subject.execute(f"""ALTER DATABASE {subject.database.name} SET datestyle = 'SQL, DMY';
        ALTER DATABASE {subject.database.name} SET extra_float_digits = -3""")
    names = [f"k{at}" for at in range(len(KEYS))]
    subject.capture(*names).sync()
    subject.execute(changed)
    manifest = subject.sync()
    assert not any(map(subject.whole, names))
    assert [entry["rowCount"] for entry in manifest["deletes"]] == [1] * len(KEYS)
    subject.assert_equal()


def test_keys_that_are_composite_collated_or_out_of_line(subject, monkeypatch):
    monkeypatch.setattr(keys, "BATCH_KEYS", 1)
    subject.execute(f"""
        CREATE COLLATION folded (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
        CREATE TABLE t (b bool, v int, a text COLLATE folded, n numeric, PRIMARY KEY (n, a, b));
        INSERT INTO t VALUES (true, 1, 'x', 1.0), (false, 2, 'x', 1.0), (true, 3, 'y', 1.0);
        CREATE TABLE long (a text, b int, v int, PRIMARY KEY (a, b));
        INSERT INTO long VALUES ('{LONG[:2500]}', 1, 1), ('{LONG[:2500]}', 2, 2);
        CREATE TABLE whole (v text, id int PRIMARY KEY); ALTER TABLE whole REPLICA IDENTITY FULL;
        INSERT INTO whole VALUES ('{LONG}', 1), (NULL, 2);
        CREATE TABLE own (id int NOT NULL, v int); CREATE UNIQUE INDEX i ON own (id) INCLUDE (v);
        ALTER TABLE own REPLICA IDENTITY USING INDEX i; INSERT INTO own VALUES (1, 1)""")
    subject.capture("t", "long", "whole", {"name": "own", "key": ["id"]}).sync()
    subject.execute("""
        UPDATE t SET a = 'X' WHERE v = 1; UPDATE t SET n = 1.00 WHERE v = 3;
        UPDATE long SET b = 3 WHERE b = 1; UPDATE long SET v = 9 WHERE b = 2;
        UPDATE whole SET id = id + 10; UPDATE own SET id = 2""")
    assert subject.sync()["rowCount"] == 7
    assert not any(map(subject.whole, ("t", "long", "whole", "own")))
    subject.assert_equal()


def test_triggers_and_cascades_are_followed_and_what_has_no_log_is_copied(subject):
    subject.execute("""
        CREATE TABLE t (id int PRIMARY KEY, v int UNIQUE); INSERT INTO t VALUES (1, 1), (2, 2);
        CREATE TABLE child (id int PRIMARY KEY REFERENCES t ON DELETE CASCADE);
        CREATE TABLE trail (id int PRIMARY KEY); INSERT INTO child VALUES (1), (2);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN INSERT INTO trail VALUES (OLD.id); RETURN NULL; END';
        CREATE TRIGGER g AFTER DELETE ON t FOR EACH ROW EXECUTE FUNCTION note();
        CREATE MATERIALIZED VIEW kept AS TABLE t; CREATE UNIQUE INDEX ON kept (id);
        CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
        CREATE FOREIGN TABLE far (id int) SERVER files OPTIONS (filename 'PG_VERSION')""")
    copied = [{"name": name, "key": ["id"]} for name in ("kept", "far")]
    copied.append({"name": "t", "as": "by_other_key", "key": ["v"]})
    subject.capture("child", "trail", *copied).sync()
    subject.execute("DELETE FROM t WHERE id = 1; REFRESH MATERIALIZED VIEW CONCURRENTLY kept")
    subject.sync()
    assert (subject.changes("child"), subject.changes("trail")) == (([], [1]), ([1], []))
    assert all(map(subject.whole, ("kept", "far", "by_other_key")))
    subject.assert_equal()


def test_many_keys_have_the_table_read_whole(subject, monkeypatch):
    monkeypatch.setattr(changes, "FEW_KEYS", 10)
    subject.execute("CREATE TABLE t AS SELECT generate_series(1, 100) id, 0 n")
    subject.execute("ALTER TABLE t ADD PRIMARY KEY (id); ANALYZE t")
    subject.capture("t").sync()
    subject.execute("UPDATE t SET n = 1 WHERE id <= 50")
    assert subject.sync()["rowCount"] == 50
    subject.execute("UPDATE t SET n = 2 WHERE id <= 51")
    assert subject.sync()["rowCount"] == 100


def test_the_prerequisites_are_enough_for_a_login_with_no_rights_and_fail_no_write(alone):
    alone.project.state("reset")
    alone.execute("""
        DROP PUBLICATION offtake_shop; CREATE ROLE "it's me" LOGIN PASSWORD 'pw';
        GRANT SELECT ON t TO "it's me";
        CREATE SCHEMA "$offtake$"; CREATE TABLE "$offtake$"."a'\\%b" (id int PRIMARY KEY);
        CREATE TABLE keyless (id int); CREATE TABLE deferred (id int PRIMARY KEY DEFERRABLE);
        CREATE UNLOGGED TABLE unlogged (id int PRIMARY KEY); CREATE VIEW seen AS SELECT id FROM t;
        CREATE TABLE nothing (id int PRIMARY KEY); ALTER TABLE nothing REPLICA IDENTITY NOTHING;
        CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE child () INHERITS (parent);
        CREATE TABLE tmp_1 (id int PRIMARY KEY);""")
    alone.execute(PARTED.format(t="p") + PARTED.format(t="q"))
    alone.execute("""
        ALTER TABLE q_b REPLICA IDENTITY NOTHING;
        CREATE TABLE growing (id int NOT NULL) PARTITION BY LIST (id);
        CREATE UNIQUE INDEX i ON growing (id);
        ALTER TABLE growing REPLICA IDENTITY USING INDEX i""")
    login = {"userName": "it's me", "password": "pw"}
    read = {"schemas": ["public"], "exclude": ["tmp_*"], "tables": ['"$offtake$"."a\'\\%b"']}
    folder = alone.project.on_connection(alone.connection() | login).folder
    assert "may not read the server's log" in offtake("source", "test", folder, status=1).stdout
    alone.project.declare(read=read)
    script = offtake("source", "prereqs", alone.project.folder).stdout
    alone.execute(script + script)
    published = alone.execute("SELECT tablename FROM pg_publication_tables ORDER BY 1")
    assert published.split() == ["a'\\%b", "p_a", "p_b", "t"]
    report = offtake("source", "test", alone.project.folder).stdout
    assert "its replica identity does not hold its key" in report
    alone.sync()
    # A new partition is published with its parent, but does not get its replica identity.
    alone.execute("CREATE TABLE growing_a PARTITION OF growing DEFAULT")
    for name in [
        "keyless",
        "deferred",
        "unlogged",
        "nothing",
        "parent",
        "child",
        "growing",
        "p",
        "q",
        "t",
    ]:
        alone.execute(f"""INSERT INTO {name} (id) VALUES (16), (17);
            UPDATE {name} SET id = 18 WHERE id = 17; DELETE FROM {name} WHERE id = 18""")
    alone.execute("UPDATE child SET id = 19")
    alone.sync()
    assert all(map(alone.whole, ("keyless", "seen", "deferred", "unlogged", "parent", "q")))
    assert alone.changes("p") == alone.changes("t") == ([16], [17, 18])
    alone.assert_equal()


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("SET TABLE t WHERE (id > 1)", "row filter"),
        ("SET TABLE t (id)", "column list"),
        ("DROP TABLE t", "not in the source's publication"),
    ],
)
def test_a_table_that_is_not_all_published_is_copied_whole(alone, change, reason):
    alone.execute(f"ALTER PUBLICATION offtake_shop {change}; DELETE FROM t WHERE id = 1")
    alone.sync()
    assert reason in alone.whole()
    assert list(alone.rows()) == [2]
    assert alone.slots() == []  # nothing needs it


def test_a_publication_that_was_narrowed_or_dropped_for_a_while_loses_nothing(alone):
    alone.execute(
        "ALTER PUBLICATION offtake_shop SET (publish = 'insert'); DELETE FROM t WHERE id = 1"
    )
    error = alone.sync(status=1)["error"]
    assert error["code"] == "log_unavailable"
    alone.execute(error["fix"])
    alone.sync()
    assert list(alone.rows()) == [2]
    alone.execute("DROP PUBLICATION offtake_shop; DELETE FROM t")
    assert "no publication offtake_shop" in alone.sync(status=1)["error"]["message"]
    alone.capture("t").sync()
    assert alone.rows() == {}
    alone.insert("t", (5, 0, ""))
    alone.sync()
    assert alone.changes() == ([5], [])


def test_a_write_from_before_its_table_was_published_is_waited_for(alone):
    alone.create("u")
    with alone.writer() as writer:
        writer.begin()
        writer.insert("u", (1, 0, ""))
        syncing = threading.Thread(target=alone.capture("t", "u").sync)
        syncing.start()
        wait_for(alone, AWAITS_WRITERS)
        writer.commit()
    syncing.join()
    alone.sync()
    assert list(alone.rows("u")) == [1]


def test_rows_that_a_policy_hides_are_not_taken_on_trust(alone):
    alone.execute("""
        CREATE ROLE guarded LOGIN REPLICATION PASSWORD 'pw'; GRANT SELECT ON t TO guarded;
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY p ON t USING (id = 1)""")
    login = alone.connection() | {"userName": "guarded", "password": "pw"}
    alone.project.on_connection(login)
    assert "Row security" in alone.sync(status=1)["error"]["message"]
    alone.project.on_connection(login | {"options": {"rowSecurity": True}}).sync()
    alone.execute("ALTER POLICY p ON t USING (id = 2)")
    alone.sync()
    assert list(alone.rows()) == [2]


def test_a_commit_that_waits_for_a_standby_lands_once_when_it_can_be_seen(alone):
    setting(alone, "synchronous_standby_names", "absent")
    waiting = threading.Thread(target=alone.insert, args=("t", (3, 0, "")))
    waiting.start()
    wait_for(alone, AWAITS_STANDBY)
    alone.execute("SET synchronous_commit = off; DELETE FROM t WHERE id = 1")
    alone.sync()
    assert alone.changes() == ([], [1])
    setting(alone, "synchronous_standby_names", "")
    waiting.join()
    alone.sync()
    assert alone.changes() == ([3], [])


def test_a_commit_that_is_not_yet_seen_is_waited_for_when_it_lies_in_a_gap(alone):
    """A new slot starts after it, as one that is made beside busy writers may."""
    setting(alone, "synchronous_standby_names", "absent")
    with ThreadPoolExecutor() as pool:
        pool.submit(alone.insert, "t", (3, 0, ""))
        wait_for(alone, AWAITS_STANDBY)
        alone.execute("""SELECT pg_replication_slot_advance(slot_name, pg_current_wal_lsn())
            FROM pg_replication_slots WHERE database = current_database()""")
        syncing = pool.submit(alone.sync)
        anyio.run(eventually, lambda: syncing.done() or holds(alone, AWAITS_WRITERS), 30)
        setting(alone, "synchronous_standby_names", "")
    assert alone.whole() == GAP
    alone.sync()
    assert sorted(alone.rows()) == [1, 2, 3]


def test_the_log_is_released_on_an_idle_table_and_by_one_that_is_no_longer_listed(alone):
    alone.create("u")
    alone.capture("t", "u").sync()
    alone.capture("t")
    alone.database.server.sql("", "CREATE TABLE busy AS SELECT generate_series(1, 100000)")
    end = alone.execute("SELECT pg_current_wal_lsn()").strip()
    assert alone.sync()["logHeldBytes"] > 1_000_000
    assert alone.changes() == ([], [])
    assert alone.confirmed_since(end)
    for _ in range(2):  # the server lets go at its next record of running transactions
        alone.execute("CHECKPOINT")
        alone.sync()
    assert "of log" in alone.project.run("sync").stdout
    assert alone.sync()["logHeldBytes"] < 100_000


def test_no_slot_is_left_by_a_reset_or_by_a_source_that_stops_capturing(alone):
    assert len(alone.slots()) == 1
    alone.project.state("reset")
    assert alone.slots() == []
    alone.sync()
    alone.project.declare(incremental=None).sync()
    assert alone.slots() == []


def test_a_sync_that_was_planned_before_a_reset_leaves_no_slot(alone):
    with meanwhile("offtake.sync.local.run_job", lambda: alone.project.state("reset")):
        assert alone.sync(status=1)["error"]["code"] == "overtaken"
    assert alone.slots() == []


def test_a_command_waits_longer_than_a_sink_for_the_slot_to_move(alone, monkeypatch):
    """The server reads all the log that a slot passes, and a move that is cut short is undone."""
    monkeypatch.setattr(consumer, "_SINK_SECONDS", 1e-9)
    alone.delete("t", 1)
    end = alone.execute("SELECT pg_current_wal_lsn()").strip()
    alone.sync()
    assert alone.confirmed_since(end)


def test_a_slot_that_the_server_gave_up_is_made_again(alone):
    setting(alone, "max_slot_wal_keep_size", "0")
    alone.execute("DELETE FROM t WHERE id = 1; SELECT pg_switch_wal(); CHECKPOINT;" * 2)
    wait_for(alone, "SELECT bool_or(wal_status = 'lost') FROM pg_replication_slots")
    setting(alone, "max_slot_wal_keep_size", "-1")
    alone.sync()
    assert "no longer holds" in alone.whole()
    assert list(alone.rows()) == [2]


def test_a_restart_goes_on_and_a_missing_setting_is_named(alone):
    server = alone.database.server
    alone.delete("t", 1)
    server.stop()
    server.start()
    alone.sync()
    assert alone.changes() == ([], [1])
    alone.project.state("reset")
    alone.execute("ALTER SYSTEM SET wal_level = replica")
    server.stop()
    server.start()
    try:
        assert "wal_level is replica" in alone.sync(status=1)["error"]["message"]
    finally:
        alone.execute("ALTER SYSTEM RESET ALL")
        server.stop()
        server.start()


@pytest.mark.parametrize("promoted", [False, True])
def test_a_restored_disk_or_a_promoted_standby_is_read_again(alone, promoted):
    server = alone.database.server
    data, copy = server.directory / "data", server.directory / "copy"
    server.stop()
    shutil.copytree(data, copy)
    server.start()
    alone.delete("t", 1)
    alone.sync()
    server.stop()
    shutil.rmtree(data)
    copy.rename(data)
    if promoted:
        (data / "standby.signal").touch()
    server._hand_over()
    server.start()
    if promoted:
        assert "standby" in alone.sync(status=1)["error"]["message"]
        alone.execute("SELECT pg_promote()")
    # It runs on past the position that the lake has.
    alone.execute("UPDATE t SET n = n + 1 WHERE id = 2;" * 100)
    alone.sync()
    assert "another, or was restored" in alone.whole()
    assert sorted(alone.rows()) == [1, 2]


def test_it_works_through_a_pooler(pgbouncer_db, tmp_path):
    subject = PostgresSubject(pgbouncer_db, tmp_path)
    subject.create("t")
    subject.capture("t").sync()
    subject.insert("t", (1, 0, ""))
    subject.sync()
    assert subject.changes() == ([1], [])


@given(st.integers(2**31, 2**40), st.integers(-(2**31), 2**31 - 1))
def test_a_transaction_id_is_placed_in_its_epoch(xmax, distance):
    snapshot = Visibility(xmax, xmax, frozenset())
    assert snapshot.widened((xmax + distance) % 2**32) == xmax + distance
