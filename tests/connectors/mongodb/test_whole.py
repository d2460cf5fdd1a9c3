"""Beside writes and changes of name, a read has each document once or it fails."""

from contextlib import contextmanager
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
from bson import Code, MaxKey, MinKey, ObjectId
from pymongo import WriteConcern

from offtake.connectors.registry import Registry
from offtake.model.errors import ReadFailed, ReadInterrupted
from offtake.testing import SourceClient
from tests.connectors.mongodb.meanwhile import around_a_find, failing, once, repeatedly
from tests.servers.mongodb import LoneMongo, MongoMember, MongoRouter, MongoShard
from tests.servers.server import unique_name
from tests.sync.project import Project
from tests.waiting import eventually

pytestmark = pytest.mark.usefixtures("small_batches")

ALL = list(range(5000))
FROM_ZERO = {"n": {"gte": [0]}}
START = datetime(2026, 1, 1)
JOIN = {"$lookup": {"from": "c", "pipeline": [{"$match": {"n": {"$lt": 2}}}], "as": "few"}}


@pytest.fixture(scope="module")
def lone_server(mongodb):  # which skips where MongoDB is not installed
    with LoneMongo() as server, server.client() as client:
        # A query lets writers in this often, so that a race needs few documents.
        client.admin.command("setParameter", internalQueryExecYieldIterations=10)
        yield server


@contextmanager
def place_on(server, **keys):
    with server.client() as direct:
        db = direct[unique_name()]
        connection = {"configName": "db", "type": "MONGODB", "databaseName": db.name}
        connection |= {"host": server.host, "port": server.port, **keys}
        connection["options"] = {"appName": db.name}
        yield SimpleNamespace(
            db=db, admin=direct.admin, connection=connection, client=SourceClient(connection)
        )


@pytest.fixture
def lone(lone_server):
    with place_on(lone_server) as place:
        yield place


@pytest.fixture
def replicated(mongodb):
    with place_on(mongodb, userName=mongodb.user, password=mongodb.password) as place:
        yield place
        place.db.client.drop_database(place.db)


@pytest.fixture(params=["lone", "replicated"])
def either(request):
    return request.getfixturevalue(request.param)


def fill(collection, numbers=ALL):
    """Several batches, the first of which is more than a block."""
    collection.insert_many({"_id": n, "n": n, "x": "x" * 600} for n in numbers)
    collection.create_index("n")


def mover(collection, first=0, last=4999):
    """Carries two documents past a scan of the index, one each way."""

    async def move():
        collection.update_one({"_id": first}, {"$set": {"n": last + 1}})
        collection.update_one({"_id": last}, {"$set": {"n": first}})

    return move


def ids(sink):
    return sorted(row["_id"] for row in sink.rows)


@contextmanager
def examined(db):
    """A list that ends up with the documents that each command looked at."""
    counts = []
    db.command("profile", 2)
    yield counts
    db.command("profile", 0)
    counts += (each.get("docsExamined", 0) for each in db.system.profile.find())
    db.system.profile.drop()


def finder(place, *names):
    """A client whose login may find the documents of `names`, and nothing else."""
    db = place.db
    privileges = [
        {"resource": {"db": db.name, "collection": n}, "actions": ["find"]} for n in names
    ]
    db.command("createRole", "finder", privileges=privileges, roles=[])
    db.command("createUser", "finder", pwd="x", roles=["finder"])
    return SourceClient(place.connection | {"userName": "finder", "password": "x"})


@pytest.mark.parametrize("name", ["c", "view", "geo"])
async def test_updates_neither_hide_nor_repeat_a_document(either, name):
    db = either.db
    fill(db.c)
    db.create_collection("view", viewOn="c", pipeline=[{"$match": {"n": {"$gte": 0}}}])
    if name == "geo":
        db.c.update_many({}, {"$set": {"p": [0, 0]}})
        db.c.create_index([("p", "2d")])
        near = {"$geoNear": {"near": [0, 0], "distanceField": "d"}}
        db.create_collection("geo", viewOn="c", pipeline=[near])
        assert ids(await either.client.extract(name)) == ALL
    else:
        sink = await either.client.extract(name, where=FROM_ZERO, sink=once(mover(db.c)))
        assert ids(sink) == ALL


async def test_a_time_series_keeps_a_bucket_that_moves_in_its_index(either):
    series = either.db.create_collection("s", timeseries={"timeField": "at", "metaField": "n"})
    series.insert_many({"_id": n, "n": n // 5, "at": START, "x": "x" * 600} for n in ALL)

    async def move():
        series.update_many({"n": 999}, {"$set": {"n": 0}})

    assert ids(await either.client.extract("s", where=FROM_ZERO, sink=once(move))) == ALL
    assert ids(await either.client.extract("s")) == ALL


async def test_a_filter_on_a_lone_server_uses_its_index(lone):
    lone.db.c.insert_many({"n": n} for n in range(100, 20_000))
    odd = [MinKey(), 1.5, "a", {"k": [1]}, b"a", ObjectId(), START, Code("x"), MaxKey()]
    lone.db.c.insert_many({"_id": id_, "n": n} for n, id_ in reversed(list(enumerate(odd))))
    lone.db.c.create_index("n")
    with examined(lone.db) as counts:
        rows = await lone.client.rows("c", ["n"], {"n": {"lt": [50]}}, ordered=True)
    assert rows == [{"n": n} for n in range(len(odd))]
    assert sum(counts) < 50

    lone.db.c.update_many({}, {"$set": {"x": "x" * 600}})
    lone.db.c.update_many({"n": {"$in": [100, 4999]}}, [{"$set": {"was": "$n"}}])

    async def move():
        lone.db.c.update_one({"was": 100}, {"$set": {"n": 4999}})
        lone.db.c.update_one({"was": 4999}, {"$set": {"n": 100}})

    where = {"n": {"between": [100, 4999]}}
    sink = await lone.client.extract("c", where=where, sink=once(move))
    assert len({row["_id"] for row in sink.rows}) == len(sink.rows) == 4900


async def test_a_key_that_moves_while_ids_are_gathered_hides_nothing(lone):
    fill(lone.db.c, range(900))

    def swing(turn):
        lone.db.c.update_many({"_id": {"$lt": 20}}, {"$set": {"n": turn % 2 * 999}})

    with repeatedly(swing):
        for _ in range(8):
            sink = await lone.client.extract("c", ["_id"], FROM_ZERO)
            assert ids(sink) == list(range(900))


def test_a_sync_of_a_busy_lone_server_reads_only_its_window(lone, tmp_path):
    t = lone.db.t
    t.insert_many({"_id": n, "at": START + timedelta(hours=n)} for n in ALL)
    t.create_index("at")
    project = Project(tmp_path).on_connection(lone.connection, incremental={"cursor": "at"})
    assert project.new_ids(key="_id") == ALL
    later = START + timedelta(hours=6000)
    t.insert_many([{"_id": 5000, "at": later}, {"_id": 5001}])

    def touch(turn):
        t.update_one({"_id": 7}, {"$set": {"at": later + timedelta(milliseconds=turn)}})

    touch(0)
    with examined(lone.db) as counts, repeatedly(touch):
        assert project.new_ids(key="_id") == [7, 5000, 5001]
    assert max(counts) < 10


async def test_a_join_with_no_snapshot_fails_if_its_index_changes(lone):
    db = lone.db
    fill(db.c, range(3))
    fill(db.base)
    db.create_collection("inner", viewOn="base", pipeline=[JOIN])
    db.create_collection("view", viewOn="inner", pipeline=[])
    sink = await lone.client.extract("view", where=FROM_ZERO, sink=once(mover(db.base)))
    assert ids(sink) == ALL
    with pytest.raises(ReadInterrupted, match="replica set"):
        await lone.client.extract("view", sink=once(mover(db.c, last=2)))


async def test_with_no_snapshot_a_login_that_cannot_watch_a_join_is_refused(
    replicated, monkeypatch
):
    monkeypatch.setattr("offtake.connectors.mongodb.session.MongoSession.has_snapshots", False)
    db = replicated.db
    fill(db.c, range(3))
    db.create_collection("plain", viewOn="c", pipeline=[])
    db.create_collection("join", viewOn="c", pipeline=[JOIN])
    client = finder(replicated, "plain", "join")
    assert ids(await client.extract("plain")) == [0, 1, 2]
    with pytest.raises(ReadFailed, match="cannot see whether a write hides"):
        await client.extract("join")


async def test_a_view_that_outlasts_its_snapshot_is_refused(replicated):
    db = replicated.db
    fill(db.c)
    db.create_collection("view", viewOn="c", pipeline=[])
    with failing(replicated.admin, db, "getMore", {"times": 1}, 239):
        assert ids(await replicated.client.extract("view")) == ALL  # before its first document
    expired = failing(replicated.admin, db, "getMore", {"skip": 1}, 239)
    with expired, pytest.raises(ReadFailed, match="outlasted its snapshot"):
        await replicated.client.extract("view")


@pytest.mark.parametrize("name", ["c", "view", "join"])
@pytest.mark.parametrize("change", ["drop", "rename", "swap"])
async def test_a_collection_that_loses_its_name_is_never_a_short_result(either, name, change):
    db = either.db
    fill(db.c)
    fill(db.base)
    fill(db.fresh, [1])
    db.create_collection("view", viewOn="c", pipeline=[])
    db.create_collection("join", viewOn="base", pipeline=[JOIN])

    async def act():
        if change == "drop":
            db.c.drop()
        else:
            db.c.rename("old")
        if change == "swap":
            db.fresh.rename("c")

    with pytest.raises(ReadInterrupted, match="changed meanwhile"):
        await either.client.extract(name, sink=once(act))
    if name == "c" and change != "swap":
        with pytest.raises(ReadFailed, match="no longer exists"):
            await either.client.rows("c")


@pytest.mark.parametrize("name", ["c", "view"])
async def test_a_name_that_is_away_only_as_the_read_starts(either, name, monkeypatch):
    db = either.db
    fill(db.c, [1])
    db.create_collection("view", viewOn="c", pipeline=[])
    away, back = {
        "c": (lambda: db.c.rename("old"), lambda: db.old.rename("c")),
        "view": (db.view.drop, lambda: db.create_collection("view", viewOn="c", pipeline=[])),
    }[name]
    around_a_find(monkeypatch, 1, away, back)
    with pytest.raises(ReadInterrupted):
        await either.client.rows(name)


async def test_a_swap_and_a_swap_back_between_two_lists_of_ids(lone, monkeypatch):
    fill(lone.db.c, range(10))
    around_a_find(monkeypatch, 2, lambda: lone.db.c.rename("old"), lambda: lone.db.old.rename("c"))
    with pytest.raises(ReadInterrupted):
        await lone.client.rows("c", where=FROM_ZERO)


@pytest.mark.parametrize("narrow", [False, True], ids=["read role", "find alone"])
async def test_a_swap_between_two_snapshots(replicated, narrow, monkeypatch):
    db = replicated.db
    fill(db.c)
    fill(db.fresh, [1])
    client = finder(replicated, "c") if narrow else replicated.client
    around_a_find(monkeypatch, 2, lambda: db.fresh.rename("c", dropTarget=True))
    expired = failing(replicated.admin, db, "getMore", {"times": 1}, 239)
    with expired, pytest.raises(ReadInterrupted, match="changed meanwhile"):
        await client.rows("c")


async def test_a_capped_collection_that_overtakes_its_reader(either):
    capped = either.db.create_collection("c", capped=True, size=2**24, max=len(ALL))
    fill(capped)

    async def overwrite():
        capped.insert_many({"_id": n + len(ALL)} for n in ALL)

    read = either.client.extract("c", sink=once(overwrite))
    if "setName" in either.admin.command("hello"):
        assert ids(await read) == ALL
    else:
        with pytest.raises(ReadInterrupted, match="capped"):
            await read


@pytest.mark.usefixtures("mongodb")
async def test_a_replica_set_whose_majority_lags_is_still_read(monkeypatch):
    monkeypatch.setattr("offtake.connectors.mongodb.scan.MAJORITY_SECONDS", 0.2)
    with MongoMember() as server, place_on(server) as place:
        members = [{"_id": 0, "host": f"{server.host}:{server.port}"}]
        place.admin.command("replSetInitiate", {"_id": "test", "members": members})
        await eventually(lambda: place.admin.command("hello")["isWritablePrimary"], 60)
        place.db.c.insert_one({"_id": 0})
        place.admin.command("configureFailPoint", "disableSnapshotting", mode="alwaysOn")
        place.db.c.with_options(write_concern=WriteConcern(w=1)).insert_one({"_id": 1})
        sink = await place.client.extract("c")
    assert ids(sink) == [0, 1]
    assert "majority" in sink.manifest.warnings[0]


@pytest.mark.usefixtures("mongodb")
async def test_a_sharded_collection():
    with (
        MongoShard("configsvr") as config,
        MongoShard("shardsvr") as shard,
        MongoRouter(config, shard) as router,
        place_on(router) as place,
    ):
        db, admin, client = place.db, place.admin, place.client
        admin.command("enableSharding", db.name, primaryShard="config")
        admin.command("shardCollection", f"{db.name}.c", key={"n": 1})
        admin.command(
            "moveRange", f"{db.name}.c", min={"n": 4000}, max={"n": MaxKey()}, toShard="shardsvr"
        )
        fill(db.c)
        db.create_collection("view", viewOn="c", pipeline=[])
        address = {"configName": "db", "type": "MONGODB", "host": router.host, "port": router.port}
        connector = Registry().open("tenant", Registry().parse(address))
        [capture] = await connector.check_log([])
        assert "sharded cluster" in capture.problem.message

        async def change_shards():
            db.c.update_one({"n": 3999}, {"$set": {"n": 9999}})
            db.c.update_one({"n": 4999}, {"$set": {"n": 0}})

        sink = await client.extract("c", sink=once(change_shards))
        assert [(row["_id"], row["n"]) for row in sink.rows] == [(n, n) for n in ALL]
        assert ids(await client.extract("view")) == ALL
        assert await client.rows("view", where={"n": {"lt": [0]}}) == []
        with failing(admin, db, "getMore", "alwaysOn", 239):
            assert ids(await client.extract("c")) == ALL
            db.c.insert_one({"_id": 1999, "n": 8888})  # the last of the first batch, on both shards
            with pytest.raises(ReadInterrupted, match="too old"):
                await client.extract("c")
