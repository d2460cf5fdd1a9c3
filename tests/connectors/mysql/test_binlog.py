"""The reader of the binary log, on what each server really sent and on damaged copies of it."""

import random
import struct
import zlib
from contextlib import suppress
from itertools import pairwise

import anyio
import pytest
from pymysql.err import MySQLError

from offtake.connectors.access import Access
from offtake.connectors.mysql.binlog import statements
from offtake.connectors.mysql.binlog.events import MALFORMED, EventStream, UnreadableLog
from offtake.connectors.mysql.binlog.keys import Listed, key_column
from offtake.connectors.mysql.binlog.reader import request_dump
from offtake.connectors.mysql.binlog.scan import FIRST_EVENT, LogPlace, LogScan
from offtake.connectors.mysql.binlog.server import horizon
from offtake.connectors.mysql.binlog.watches import KeyWatch
from offtake.connectors.mysql.connection import MysqlConnection
from offtake.connectors.mysql.session import connect

_WRITES = """
    INSERT INTO t VALUES ('x', 1.5, 1, '{"a": 1}', NOW()), (NULL, NULL, 2, NULL, NULL);
    UPDATE t SET id = 3, a = REPEAT('y', 300) WHERE id = 1;
    XA START 'x'; INSERT INTO t (id) VALUES (4); XA END 'x'; XA PREPARE 'x'; XA COMMIT 'x';
    SET binlog_row_image = MINIMAL;
    /*!80020 SET binlog_transaction_compression = ON, binlog_row_value_options = PARTIAL_JSON */;
    INSERT INTO t (id, j) VALUES (5, JSON_OBJECT('a', 1, 'b', REPEAT('z', 500)));
    UPDATE t SET j = JSON_SET(j, '$.a', 2), id = 6 WHERE id = 5;
    DELETE FROM t WHERE id = 2;
"""
_KEYS = {b"1", b"2", b"3", b"4", b"5", b"6"}
_KNOWN = {
    2,
    3,
    4,
    5,
    9,
    11,
    *range(13, 18),
    19,
    *range(23, 26),
    27,
    *range(29, 43),
    *range(160, 172),
}


class Found:
    def __init__(self):
        self.keys, self.reason = set(), None

    @property
    def wants_keys(self):
        return self.reason is None

    def add(self, keys):
        self.keys.update(keys)

    def reread(self, reason):
        self.reason = self.reason or reason


class Dump:
    """One file of the log, as its packets."""

    async def record(self, database):
        self.table, self.wire = (database.name, "t"), b""
        stream, connection = EventStream(), MysqlConnection.parse(database.connection(), "it")

        async def keep(data):
            self.wire += data
            list(stream.feed(data))
            return stream.ended

        async with connect(connection, Access(), "the log", 60) as session:
            self.horizon = await horizon(session)
            self.start = LogPlace(self.horizon.place.file, FIRST_EVENT)
            await request_dump(session, self.start, keep)

    def packets(self):
        at = 0
        while at < len(self.wire):
            start, at = at, at + 4 + int.from_bytes(self.wire[at : at + 3], "little")
            yield self.wire[start:at]

    def read(self, pieces):
        """The keys, or else why the table would be read again."""
        found, stream = Found(), EventStream()
        key = key_column(Listed("id", 2, "int", "int", None, None, "", ""))
        watch = KeyWatch(found, self.table, [key])
        scan = LogScan([watch], self.start, self.horizon, self.horizon.place, str)
        with suppress(UnreadableLog, MySQLError, *MALFORMED):
            for piece in pieces:
                if not (scan.done or stream.ended):
                    scan.take(stream.feed(piece))
        watch.flush()
        return found.reason or (found.keys if scan.done else "unfinished")


@pytest.fixture(scope="module", params=["logged_mariadb", "logged_mysql"])
def dump(request):
    with request.getfixturevalue(request.param).database() as database:
        database.sql(f"""
            CREATE TABLE t (a VARCHAR(300), d DECIMAL(12,3), id INT PRIMARY KEY, j JSON, w TIME);
            FLUSH BINARY LOGS;
            /*M! SET GLOBAL log_bin_compress = ON */;
            {_WRITES}
            /*M! SET GLOBAL log_bin_compress = OFF */;
        """)
        dump = Dump()
        anyio.run(dump.record, database)
    return dump


def sealed(packet):
    """With the checksum that its event would have had."""
    return packet[:-4] + struct.pack("<I", zlib.crc32(packet[5:-4]))


def test_it_makes_no_difference_where_the_network_cuts(dump):
    chance = random.Random(1)
    for count in (0, 1, 5, 50, len(dump.wire)):
        cuts = [0, *sorted(chance.sample(range(len(dump.wire)), count)), len(dump.wire)]
        assert dump.read(dump.wire[a:b] for a, b in pairwise(cuts)) == _KEYS


def test_no_damage_on_the_way_changes_the_keys_in_silence(dump):
    chance, noticed = random.Random(2), 0
    for _ in range(1500):
        wire, at = bytearray(dump.wire), chance.randrange(len(dump.wire))
        how = chance.randrange(3)
        if how == 0:
            wire[at] ^= chance.randrange(1, 256)
        elif how == 1:
            del wire[at : at + chance.randrange(1, 9)]
        else:
            del wire[at:]
        outcome = dump.read([bytes(wire)])
        assert outcome == _KEYS or isinstance(outcome, str), (how, at)
        noticed += outcome != _KEYS
    assert noticed > 1300


def test_a_malformed_event_with_a_good_checksum_never_hangs_or_crashes_it(dump):
    chance, packets, reasons = random.Random(3), list(dump.packets()), set()
    for _ in range(3000):
        damaged, place = list(packets), chance.randrange(2, len(packets) - 1)
        packet = bytearray(packets[place])
        for _ in range(chance.randrange(1, 4)):
            packet[chance.randrange(24, len(packet))] = chance.choice(
                [0, 255, chance.randrange(256)]
            )
        damaged[place] = sealed(bytes(packet))
        if isinstance(outcome := dump.read(damaged), str):
            reasons.add(outcome)
    assert "the binary log has a malformed event" in reasons


def test_no_unknown_event_passes(dump):
    packets = list(dump.packets())
    place = next(place for place, packet in enumerate(packets) if packet[9] == 16)  # a commit
    for kind in set(range(256)) - _KNOWN:
        for ignorable in (0, 0x80):
            packet = bytearray(packets[place])
            packet[9], packet[22] = kind, ignorable
            outcome = dump.read([*packets[:place], sealed(bytes(packet)), *packets[place + 1 :]])
            assert outcome.startswith("the binary log has"), kind


@pytest.mark.parametrize(
    ("text", "effect"),
    [
        ("TRUNCATE orders", "this"),
        ("/* app */ -- why\n truncate table `ORDERS`", "this"),
        ("/*!40000 ALTER TABLE/*!50000orders*/ DISABLE KEYS */", "this"),
        ("RENAME TABLE new TO shop.orders", "this"),
        ("ALTER TABLE big EXCHANGE PARTITION p WITH TABLE orders", "this"),
        ("SET STATEMENT lock_wait_timeout=1 FOR DROP TABLE orders", "this"),
        ("TRUNCATE orders_old", "none"),
        ("DROP TABLE `old_orders` /* generated by server */", "none"),
        ("CREATE TABLE p (a INT) PARTITION BY LIST (a) (PARTITION q VALUES IN (1))", "none"),
        ("ANALYZE TABLE orders", "none"),
        ("GRANT SELECT ON orders TO x", "none"),
        ("INSERT INTO mysql.rds_heartbeat2(id, value) values (1, 2)", "none"),
        ("UPDATE other SET a = 1", "any"),
        ("/* DROP */ DELETE FROM other", "any"),
        ("ANALYZE DELETE FROM other", "any"),
        ("CREATE TABLE other AS SELECT purge()", "any"),
        ("SELECT `shop`.`purge`()", "any"),
        ("committed_work()", "any"),
    ],
)
def test_a_statement_is_placed_or_doubted(text, effect):
    text = text.encode()
    if statements.is_definition(text):
        assert effect == (
            "this" if statements.may_name(text, b"shop", "shop", "orders") else "none"
        )
    else:
        assert effect == ("none" if statements.HARMLESS.match(text) else "any")


@pytest.mark.parametrize("name", ["größe", "表", "a`b", "a b", "$x", "a\tb"])
@pytest.mark.parametrize("charset", ["utf8", "gb18030"])
def test_a_name_is_found_however_the_session_spelled_it(name, charset):
    text = f"TRUNCATE `{name.replace('`', '``')}`".encode(charset)
    assert statements.may_name(text, b"shop", "shop", name)
    assert not statements.may_name(text, b"other", "shop", name)
