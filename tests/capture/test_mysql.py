"""Change capture from MySQL and MariaDB: every form of their log, and what it leaves out."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import anyio
import pytest

from offtake.documents import json
from offtake.engine.capture import GAP, OTHER_SERVER, TRUNCATED
from tests.capture.cases import Cases
from tests.capture.mysql import MysqlSubject
from tests.capture.mysql_keys import key_types
from tests.cli.commandline import offtake
from tests.mirrors.mirrored import Mirrored
from tests.servers.mysql import LoggedMariaDb
from tests.servers.programs import or_skip
from tests.waiting import eventually

LAX = "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00';"


@pytest.fixture(params=["logged_mariadb", "logged_mysql"])
def subject(request, tmp_path):
    server = request.getfixturevalue(request.param)
    (root := tmp_path / "subject").mkdir()  # a service has its own folders beside it
    with server.database() as database:
        subject = MysqlSubject(database, root)
        subject.execute("FLUSH BINARY LOGS")  # a first sync reads all of the newest file
        yield subject


def begun(subject):
    subject.create("t")
    subject.insert("t", (1, 10, "a"), (2, 20, "b"))
    subject.capture("t").sync()
    return subject


def whole_tables(subject):
    extents = subject.project.manifest["extents"]
    return {name: extent["reason"] for name, extent in extents.items() if extent["whole"]}


def refusal(subject):
    """What a sync says, which `source test` must say too."""
    project = subject.project
    tested = offtake("source", "test", project.folder, env=project.env, status=1)
    return project.run("sync", status=1).stderr, tested.stdout + tested.stderr


class TestMysql(Cases):
    pass


def test_keys_of_every_type_are_found_and_spelled_as_a_read_spells_them(subject):
    types = list(key_types(subject.is_mariadb))
    tables = {f"alone{at}": [each] for at, each in enumerate(types)}
    tables |= {f"together{at}": types[at::7] for at in range(7)}
    create, fill = LAX, LAX
    for name, columns in tables.items():
        listed = "".join(f"id{at} {column[0]} NOT NULL, " for at, column in enumerate(columns))
        key = [column[1].replace("id", f"id{at}") for at, column in enumerate(columns)]
        create += f"CREATE TABLE {name} ({listed} n INT, PRIMARY KEY ({', '.join(key)}));"
        for n in range(max(len(values) for *_, values in columns)):
            row = "".join(f"{values[n % len(values)]}, " for *_, values in columns)
            fill += f"INSERT INTO {name} VALUES ({row} {n});"
    subject.execute(create + fill)
    subject.capture(*tables).sync()
    for change in ("".join(f"DELETE FROM {name};" for name in tables), fill):
        subject.execute(change)
        subject.sync()
        assert whole_tables(subject) == {}
    copied, emptied, refilled = subject.history()
    assert all(copied.values())
    assert not any(emptied.values())
    assert refilled == copied


def test_a_key_that_changes_only_as_its_collation_overlooks_is_replaced(subject):
    subject.execute("""
        CREATE TABLE t (id VARCHAR(5) COLLATE utf8mb4_general_ci PRIMARY KEY);
        INSERT INTO t VALUES ('a'), ('e'), ('z')""")
    subject.capture("t").sync()
    subject.execute("UPDATE t SET id = 'A ' WHERE id = 'a'; REPLACE INTO t VALUES ('é')")
    subject.sync()
    assert subject.changes() == (["A ", "é"], ["a", "e"])


def test_a_declared_key_is_followed_only_if_the_server_keeps_it_unique(subject):
    subject.execute("""
        CREATE TABLE t (n INT PRIMARY KEY, id VARCHAR(5) COLLATE utf8mb4_general_ci, UNIQUE (id));
        CREATE TABLE u (n INT PRIMARY KEY, id VARCHAR(5) COLLATE utf8mb4_general_ci, KEY (id));
        INSERT INTO t VALUES (1, 'a'), (2, 'b'); INSERT INTO u VALUES (1, 'a'), (2, 'A')""")
    subject.capture(*({"name": name, "key": ["id"]} for name in "tu")).sync()
    subject.execute("UPDATE t SET id = 'A' WHERE n = 1; DELETE FROM u WHERE n = 1")
    subject.sync()
    assert subject.changes() == (["A"], ["a"])
    assert "unique index" in subject.whole("u")
    subject.execute("SET binlog_row_image = MINIMAL; DELETE FROM t WHERE n = 2")
    subject.sync()
    subject.assert_equal()
    subject.capture("t").sync()
    assert "settings changed" in subject.whole()


def test_a_key_that_no_query_can_ask_for_has_the_table_read_whole(subject):
    subject.execute("""
        CREATE TABLE day (id DATE PRIMARY KEY); CREATE TABLE label (id ENUM('a') PRIMARY KEY);
        CREATE TABLE vast (id MEDIUMBLOB, PRIMARY KEY (id(3))); CREATE TABLE loose (id INT UNIQUE);
        CREATE TABLE rounded (id FLOAT(7,3) PRIMARY KEY);
        CREATE TABLE emoji (id ENUM('a', '😀') PRIMARY KEY);
        CREATE TABLE plain (id INT PRIMARY KEY) ENGINE = MyISAM""")
    names = ["day", "label", "vast", "rounded", "emoji", "plain"]
    subject.capture(*names, {"name": "loose", "key": ["id"]}).sync()
    subject.execute(f"""{LAX}
        INSERT INTO day VALUES ('2023-02-31'); INSERT INTO label VALUES ('b');
        INSERT INTO vast VALUES (REPEAT('z', 70000)); INSERT INTO loose VALUES (NULL);
        INSERT INTO rounded VALUES (1.001); INSERT INTO emoji VALUES ('😀');
        INSERT INTO plain VALUES (1)""")
    subject.sync()
    assert whole_tables(subject).keys() >= {*names, "loose"} - {"emoji"}
    subject.assert_equal()


def test_every_type_of_column_is_stepped_over_however_a_session_logs_its_rows(subject):
    columns = {spelling: values[0] for spelling, _, values in key_types(subject.is_mariadb)}
    columns |= {"TINYTEXT": "'x'", "LONGBLOB": "'y'", "POINT": "POINT(1, 2)"}
    columns |= {
        f"JSON COMMENT '{n}'": "JSON_OBJECT('a', 1, 'b', REPEAT('z', 99))" for n in range(9)
    }
    json_column = f"c{len(columns) - 1}"
    if subject.is_mariadb:
        columns |= {"VARCHAR(255) CHARSET latin1 COMPRESSED": "REPEAT('a', 200)"}
        columns |= {"TEXT COMPRESSED": "REPEAT('a', 900)"}
        ways = [("log_bin_compress", "ON")]
    else:
        ways = [("binlog_transaction_compression", "ON")]
        ways += [("binlog_row_value_options", "PARTIAL_JSON")]
    ways += [("binlog_row_metadata", "FULL"), ("binlog_checksum", "NONE")]
    names = ", ".join(f"c{at}" for at in range(len(columns)))
    listed = "".join(f"c{at} {spelling} NULL, " for at, spelling in enumerate(columns))
    subject.execute(f"""{LAX}
        CREATE TABLE t ({listed} w INT AS (c0 * 2) VIRTUAL, s INT AS (c0 * 3) STORED,
            hidden INT INVISIBLE
            /*!80013 , KEY ((c1 + 1)) */ /*M! , UNIQUE (c0, c1, s) USING HASH */
        );
        ALTER TABLE t ADD id INT PRIMARY KEY""")
    subject.capture("t").sync()
    kept, gone = [], []
    for way, (name, value) in enumerate([("sql_notes", 1), *ways]):
        with ExitStack() as stack:
            if name == "binlog_row_value_options":
                stack.callback(subject.execute, f"SET GLOBAL {name} = ''")
                subject.execute(f"SET GLOBAL {name} = {value}")
            else:
                stack.enter_context(subject.setting(name, value))
            for at, image in enumerate(["FULL", "MINIMAL", "NOBLOB"]):
                n = 100 * way + 10 * at
                subject.execute(f"""{LAX} SET binlog_row_image = {image};
                    INSERT INTO t (id, {names}) VALUES ({n}, {", ".join(columns.values())});
                    INSERT INTO t (id) VALUES ({n + 1}), ({n + 2});
                    UPDATE t SET {json_column} = JSON_SET({json_column}, '$.a', 2), id = id + 3,
                        c1 = NULL WHERE id IN ({n}, {n + 1});
                    DELETE FROM t WHERE id = {n + 2}""")
                kept += n + 3, n + 4
                gone += n, n + 1, n + 2
    subject.sync()
    assert subject.changes() == (kept, gone)
    assert (subject.rows()[3]["w"], subject.rows()[3]["s"]) == (-256, -384)
    subject.assert_equal()


def test_an_event_of_several_packets_is_joined(subject):
    subject.execute("""
        CREATE TABLE t (a LONGBLOB, b LONGBLOB, id INT PRIMARY KEY);
        INSERT INTO t VALUES (REPEAT('a', 9000000), REPEAT('b', 9000000), 1)""")
    subject.capture({"name": "t", "fields": ["id"]}).sync()
    subject.execute("UPDATE t SET id = 2; INSERT INTO t (id) VALUES (3)")
    subject.sync()
    assert subject.changes() == ([2, 3], [1])


PLAIN = "CREATE TABLE {t} (id INT PRIMARY KEY, v INT); INSERT INTO {t} VALUES (1, 1), (12, 2);"
PARTED = PLAIN.replace(
    "v INT)",
    "v INT) PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (10),"
    " PARTITION b VALUES LESS THAN (20))",
)
OTHER = "CREATE TABLE {t}_new (id INT PRIMARY KEY, v INT); INSERT INTO {t}_new VALUES (5, 5);"
SILENT = {
    "added": (PLAIN, "ALTER TABLE {t} ADD c INT DEFAULT 7 FIRST"),
    "readded": (PLAIN, "ALTER TABLE {t} DROP v; ALTER TABLE {t} ADD v INT"),
    "rounded": (PLAIN, "ALTER TABLE {t} MODIFY v BIT(8); ALTER TABLE {t} MODIFY v INT"),
    "swapped": (PLAIN + OTHER, "RENAME TABLE {t} TO {t}_old, {t}_new TO {t}"),
    "replaced": (PLAIN, "DROP TABLE {t};" + PLAIN.replace("12", "13")),
    "from_afar": (PLAIN, "USE mysql; TRUNCATE {database}.{t}; USE {database}"),
    "emptied": (PARTED, "ALTER TABLE {t} TRUNCATE PARTITION a"),
    "exchanged": (PARTED + OTHER, "ALTER TABLE {t} EXCHANGE PARTITION a WITH TABLE {t}_new"),
    "taken": (
        PARTED.replace("{t}", "{t}_big") + OTHER.replace("_new", ""),
        "ALTER TABLE {t}_big EXCHANGE PARTITION a WITH TABLE {t}",
    ),
    "unlogged": (PLAIN, "SET sql_log_bin = 0; ALTER TABLE {t} ADD c INT; SET sql_log_bin = 1"),
    # As the script that mysqldump writes does, on a server with GTIDs.
    "restored": (
        PLAIN,
        f"SET sql_log_bin = 0; DROP TABLE {{t}}; {PLAIN.replace('12', '13')} SET sql_log_bin = 1",
    ),
}


def test_a_table_is_read_again_after_what_changes_it_with_no_row_events(subject):
    def run(part):
        scripts = (
            case[part].format(t=name, database=subject.database.name).rstrip(";")
            for name, case in SILENT.items()
        )
        subject.execute(";".join(scripts))

    run(0)
    subject.execute(PARTED.format(t="spared"))
    made = subject.execute("SELECT NOW()")
    subject.capture(*SILENT, "spared").sync()
    anyio.run(eventually, lambda: subject.execute("SELECT NOW()") > made)  # in whole seconds
    run(1)
    subject.execute("UPDATE spared SET id = 15 WHERE id = 1; ANALYZE TABLE spared")
    with subject.database.server.database() as elsewhere:
        elsewhere.sql(PLAIN.format(t="spared") + "TRUNCATE spared")
    subject.sync()
    assert whole_tables(subject).keys() == SILENT.keys()
    assert subject.changes("spared") == ([15], [1])
    assert subject.rows("added")[1]["c"] == 7
    subject.assert_equal()


@pytest.mark.parametrize(
    "statement",
    ["INSERT INTO other VALUES (1, 0, '')", "DO purge_rows()"],
)
def test_a_change_that_a_session_logs_as_a_statement_has_every_table_read_again(subject, statement):
    subject.create("other")
    with subject.writer() as writer:
        writer.execute("CREATE TRIGGER g AFTER INSERT ON other FOR EACH ROW DELETE FROM t LIMIT 1")
        writer.execute("""
            CREATE FUNCTION purge_rows() RETURNS INT DETERMINISTIC
            BEGIN DELETE FROM t WHERE id = 1; RETURN 1; END""")
    begun(subject).execute(f"SET binlog_format = STATEMENT; {statement}")
    subject.sync()
    assert "logged as a statement" in subject.whole()
    assert list(subject.rows()) == [2]


def test_cascades_are_seen_through_any_depth_and_from_other_databases(subject):
    with subject.database.server.database() as far:
        far.sql("CREATE TABLE top (id INT PRIMARY KEY, n INT); INSERT INTO top VALUES (1,0), (2,0)")
        both = "ON DELETE CASCADE ON UPDATE CASCADE"
        subject.execute(f"""
            CREATE TABLE `mid``dle` (id INT PRIMARY KEY,
                FOREIGN KEY (id) REFERENCES {far.name}.top (id) {both});
            CREATE TABLE child (id INT PRIMARY KEY, up INT,
                FOREIGN KEY (up) REFERENCES `mid``dle` (id) {both});
            CREATE TABLE orphan (id INT PRIMARY KEY, up INT,
                FOREIGN KEY (up) REFERENCES child (id) ON DELETE SET NULL);
            CREATE TABLE tree (id INT PRIMARY KEY, up INT,
                FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE);
            CREATE TABLE strict (id INT PRIMARY KEY, FOREIGN KEY (id) REFERENCES tree (id));
            INSERT INTO `mid``dle` VALUES (1), (2); INSERT INTO child VALUES (1, 1), (2, 2);
            INSERT INTO orphan VALUES (1, 1); INSERT INTO tree VALUES (1, NULL), (2, 1)""")
        subject.capture("child", "orphan", "tree", "strict").sync()
        for change, reached in {
            f"UPDATE {far.name}.top SET n = 1; INSERT INTO tree VALUES (3, 2)": set(),
            f"SET binlog_row_image = MINIMAL; UPDATE {far.name}.top SET id = 7 WHERE id = 2": {
                "child"
            },
            f"DELETE FROM {far.name}.top WHERE id = 1": {"child", "orphan"},
            "DELETE FROM tree WHERE id = 1": {"tree"},
        }.items():
            subject.execute(change)
            subject.sync()
            assert whole_tables(subject).keys() == reached, change
        subject.assert_equal()
        subject.execute("DROP TABLE orphan, child, `mid``dle`")


def test_an_xa_transaction_lands_when_it_commits_and_not_if_it_is_rolled_back(subject):
    def prepare(name, key):
        subject.execute(f"""
            XA START {name}; INSERT INTO t VALUES ({key}, 0, '');
            XA END {name}; XA PREPARE {name}""")

    subject.create("t")
    prepare("'early'", 3)
    subject.execute("FLUSH BINARY LOGS")
    prepare("'first', X'ff00', 7", 4)
    subject.capture("t").sync()
    prepare("'undone'", 5)
    subject.sync()
    assert not subject.rows()
    subject.execute("""
        XA ROLLBACK 'undone'; XA COMMIT 'first', X'ff00', 7;
        XA START 'one'; INSERT INTO t VALUES (6, 0, ''); XA END 'one'; XA COMMIT 'one' ONE PHASE""")
    subject.sync()
    assert subject.changes() == ([4, 6], [])
    subject.execute("XA COMMIT 'early'")
    subject.sync()
    assert "XA" in subject.whole()
    assert sorted(subject.rows()) == [3, 4, 6]


def test_a_commit_that_waits_for_an_absent_replica_lands_when_it_can_be_seen(subject):
    begun(subject)
    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(1))
        if subject.is_mariadb:
            name, first = "rpl_semi_sync_master", ""
            stack.enter_context(subject.setting(f"{name}_wait_point", "AFTER_SYNC"))
        else:
            name, first = "rpl_semi_sync_source", "SET gtid_next = 'AUTOMATIC:some_tag';"
            subject.execute(f"INSTALL PLUGIN {name} SONAME 'semisync_source.so'")
            stack.callback(subject.execute, f"UNINSTALL PLUGIN {name}")
        subject.execute(f"{first} DELETE FROM t WHERE id = 1")
        stack.enter_context(subject.setting(f"{name}_timeout", 120_000))
        stack.enter_context(subject.setting(f"{name}_enabled", "ON"))
        pool.submit(subject.execute, f"{first} INSERT INTO t VALUES (3, 0, '')")
        anyio.run(eventually, lambda: "semi-sync ACK" in subject.execute("SHOW PROCESSLIST"))
        subject.sync()
        assert list(subject.rows()) == [2]
    subject.sync()
    assert subject.changes() == ([3], [])
    subject.sync()
    assert subject.changes() == ([], [])


def test_a_log_that_was_reset_is_noticed_even_when_it_has_grown_as_long_again(subject):
    subject.create("t")
    subject.reset_log()
    subject.insert("t", (1, 0, ""))
    subject.capture("t").sync()
    subject.reset_log()
    subject.insert("t", (2, 0, ""))
    subject.insert("t", (3, 0, ""))
    subject.sync()
    assert subject.whole() == OTHER_SERVER
    assert sorted(subject.rows()) == [1, 2, 3]
    subject.truncate("t")
    subject.sync()
    assert subject.whole() == TRUNCATED
    subject.lose_log()
    subject.sync()
    assert subject.whole() == GAP


def test_a_missing_setting_is_named_and_nothing_lands(subject):
    begun(subject)
    with subject.setting("binlog_format", "MIXED"):
        assert all("binlog_format" in said for said in refusal(subject))
    if subject.is_mariadb:
        subject.execute("SET GLOBAL gtid_slave_pos = '7-2-3'")
        said = refusal(subject)
        subject.execute("SET GLOBAL gtid_slave_pos = ''")
        assert all("log_slave_updates" in each for each in said)
    else:
        with subject.setting("gtid_mode", "ON_PERMISSIVE"):
            assert all("gtid_mode" in said for said in refusal(subject))
    assert len(subject.manifests()) == 1


def test_the_prerequisites_are_exactly_enough(subject):
    name, server = subject.database.name, subject.database.server
    login = f"'{name}'@'%'"
    subject.execute(f"""
        CREATE TABLE parent (id INT PRIMARY KEY); CREATE USER {login} IDENTIFIED BY 'secret';
        CREATE TABLE u (id INT PRIMARY KEY,
            FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE)
    """)
    subject.create("t")
    project, tables = subject.project, [f"{name}.t", f"{name}.u"]
    project.on_server(
        subject.database, "DO 0", incremental={"method": "cdc"}, read={"tables": tables}
    )
    project.declare(credentials={"user": name, "secretRef": "shop-reader"})
    project.env["OFFTAKE_SECRET_SHOP_READER"] = "secret"
    printed = json.loads(offtake("source", "prereqs", project.folder, "--json").stdout)
    sql = "\n".join(line for step in printed["sources"][0]["steps"] for line in step.get("sql", ()))
    try:
        for right in ("REPLICATION SLAVE", "REPLICATION CLIENT"):
            server.sql(name, f"{sql}\nREVOKE {right} ON *.* FROM {login}")
            assert all(right in said for said in refusal(subject))
        server.sql(name, sql)
        grant = f"GRANT REFERENCES ON `{name}`.`parent`"
        tested = offtake("source", "test", project.folder, "--json", env=project.env)
        assert grant in tested.stdout
        assert grant in subject.sync()["warnings"][0]
        subject.execute(f"{grant} TO {login}")
        subject.sync()
        subject.insert("t", (1, 0, ""))
        subject.sync()
        assert (subject.changes(), subject.changes("u")) == (([1], []), ([], []))
    finally:
        subject.execute(f"DROP USER {login}")


class Restartable(LoggedMariaDb):
    options = ()

    def restart(self, *options):
        self.kill()
        self.options = options
        self.start()

    def _options(self):
        return [*super()._options(), "--lower-case-table-names=1", *self.options]


def test_what_was_written_while_the_log_was_off_or_filtered_is_not_missed(tmp_path):
    with or_skip(), Restartable() as server, server.database() as database:
        subject = begun(MysqlSubject(database, tmp_path))
        subject.execute(f"INSERT INTO {database.name.upper()}.T VALUES (3, 0, '')")
        subject.sync()
        assert subject.changes() == ([3], [])
        server.restart("--skip-log-bin")
        assert all("log_bin" in said for said in refusal(subject))
        server.restart(f"--binlog-ignore-db={database.name}")
        assert all("binlog-ignore-db" in said for said in refusal(subject))
        subject.delete("t", 1)
        subject.execute("FLUSH ENGINE LOGS")
        server.restart()
        subject.sync()
        assert "restarted" in subject.whole()
        subject.assert_equal()
        assert 1 not in subject.rows()
        with subject.setting("server_id", 2):
            subject.sync()
        assert subject.whole() == OTHER_SERVER


def test_a_mirror_follows_composite_and_collated_keys_and_a_cascade(subject):
    subject.execute("""
        CREATE TABLE up (id INT PRIMARY KEY); INSERT INTO up VALUES (1), (2);
        CREATE TABLE t (name VARCHAR(9) COLLATE latin1_swedish_ci, at DATETIME(3), big BIGINT
            UNSIGNED, raw BINARY(3), d DECIMAL(20,5), up INT, PRIMARY KEY (name, at, big, raw, d),
            FOREIGN KEY (up) REFERENCES up (id) ON DELETE CASCADE);
        INSERT INTO t SELECT name, '2024-01-02 03:04:05.6', 18446744073709551615, X'01', -1.5, 1
            FROM (SELECT 'a' AS name UNION SELECT 'ü' UNION SELECT 'z') names""")
    (root := subject.root / "mirror").mkdir()
    mirror = subject.project = Mirrored(root)
    subject.capture("t").sync()
    subject.execute(
        "UPDATE t SET name = 'A', up = 2 WHERE name = 'a'; DELETE FROM t WHERE name = 'ü'"
    )
    subject.sync("--compare")
    assert subject.whole() is None
    assert [row["name"] for row in mirror.rows()] == ["A", "z"]
    subject.execute("DELETE FROM up WHERE id = 1")
    subject.sync("--compare")
    assert [row["name"] for row in mirror.rows()] == ["A"]
