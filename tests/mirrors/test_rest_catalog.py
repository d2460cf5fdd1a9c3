"""`land.catalog`, against Apache's own REST catalog."""

from contextlib import ExitStack

import pyarrow as pa
import pytest
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.types import LongType

import offtake
from offtake.connectors.access import Access
from offtake.connectors.registry import Registry
from offtake.model.errors import AccessRefused
from tests.capture.cases import following, next_manifest
from tests.capture.postgres import PostgresSubject
from tests.cli.commandline import offtake as command
from tests.docs.manual import DOCS, blocks, shell
from tests.mirrors.front import SECRET, in_front_of
from tests.mirrors.mirrored import BY_CURSOR, SCRIPT, Mirrored, land, many, ordered
from tests.servers import certificates
from tests.servers.iceberg_rest import IcebergRest
from tests.servers.programs import or_skip
from tests.service_sync.conftest import idle, logs, service
from tests.sync.project import source_file
from tests.waiting import eventually

__all__ = ["idle", "logs", "service"]

CHANGES = "UPDATE t SET at = at + 100 WHERE id = 1; DELETE FROM t WHERE id = 2"


@pytest.fixture(scope="module")
def server():
    with ExitStack() as stack:
        with or_skip():
            running = stack.enter_context(IcebergRest())
        yield running


@pytest.fixture
def catalog(server, monkeypatch):
    """As another program sees it."""
    monkeypatch.setattr("offtake.destinations.iceberg.rest_client.PAUSES", (0, 0, 0))
    with RestCatalog("test", uri=server.url) as client:
        yield client
        for name in ("shop.t", "a.b.t"):
            if client.table_exists(name):
                client.drop_table(name)


@pytest.fixture
def front(server, catalog):
    with in_front_of(server) as running:
        yield running


def through(front, **keys):
    return {"uri": front.url, "warehouse": "w 1", "secretRef": "catalog"} | keys


@pytest.fixture
def listed(project, front):
    project.env["OFFTAKE_SECRET_CATALOG"] = SECRET
    keys = {"incremental": BY_CURSOR, "land": land(catalog=through(front))}
    return project.on_sqlite(SCRIPT + many(50), **keys)


def rows(catalog, name="shop.t", **scan):
    return ordered(catalog.load_table(name).scan(**scan).to_arrow().to_pylist())


def in_lake(lake, text):
    return any(text.encode() in it.read_bytes() for it in lake.rglob("*") if it.is_file())


def test_changes_and_columns_reach_the_catalog_and_the_folder(listed, catalog, front):
    listed.sync()
    first, before = catalog.load_table("shop.t").current_snapshot().snapshot_id, listed.source()
    drop, add = "ALTER TABLE t DROP note", "ALTER TABLE t ADD note integer DEFAULT 7"
    for change in (CHANGES, drop, add, drop, "DELETE FROM t", ""):
        listed.sql(change)
        listed.sync()
        assert rows(catalog) == listed.rows() == listed.source()

    assert rows(catalog, snapshot_id=first) == before
    assert len(catalog.load_table("shop.t").snapshots()) == len(listed.table().snapshots())
    assert front.paths[0] == "/v1/config?warehouse=w+1"
    assert not in_lake(listed.lake, SECRET)
    command("verify", listed.lake)


def test_the_manuals_steps(catalog, front, tmp_path):
    page = DOCS / "how-to/list-in-a-catalog.md"
    (text,), (script,) = blocks(page, "yaml"), blocks(page, "sh")
    project = Mirrored(tmp_path).on_sqlite("CREATE TABLE orders AS SELECT 1 AS id")
    project.write("connection.yaml", {"configName": "shop-db", "type": "SQLITE", "path": "shop.db"})
    (project.folder / "shop.yaml").write_text(
        text.replace("https://catalog.example.com", front.url)
    )
    shell(script, tmp_path, OFFTAKE_SECRET_CATALOG=SECRET)

    assert rows(catalog, "shop.orders") == [{"id": 1}]


def test_nested_fields_in_a_namespace_of_two_levels(project, catalog, server):
    keys = land(schema="a.b", catalog={"uri": server.url})
    project.declare(type="files", path=".", tables={"t": {"match": "*.ndjson"}}, land=keys)
    for name, line in (("a", '{"o":{"a":1},"l":[1],"z":"x"}'), ("b", '{"o":{"b":2}}')):
        (project.folder / f"{name}.ndjson").write_text(line)
        project.sync()

    assert rows(catalog, "a.b.t") == [
        {"o": {"a": 1, "b": None}, "l": [1], "z": "x"},
        {"o": {"a": None, "b": 2}, "l": None, "z": None},
    ]


def test_a_mirror_goes_on_as_its_catalog_comes_goes_or_drops_it(listed, catalog):
    with_catalog = listed.spec["land"]
    listed.declare(land=land()).sync()
    assert not listed.declare(land=with_catalog).extent()["whole"]
    assert rows(catalog) == listed.source()

    listed.sql(CHANGES)
    assert not listed.declare(land=land()).extent()["whole"]
    assert "gets no more of t's changes" in listed.manifest["warnings"][0]
    assert listed.rows() == listed.source() != rows(catalog)
    assert not listed.sync().get("warnings")

    assert not listed.declare(land=with_catalog).extent()["whole"]
    assert rows(catalog) == listed.source()
    catalog.drop_table("shop.t")
    assert not listed.extent()["whole"]
    assert rows(catalog) == listed.source()


def test_a_followed_source_fills_a_new_catalog_and_a_scale_changes(
    postgres_db, catalog, server, tmp_path
):
    subject = PostgresSubject(postgres_db, tmp_path)
    subject.execute("CREATE TABLE t (id int PRIMARY KEY, n numeric(9,2))")
    subject.execute("INSERT INTO t VALUES (1, 1.5)")
    subject.capture("t", land=land()).sync()
    subject.project.declare(land=land(catalog={"uri": server.url}))
    with following(subject) as process:
        assert next_manifest(process)["rowCount"] == 0
        assert str(rows(catalog)[0]["n"]) == "1.50"
        subject.execute("ALTER TABLE t ALTER n TYPE numeric(11,4)")
        assert next_manifest(process)["rowCount"] == 1

    assert str(rows(catalog)[0]["n"]) == "1.5000"


def append(table):
    table.append(pa.Table.from_pylist([{"id": 77, "at": 1, "note": "theirs"}]))


def add_column(table):
    table.update_schema().add_column("theirs", LongType()).commit()


def roll_back(table):
    table.manage_snapshots().rollback_to_snapshot(table.history()[0].snapshot_id).commit()


@pytest.mark.parametrize("meddle", [append, add_column, roll_back])
def test_another_programs_commit_stays_until_full(listed, catalog, meddle):
    listed.sync()
    listed.sql(CHANGES)
    listed.sync()
    meddle(catalog.load_table("shop.t"))
    theirs = rows(catalog)

    assert "another program has written" in listed.run("sync", status=1).stderr
    assert rows(catalog) == theirs
    assert "Another program had written" in listed.sync("--full")["warnings"][0]
    assert rows(catalog) == listed.source()
    assert len(catalog.load_table("shop.t").snapshots()) == 1
    assert not listed.extent()["whole"]


def test_a_commit_that_comes_just_before_ours_stays(listed, catalog, front):
    listed.sync()
    listed.sql(CHANGES)
    front.on_commit = lambda send: (append(catalog.load_table("shop.t")), send())[1]

    for _ in range(2):
        assert "another program has written" in listed.run("sync", status=1).stderr
    assert {"id": 77, "at": 1, "note": "theirs"} in rows(catalog)


def test_another_lake_does_not_take_the_table(listed, catalog):
    listed.sync()
    listed.out = listed.lake.with_name("other")

    assert "another program has written" in listed.run("sync", status=1).stderr


def test_a_lost_reply_commits_once(listed, catalog, front):
    def lose_reply(send):
        front.on_commit = lambda send: send()
        send()

    for count, change in enumerate(["", CHANGES], 1):
        front.on_commit = lose_reply
        listed.sql(change)
        listed.sync()
        assert front.on_commit is not lose_reply
        assert rows(catalog) == listed.source()
        assert len(catalog.load_table("shop.t").snapshots()) == count


@pytest.mark.parametrize("status", [503, 403, 307])
def test_the_next_sync_finishes_a_commit_that_failed(listed, catalog, front, status):
    listed.sync()
    before = listed.source()
    listed.sql(CHANGES)
    front.on_commit = lambda _: (status, {"error": {"message": SECRET, "type": SECRET}})

    error = listed.run("sync", status=1).stderr
    assert "the next one will finish publishing it" in error
    assert str(status) in error
    assert SECRET not in error
    assert rows(catalog) == before
    assert "/elsewhere" not in front.paths

    front.on_commit = lambda send: send()
    assert listed.sync()["rowCount"] == 0
    assert rows(catalog) == listed.source()
    assert len(catalog.load_table("shop.t").snapshots()) == 2


def test_snapshots_expire_there_too_but_for_a_tag(listed, catalog, front):
    listed.declare(land=land(keep="0s", catalog=through(front)))
    for turn in range(7):
        listed.sql(f"UPDATE t SET at = {100 + turn} WHERE id = 1")
        listed.sync("--full")
        if turn == 3:
            table, tagged = catalog.load_table("shop.t"), listed.source()
            assert len(table.snapshots()) == 2
            held = table.current_snapshot().snapshot_id
            table.manage_snapshots().create_tag(held, "held").commit()

    assert rows(catalog, snapshot_id=held) == tagged
    assert all(rows(catalog, snapshot_id=it.snapshot_id) for it in table.refresh().snapshots())


def test_client_credentials_and_a_token_that_expires(listed, catalog, front):
    def expire(send):
        front.tokens, front.on_commit = set(), lambda send: send()
        return 419, {}

    front.on_commit = expire
    listed.declare(land=land(catalog=through(front, clientId="me"))).sync()

    assert rows(catalog) == listed.source()
    assert front.paths.count("/v1/oauth/tokens") == 2
    assert not in_lake(listed.lake, "token-")


@pytest.mark.parametrize("keys", [{}, {"clientId": "me"}])
def test_a_wrong_secret_lands_nothing_and_is_not_shown(listed, front, keys):
    listed.env["OFFTAKE_SECRET_CATALOG"] = "wrong-s3cret"
    error = listed.declare(land=land(catalog=through(front, **keys))).run("sync", status=1).stderr

    assert "secretRef" in error
    assert "wrong-s3cret" not in error
    assert not listed.stored()


def test_the_catalog_cannot_send_us_elsewhere(listed, catalog, front, server):
    with in_front_of(server) as other:
        front.overrides = dict.fromkeys(["uri", "oauth2-server-uri", "s3.endpoint"], other.url)
        listed.sync()
        front.overrides = {"prefix": "a/%2E./%2e%2e/admin"}
        assert "does not allow" in listed.run("sync", status=1).stderr

    assert other.paths == []


def test_tls_is_checked(listed, catalog, server, tmp_path):
    issued = certificates.issue(tmp_path)
    with in_front_of(server, issued) as front:
        listed.declare(land=land(catalog=through(front)))
        assert "SSL_CERT_FILE" in listed.run("sync", status=1).stderr
        assert front.paths == []
        listed.env["SSL_CERT_FILE"] = str(issued.ca)
        listed.sync()

    assert rows(catalog) == listed.source()


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"uri": "https://me:s3cret@catalog.test"}, "no user, password or query"),
        ({"uri": "https://catalog.test?token=s3cret"}, "no user, password or query"),
        ({"uri": "http://catalog.test", "secretRef": "a"}, "Use https://"),
        ({"uri": "https://catalog.test", "secretRef": "s3cret=="}, "not its value"),
        ({"uri": "https://catalog.test", "clientId": "me"}, "needs a `secretRef`"),
    ],
)
def test_keys_that_would_show_a_secret_are_refused(project, keys, said):
    project.on_sqlite(SCRIPT, land=land(catalog=keys))
    result = command("source", "lint", project.folder, status=2)

    assert said in result.stdout + result.stderr
    assert "s3cret" not in result.stdout + result.stderr


async def test_the_library_takes_its_engines_guard_and_the_secrets_given(listed, catalog, front):
    async def sync(access):
        engine = offtake.Engine(connectors=Registry(lambda tenant: access))
        path = str(listed.folder / "shop.db")
        await engine.connections.create("a", {"configName": "db", "type": "SQLITE", "path": path})
        source = source_file(listed.spec)
        await engine.sync("a", source, out=listed.lake, secrets={"catalog": SECRET})

    with pytest.raises(AccessRefused):
        await sync(Access(private=False))
    assert front.paths == []

    await sync(Access())
    assert rows(catalog) == listed.source()


async def test_on_the_service(service, catalog, front, logs, monkeypatch):
    monkeypatch.setenv("OFFTAKE_SECRET_CATALOG", SECRET)
    only_t = {"read": {"tables": ["t"]}}
    await service.apply(land=land(catalog=through(front)), **only_t)
    assert (await service.sync())["status"] == "completed"
    assert rows(catalog) == [{"id": 1, "at": 10}, {"id": 2, "at": 20}]

    moved = land(catalog=through(front, uri=front.url.replace("127.0.0.1", "localhost")))
    assert "is bound to" in str(await service.apply(land=moved, status=409, **only_t))

    # A catalog that refuses the commit holds the job, until the source leaves it.
    refused = []
    front.on_commit = lambda _: refused.append(1) or (403, {"error": {"message": SECRET}})
    service.sql(CHANGES)
    job = await service.start()
    await eventually(lambda: refused)
    await service.apply(land=land(), **only_t)
    assert (await service.ended(job))["status"] == "completed"

    await service.offtake("audit")
    assert SECRET not in str(logs)
    assert not in_lake(service.home, SECRET)


def test_a_snapshot_stays_ours_when_its_manifest_has_expired(listed, catalog, front):
    listed.declare(land=land(keep="0s", catalog=through(front)))
    listed.sync()
    for _ in range(4):
        assert listed.sync()["rowCount"] == 0
    assert listed.manifest["oldest"] > listed.mirror()["number"]
    assert rows(catalog) == listed.source()

    listed.declare(land=land(keep="0s"))
    for _ in range(4):
        listed.sync("--full")
    command("verify", listed.lake)
