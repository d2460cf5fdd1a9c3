"""Whatever is done to a signed result or lake, `verify --key` fails or the reader loses nothing."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import anyio
import pytest

import offtake
from offtake.destinations import claim
from offtake.keys import generate_key
from tests.cli.commandline import offtake as command
from tests.cli.commandline import sqlite
from tests.destinations.writing import NEW, OLD, stage, write
from tests.servers.gateway import refusal

SOURCE = """
apiVersion: offtake/v1
kind: Source
metadata: {name: shop}
spec:
  type: connection
  connection: db
  read: {tables: [orders]}
  incremental: {cursor: id}
"""
MANIFESTS = Path("lake/bronze/shop/_syncs/shop/manifests")
RELEASED = Path(__file__).parents[1] / "released/fixtures/0.1.0"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command("keys", "pair", "ours")
    command("keys", "pair", "other")
    sqlite("shop.db", "CREATE TABLE orders (id INTEGER PRIMARY KEY); CREATE TABLE people (id);")
    sqlite("shop.db", "INSERT INTO people VALUES ('a'); INSERT INTO orders VALUES (NULL)")
    Path("shop.yaml").write_text(SOURCE)
    Path("db.yaml").write_text("{configName: db, type: SQLITE, path: shop.db}")


def run(*flags, **options):
    return command("run", "--from=shop.db", "--all", *flags, **options)


def sync(*flags, out="lake", **options):
    sqlite("shop.db", "INSERT INTO orders VALUES (NULL)")
    return command("sync", "shop.yaml", "--out", out, *flags, **options)


def verified(where, key="ours.pub.pem"):
    return command("verify", where, "--key", key).stdout


def refused(where, key="ours.pub.pem"):
    return command("verify", where, "--key", key, status=1).stderr


def manifest(number, ending=""):
    return MANIFESTS / f"{number:012}.json{ending}"


def rows(number):
    return Path("lake", json.loads(manifest(number).read_bytes())["objects"][0]["path"])


def swap(one, other):
    first, second = Path(one).read_bytes(), Path(other).read_bytes()
    Path(one).write_bytes(second)
    Path(other).write_bytes(first)


def append(path):
    Path(path).write_bytes(Path(path).read_bytes() + b" ")


def plant(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text('{"id":666}\n')


@pytest.mark.parametrize(
    ("harm", "named"),
    [
        (lambda: append("out/shop/orders.ndjson"), "shop/orders.ndjson"),
        (lambda: append("out/manifest.json"), "not this key's signature"),
        (lambda: swap("out/shop/orders.ndjson", "out/shop/people.ndjson"), "shop/people.ndjson"),
        (Path("out/shop/people.ndjson").unlink, "shop/people.ndjson: It is missing"),
        (Path("out/manifest.json.sig").unlink, "manifest.json.sig: It is missing"),
        (lambda: run("--sign=other.pem"), "not this key's signature"),
        (run, "manifest.json.sig: It is missing"),
        (lambda: plant("out/shop/more.ndjson"), "shop/more.ndjson"),
        (lambda: plant("out/other/orders.ndjson"), "other/orders.ndjson"),
        (lambda: plant("out/more.ndjson"), "more.ndjson"),
    ],
)
def test_a_result(harm, named):
    run(env={"OFFTAKE_SIGNING_KEY": Path("ours.pem").read_text()})
    assert "signed by that key" in verified("out")
    assert "No signature was checked" in command("verify", "out").stderr
    harm()
    assert named in refused("out")


def test_openssls_keys_work_and_others_are_refused_before_any_work():
    subprocess.run(["openssl", "genpkey", "-algorithm", "ed25519", "-out", "o.pem"], check=True)
    subprocess.run(["openssl", "pkey", "-in", "o.pem", "-pubout", "-out", "o.pub"], check=True)
    for wrong in ("ours.pub.pem", "c2VjcmV0"):
        assert "c2VjcmV0" not in run("--sign", wrong, status=2).stderr
    assert "no manifest to sign" in run("--sign=o.pem", "--direct", status=2).stderr
    assert not Path("out").exists()
    written = offtake.run("shop.db", tables=["*"], sign="o.pem")
    assert anyio.run(lambda: offtake.verify("out", key=["ours.pub.pem", "o.pub"])) == written
    assert "not an Ed25519 public" in command("verify", "out", "--key=o.pem", status=2).stderr
    assert "there already" in command("keys", "pair", "ours", status=2).stderr
    assert Path("ours.pem").stat().st_mode & 0o077 == 0


def moments_of(monkeypatch, folder, work):
    """A copy of the folder after each change that the work makes."""
    moments = []

    def copying(act):
        def then_copy(*arguments, **options):
            act(*arguments, **options)
            moments.append(shutil.copytree(folder, f"moment-{len(moments)}"))

        return then_copy

    with monkeypatch.context() as patch:
        for name in ("rename", "replace", "link", "unlink"):
            patch.setattr(os, name, copying(getattr(os, name)))
        work()
    assert len(moments) > 5
    return moments


@pytest.mark.parametrize("key", ["ours.pem", None])
def test_death_at_any_step_leaves_a_manifest_with_its_own_signature(monkeypatch, key):
    old = anyio.run(write, offtake.FolderSink("out", sign="ours.pem"), OLD)
    sink = offtake.FolderSink("out", sign=key)
    for moment in moments_of(monkeypatch, "out", lambda: anyio.run(write, sink, NEW)):
        if anyio.run(offtake.verify, moment) == old or key:
            verified(moment)
        else:
            assert not Path(moment, "manifest.json.sig").exists()


def test_on_s3_whoever_finishes_the_moves_needs_no_key(bucket, gateway, monkeypatch):
    monkeypatch.setattr(claim, "_CLOCKS_APART", -timedelta(days=1))  # spares each wait
    out = f"s3://{bucket}/out"

    async def publish(files, key, cut_at):
        with suppress(offtake.OfftakeError):
            async with offtake.open_destination(out, sign=key) as sink:
                written = await stage(sink, files)
                gateway.habit = lambda call: (
                    refusal(403, "AccessDenied")
                    if call.method == "PUT" and call.path.endswith(cut_at)
                    else None
                )
                await sink.commit(written)
        gateway.habit = lambda call: None
        return written

    for files, cut_at in [(OLD, ".sig"), (NEW, "manifest.json"), (OLD, "never")]:
        assert anyio.run(publish, files, "ours.pem", cut_at).digest in verified(out)
    anyio.run(publish, NEW, None, "manifest.json")
    assert "It is missing" in refused(out)
    for _ in range(2):
        sync("--sign=ours.pem", out=f"s3://{bucket}/lake")
    assert "Signed by that key: syncs 1 to 2." in verified(f"s3://{bucket}/lake")


def remove_sync(number):
    for path in (rows(number), manifest(number), manifest(number, ".sig")):
        path.unlink()


def renumber():
    remove_sync(2)
    for ending in ("", ".sig"):
        manifest(3, ending).rename(manifest(2, ending))


def pass_off_as_unsigned():
    manifest(1, ".sig").unlink()
    manifest(1).write_text(manifest(1).read_text().replace('"signed": true,', ""))


def hide_behind_a_result():
    run("--sign=ours.pem", "--out=lake")
    append(rows(1))


@pytest.mark.parametrize(
    ("harm", "named"),
    [
        (lambda: append(rows(2)), "rows.ndjson: It has more than"),
        (lambda: swap(rows(1), rows(2)), "rows.ndjson"),
        (lambda: rows(3).unlink(), "rows.ndjson: It is missing"),
        (lambda: remove_sync(1), "01.json: It is missing"),
        (lambda: remove_sync(2), "02.json: It is missing"),
        (renumber, "It is manifest 3"),
        (manifest(3).unlink, "No manifest lists it"),
        (manifest(1, ".sig").unlink, "01.json.sig: It is missing"),
        (manifest(3, ".sig").unlink, "03.json.sig: It is missing"),
        (pass_off_as_unsigned, "Manifest 1 is not the one"),
        (lambda: sync("--sign=other.pem"), "not this key's"),
        (lambda: (sync(), sync("--sign=ours.pem")), "04.json.sig: It is missing"),
        (lambda: plant("lake/bronze/shop/orders/x/more.ndjson"), "No manifest lists it"),
        (lambda: plant("lake/bronze/shop/new/sync_id=1/rows.ndjson"), "No manifest lists it"),
        (hide_behind_a_result, "rows.ndjson"),
    ],
)
def test_a_lake(harm, named):
    for _ in range(3):
        sync("--sign=ours.pem")
    assert "Signed by that key: syncs 1 to 3." in verified("lake")
    harm()
    assert named in refused("lake")


def test_a_lake_says_how_far_the_proof_reaches_and_a_forgotten_key_is_mended():
    for _ in range(2):
        sync()
        # As the first release wrote them.
        old = json.loads((last := max(MANIFESTS.iterdir())).read_bytes())
        last.write_text(json.dumps({key: it for key, it in old.items() if key != "previous"}))
    sync()
    assert "None of this source's syncs is signed" in refused("lake")
    offtake.run_sync("shop.yaml", out="lake", sign="ours.pem")
    assert verified("lake").splitlines()[1:4] == [
        "  Signed by that key: sync 4.",
        "  Unsigned, and unchanged since sync 4: syncs 2 to 3.",
        "  Not proved by any signature: sync 1.",
    ]
    assert str(manifest(5).relative_to("lake")) in sync().stderr
    refused("lake")
    command("keys", "sign", manifest(5), "--sign=ours.pem")
    assert "syncs 4 to 5" in verified("lake")


@pytest.mark.parametrize("kind", ["plain", "encrypted"])
def test_the_released_lakes_verify_with_no_key(kind):
    found = json.loads(command("verify", RELEASED / f"{kind}-lake", "--json").stdout)["sources"]
    assert {source["syncs"] for source in found} == {2}


def test_death_at_any_step_of_a_sync_leaves_a_lake_that_verifies(monkeypatch):
    sync("--sign=ours.pem")
    for moment in moments_of(monkeypatch, "lake", lambda: sync("--sign=ours.pem")):
        verified(moment)
        sync("--sign=ours.pem", out=moment)
        assert "verified 0" not in verified(moment)


def test_an_encrypted_lake_is_checked_without_its_keys():
    Path("shop.yaml").write_text(SOURCE + "  land: {schema: bronze.shop, encrypt: true}")
    sync("--sign=ours.pem", env={"OFFTAKE_KEYS": generate_key()})
    verified("lake")
    append(rows(1))
    assert "Its SHA-256 differs" in refused("lake")
