"""Change capture from a MongoDB replica set."""

import re
from contextlib import contextmanager
from datetime import UTC, datetime
from uuid import UUID

import anyio
import bson
import pytest
from bson import Binary, Code, DatetimeMS, DBRef, Decimal128, Int64, ObjectId, Timestamp
from pymongo import WriteConcern

from offtake.connectors.mongodb import stream
from offtake.documents import json
from offtake.engine.capture import GAP, OTHER_SERVER
from tests.capture.cases import Cases
from tests.capture.subject import Subject, Writer
from tests.cli.commandline import offtake
from tests.mirrors.mirrored import Mirrored
from tests.servers.database import Database
from tests.servers.mongodb import LoneMongo, MongoMember
from tests.servers.programs import or_skip
from tests.waiting import eventually


class Documents:
    """`Statements`, with no SQL."""

    session = None

    def insert(self, table, *rows):
        documents = [{"_id": key, "n": n, "body": body} for key, n, body in rows]
        self.db[table].insert_many(documents, session=self.session)

    def update(self, table, key, n):
        self.db[table].update_one({"_id": key}, {"$set": {"n": n}}, session=self.session)

    def rekey(self, table, key, new):
        document = self.db[table].find_one_and_delete({"_id": key}, session=self.session)
        self.db[table].insert_one(document | {"_id": new}, session=self.session)

    def delete(self, table, key):
        self.db[table].delete_one({"_id": key}, session=self.session)


class MongoWriter(Documents, Writer):
    def __init__(self, db, session):
        self.db, self.session = db, session
        self.begin = session.start_transaction
        self.commit, self.rollback = session.commit_transaction, session.abort_transaction


class MongoSubject(Documents, Subject):
    key = "_id"

    def __init__(self, database, root, client):
        super().__init__(database, root)
        self.client, self.db, self.login = client, client[database.name], {}

    def connection(self):
        return self.database.connection() | {"options": {"authSource": "admin"}} | self.login

    @contextmanager
    def writer(self):
        with self.client.start_session() as session:
            yield MongoWriter(self.db, session)

    def create(self, table):
        self.db.create_collection(table)

    def truncate(self, table):
        self.db.drop_collection(table)

    def lose_log(self):
        """As a failover does."""
        self.client.admin.command("replSetStepDown", 1, force=True, secondaryCatchUpPeriodSecs=0)
        self.client.admin.command("replSetFreeze", 0)
        anyio.run(eventually, lambda: self.client.admin.command("hello")["isWritablePrimary"])

    @contextmanager
    def failing(self, command, code, times=1):
        data = {"failCommands": [command], "errorCode": code, "namespace": f"{self.db.name}.t"}
        self.client.admin.command(
            "configureFailPoint", "failCommand", mode={"times": times}, data=data
        )
        try:
            yield
        finally:
            self.client.admin.command("configureFailPoint", "failCommand", mode="off")


@pytest.fixture
def subject(mongodb, mongodb_db, tmp_path):
    (root := tmp_path / "subject").mkdir()  # a service has its own folders beside it
    with mongodb.client() as client:
        yield MongoSubject(mongodb_db, root, client)


def begun(subject):
    subject.insert("t", (1, 10, "a"), (2, 20, "b"))
    subject.capture("t").sync()
    return subject


def refusal(subject):
    """What a sync says, which `source test` must say too."""
    tested = offtake("source", "test", subject.project.folder, status=1)
    return subject.project.run("sync", status=1).stderr, tested.stdout + tested.stderr


class TestMongo(Cases):
    pass


IDS = [
    *(
        None,
        True,
        False,
        7,
        Int64(2**63 - 1),
        -(2**63),
        0.1,
        1e300,
        3.0,
        float("nan"),
        float("-inf"),
    ),
    *(Decimal128("1.50"), Decimal128("9" * 34), "", 'é\n"\0😀', "$x", "F" * 24, "true", "12"),
    *(ObjectId(), b"\1", b"\xff\0", Binary(b"old", 2), Binary(b"own", 128), Binary(b"a" * 16, 3)),
    *(Binary.from_uuid(UUID(int=10**30)), datetime(2024, 2, 29, 1, 2, 3, 4000, UTC)),
    *(DatetimeMS(-(2**62)), Timestamp(5, 6), bson.MinKey(), bson.MaxKey(), Code("f()")),
    *({}, {"a": 1, "b": [1.5, {"c": ObjectId()}]}, {"b": 2, "a": 1}, {"a": 1, "b": 2}),
    *(DBRef("other", 1), Code("g()", {"x": 1})),
]


def test_an_id_of_every_type_is_found_and_spelled_as_a_read_spells_it(subject):
    begun(subject).db.t.insert_many({"_id": each} for each in IDS)
    assert subject.sync()["rowCount"] == len(IDS)
    assert subject.whole() is None
    subject.assert_equal()
    subject.db.t.delete_many({})
    subject.sync()
    assert subject.whole() is None
    assert subject.landed() == []


def test_ids_that_a_lake_cannot_tell_apart_do_not_remove_each_other(subject):
    oid, uuid = ObjectId(), UUID(int=10**30)
    subject.db.t.insert_many([{"_id": oid}, {"_id": str(uuid)}])
    subject.capture("t").sync()
    twins = [str(oid), Binary.from_uuid(uuid)]
    subject.db.t.insert_many({"_id": each} for each in twins)
    subject.db.t.delete_many({"_id": {"$in": twins}})
    subject.sync()
    assert subject.changes() == (sorted([str(oid), str(uuid)]), [])


@pytest.mark.parametrize(("first", "second"), [(7, "7"), ("-7", -7)])
def test_an_id_with_the_token_of_another_does_not_replace_it(subject, first, second):
    subject.project.env["OFFTAKE_MASK_KEY"] = "k" * 32
    subject.db.t.insert_many([{"_id": first}, {"_id": 8}])
    land = {"schema": "bronze", "format": "iceberg"}
    subject.capture({"name": "t", "masks": {"_id": "hash"}}, land=land).sync()
    subject.db.t.insert_many([{"_id": "08"}, {"_id": "9" * 19}])
    assert subject.sync()["rowCount"] == 2
    subject.db.t.insert_one({"_id": second})
    assert "--full" in subject.sync(status=1)["error"]["fix"]
    assert "key" in subject.sync("--full", status=1)["error"]["message"]


def test_an_id_that_is_replaced_by_its_equal_is_spelled_anew(subject):
    subject.db.create_collection("u", collation={"locale": "en", "strength": 1})
    subject.db.t.insert_many([{"_id": 1}, {"_id": 2.0}, {"_id": 3}, {"_id": 4, "pad": "x" * 200}])
    subject.db.t.insert_one({"_id": {"a": 1, "pad": "x" * 200}})
    subject.db.u.insert_one({"_id": "a"})
    subject.capture("t", "u").sync()
    subject.db.t.replace_one({"_id": 1}, {"_id": 1.0, "n": 1})
    subject.db.t.replace_one({"_id": 2}, {"_id": 2, "n": 1})
    subject.db.t.delete_one({"_id": 3.0})
    subject.db.t.update_one({"_id": 4}, [{"$set": {"_id": 4.0}}])
    subject.rekey("u", "a", "Á")
    subject.sync()
    assert subject.changes("u") == (["Á"], ["a"])
    subject.assert_equal()
    subject.db.t.update_one({"_id.a": 1}, [{"$set": {"_id.a": 1.0}}])
    assert "--full" in subject.sync(status=1)["error"]["fix"]


def test_a_nine_megabyte_update_lands(subject):
    begun(subject).db.t.update_one({"_id": 1}, {"$set": {"body": "x" * 9_000_000}})
    subject.sync()
    assert subject.changes() == ([1], [])
    assert len(subject.rows()[1]["body"]) == 9_000_000


def test_a_transaction_that_fills_several_batches_lands_whole(subject, monkeypatch):
    monkeypatch.setattr(stream, "_BATCH_EVENTS", 7)
    with begun(subject).writer() as writer:
        writer.begin()
        writer.insert("t", *((key, 0, "") for key in range(10, 45)))
        writer.commit()
    subject.sync()
    assert subject.changes() == (list(range(10, 45)), [])


def test_a_collection_is_read_again_after_what_changes_it_with_no_events_for_documents(subject):
    db, names = subject.db, ["swapped", "returned", "written", "converted"]
    for name in (*names, "spared", "new"):
        subject.insert(name, (1, 0, name), (2, 0, ""))
    db.create_collection("capped", capped=True, size=4096, max=2)
    subject.insert("capped", (1, 0, ""), (2, 0, ""))
    subject.capture(*names, "spared", "capped").sync()
    db.new.rename("swapped", dropTarget=True)
    db.returned.rename("away")
    subject.delete("away", 1)
    db.away.rename("returned")
    db.spared.aggregate([{"$limit": 1}, {"$out": "written"}])
    db.command("convertToCapped", "converted", size=4096)
    db.spared.create_index("n")
    subject.insert("capped", (3, 0, ""))
    subject.sync()
    assert all(map(subject.whole, names))
    assert (subject.changes("spared"), subject.changes("capped")) == (([], []), ([3], [1]))
    subject.assert_equal()


def test_a_dropped_database_is_read_again(subject):
    begun(subject).client.drop_database(subject.db)
    subject.insert("t", (9, 0, ""))
    subject.sync()
    assert list(subject.rows()) == [9]


def test_views_and_time_series_are_copied_whole(subject):
    begun(subject).db.command("create", "seen", viewOn="t")
    subject.db.create_collection("series", timeseries={"timeField": "at"})
    subject.capture("t", "seen", "series").sync()
    subject.delete("t", 1)
    subject.db.series.insert_one({"at": datetime(2024, 1, 1, tzinfo=UTC)})
    warnings = subject.sync()["warnings"]
    assert [sum(name in each for each in warnings) for name in ("seen", "series")] == [1, 1]
    subject.assert_equal()


def test_an_idle_collection_keeps_up_with_the_oplog(subject):
    def position():
        (table,) = subject.project.manifest["tables"]
        return Timestamp(*map(int, table["log"]["position"].split()[-1].split(".")))

    begun(subject).insert("other", *((key, 0, "") for key in range(1000)))
    written = subject.db.command("ping")["operationTime"]
    assert position() < written
    assert subject.sync()["rowCount"] == 0
    assert position() >= written


def test_a_sync_that_outlasts_its_snapshot_finishes_from_a_later_one(subject):
    begun(subject).update("t", 1, 11)
    with subject.failing("find", 239):
        warnings = subject.sync()["warnings"]
    assert "outlasted its snapshot" in warnings[0]
    assert subject.changes() == ([1], [])


def test_the_prerequisites_are_exactly_enough(subject):
    name, admin = subject.db.name, subject.client.admin
    subject.insert("t", (1, 0, ""))
    finds = [{"resource": {"db": name, "collection": ""}, "actions": ["find", "listCollections"]}]
    admin.command("createRole", name, privileges=finds, roles=[])
    admin.command("createUser", name, pwd="secret", roles=[name])
    try:
        subject.login = {"userName": name, "password": "secret"}
        subject.capture("t")
        assert all("read role" in said for said in refusal(subject))
        printed = offtake("source", "prereqs", subject.project.folder, "--json").stdout
        steps = json.loads(printed)["sources"][0]["steps"]
        script = "".join(line for step in steps for line in step.get("sql", ()))
        user, roles = json.loads("[" + re.search(r"grantRolesToUser\((.*)\);", script)[1] + "]")
        admin.command("updateUser", user, roles=roles)
        offtake("source", "test", subject.project.folder)
        subject.sync()
        subject.delete("t", 1)
        subject.sync()
        assert subject.changes() == ([], [1])
    finally:
        admin.command("dropUser", name)
        admin.command("dropRole", name)


@contextmanager
def on(server, root):
    with or_skip(), server, server.client() as client:
        subject = MongoSubject(Database(server, "shop"), root, client)
        subject.login = {"userName": None, "password": None}
        yield subject


def test_a_standalone_server_is_refused_by_name(tmp_path):
    with on(LoneMongo(), tmp_path) as subject:
        subject.insert("t", (1, 0, ""))
        assert all("standalone" in said for said in refusal(subject.capture("t")))


class Forgetful(MongoMember):
    def _command(self):
        return [*super()._command(), "--oplogSize=1", "--syncdelay=1"]

    def _provision(self):
        with self._anonymous() as client:
            members = [{"_id": 0, "host": f"{self.host}:{self.port}"}]
            client.admin.command("replSetInitiate", {"_id": "test", "members": members})
        self._initiated = True
        self._wait_until_ready()


def test_an_oplog_that_went_round_and_a_failover_are_named(tmp_path):
    with on(Forgetful(), tmp_path) as subject:
        begun(subject).delete("t", 1)
        deleted = subject.db.command("ping")["operationTime"]

        def forgotten():
            subject.db.other.insert_one({"body": "x" * 300_000})
            return subject.client.local["oplog.rs"].find_one({}, {"ts": 1})["ts"] > deleted

        anyio.run(eventually, forgotten, 60)
        subject.sync()
        assert (subject.whole(), list(subject.rows())) == (GAP, [2])
        subject.lose_log()
        subject.sync()
        assert subject.whole() == OTHER_SERVER


def test_a_mirror_follows_documents_whose_fields_come_and_go(subject):
    (root := subject.root / "mirror").mkdir()
    mirror = subject.project = Mirrored(root)
    ids = [ObjectId() for _ in range(4)]
    subject.insert("t", *((key, 0, "x") for key in ids[:3]))
    subject.capture("t").sync()
    subject.delete("t", ids[0])
    subject.sync("--compare")
    assert subject.whole() is None
    subject.db.t.replace_one({"_id": ids[1]}, {"n": 1})
    subject.sync("--compare")
    assert subject.whole() is None
    subject.db.t.insert_one({"_id": ids[3], "n": 2.5, "tags": ["new"]})
    subject.sync("--compare")
    assert [(row["_id"], row["body"], row["tags"]) for row in mirror.rows()] == [
        (str(ids[1]), None, None),
        (str(ids[2]), "x", None),
        (str(ids[3]), None, ["new"]),
    ]


def test_a_write_that_no_majority_has_lands_once_one_has(subject, monkeypatch):
    monkeypatch.setattr(stream, "MAJORITY_SECONDS", 0.2)
    begun(subject).delete("t", 1)
    admin = subject.client.admin
    admin.command("configureFailPoint", "disableSnapshotting", mode="alwaysOn")
    try:
        subject.db.t.with_options(write_concern=WriteConcern(1)).insert_one({"_id": 3})
        subject.sync()
    finally:
        admin.command("configureFailPoint", "disableSnapshotting", mode="off")
    assert subject.changes() == ([], [1])
    subject.update("t", 2, 21)
    subject.sync()
    assert subject.changes() == ([2, 3], [])
