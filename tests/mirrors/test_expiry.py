"""A mirror's old manifests go, and neither a paused sync nor a thief gains by it."""

import json
import os
import shutil
from contextlib import asynccontextmanager
from itertools import count
from pathlib import Path

import anyio
import pytest

from offtake.destinations.bronze import Lake, Landing, Outlived, Overtaken
from offtake.sources.model import Land
from offtake.store.local import LocalStore
from offtake.store.location import open_store
from offtake.store.port import write_all
from offtake.sync.capture.consumer import LogConsumer
from tests.cli.commandline import offtake
from tests.destinations.test_signatures import append, moments_of
from tests.mirrors.mirrored import BY_CURSOR, SCRIPT, land
from tests.mirrors.test_commits import SOAK, Interrupted, Syncs

ROOT = "shop/_syncs/shop"
OTHER = "; CREATE TABLE u (id integer PRIMARY KEY, at integer); INSERT INTO u VALUES (1, 1)"
clock = count(100)


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture
def signed(project, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    offtake("keys", "pair", "ours")
    project.env["OFFTAKE_SIGNING_KEY"] = "ours.pem"
    return project.on_sqlite(SCRIPT + OTHER, "t", "u", incremental=BY_CURSOR, land=land(keep="0s"))


def touch(project):
    project.sql(f"UPDATE t SET at = {next(clock)} WHERE id = 3")


def change(project, times=1, *flags):
    for _ in range(times):
        touch(project)
        project.sync(*flags)


def key(number):
    return f"{ROOT}/manifests/{number:012}.json"


def numbers(project):
    return sorted(int(each.stem) for each in project.lake.glob(f"{ROOT}/manifests/*.json"))


def verify(lake, status=0):
    return offtake("verify", lake, "--key=ours.pub.pem", status=status).output


def test_they_go_after_land_keep_and_all_else_goes_on(signed):
    change(signed.declare(land=land()), 4)
    assert numbers(signed) == [1, 2, 3, 4]

    change(signed.declare(land=land(keep="0s")), 4)

    kept = [each.name for each in signed.lake.glob(f"{ROOT}/manifests/*")]
    assert (numbers(signed), len(kept)) == ([6, 7, 8], 6)
    assert len([*signed.lake.glob(f"{ROOT}/expired/*")]) == 1
    said = verify(signed.lake)
    assert "Signed by that key: syncs 6 to 8." in said
    assert "Expired, and so not checked: syncs 1 to 5." in said
    # All of u, and the state of its window, are from the first sync.
    assert signed.printed("u") == signed.source("SELECT * FROM u")
    assert not signed.sync()["extents"]["u"]["whole"]
    assert signed.state()["u"]["cursor"] == 1
    signed.state("set", "--table=u", "--cursor=0")
    signed.state("reset")
    verify(signed.lake)
    signed.sync()
    assert signed.printed() == signed.rows() == signed.source()
    verify(signed.lake)


def test_a_table_that_left_the_source_holds_none_back(signed):
    change(signed, 2)
    rows = signed.rows()

    change(signed.declare(read={"tables": ["u"]}), 4)

    assert numbers(signed) == [5, 6]
    assert (signed.rows(), len(signed.table().snapshots())) == (rows, 1)
    verify(signed.lake)


def test_none_goes_once_the_source_has_landed_other_files(signed):
    change(signed.declare(read={"tables": ["t"]}), 5)
    signed.declare(read={"tables": ["u"]}, land={"schema": "shop"}).sync()
    before = numbers(signed)
    assert before[0] > 1
    assert signed.printed("u") == signed.source("SELECT * FROM u")

    change(signed.declare(read={"tables": ["t"]}, land=land(keep="0s")), 4)

    assert numbers(signed) == [*before, 7, 8, 9, 10]
    verify(signed.lake)


def test_none_goes_of_a_source_that_began_with_other_files(signed):
    signed.declare(read={"tables": ["u"]}, land={"schema": "shop"}).sync()
    change(signed.declare(read={"tables": ["t"]}, land=land(keep="0s")), 4)
    assert numbers(signed) == [1, 2, 3, 4, 5]


def test_verify_finds_what_should_have_been_kept(signed):
    change(signed, 6)
    lake, newest = signed.lake, signed.lake / key(6)

    def remove(number):
        (lake / key(number)).unlink()
        (lake / f"{key(number)}.sig").unlink()

    def remove_and_mark():
        remove(4)
        (lake / ROOT / f"expired/{5:012}").touch()

    def remove_and_say_so():
        remove(4)
        newest.write_text(json.dumps(json.loads(newest.read_bytes()) | {"oldest": 5}))

    first_file = lake / signed.mirror("u")["files"][0]["path"]
    harms = [
        (lambda: remove(5), key(5)),
        (lambda: remove(4), key(4)),
        (remove_and_mark, key(4)),
        (remove_and_say_so, key(6)),
        (first_file.unlink, first_file.name),
        (lambda: append(first_file), first_file.name),
    ]
    shutil.copytree(lake, "whole")
    for harm, named in harms:
        harm()
        assert named in verify(lake, status=1)
        shutil.rmtree(lake)
        shutil.copytree("whole", lake)


def test_a_death_during_removal_leaves_it_verified_and_is_made_up_for(signed, monkeypatch):
    change(signed.declare(read={"tables": ["t"]}, land=land()), 3)
    change(signed.declare(land=land(keep="0s")))
    moments = moments_of(monkeypatch, signed.lake, lambda: change(signed))
    halfway = [it for it in moments if len([*Path(it).glob(f"{ROOT}/expired/*")]) > 1]
    assert len(halfway) > 2

    for moment in halfway:
        verify(moment)
        shutil.rmtree(signed.lake)
        shutil.copytree(moment, signed.lake)
        change(signed)
        assert len([*signed.lake.glob(f"{ROOT}/manifests/*")]) == 6
        (signed.lake / key(4)).unlink()
        assert key(4) in verify(signed.lake, status=1)


def test_a_sync_that_is_paused_at_any_step_until_its_number_is_free(project, monkeypatch):
    syncs, told, errors = Syncs(project), [], set()
    syncs.good()

    async def committed(self, prepared, manifest, *, partial):
        told.append(manifest.number)

    async def others():
        for _ in range(4):
            touch(project)
            await syncs.sync()
        left.update(project.stored(), numbers(project))

    monkeypatch.setattr(LogConsumer, "committed", committed)
    for at in count(2, 1 if SOAK else 5):
        touch(project)
        told.clear()
        left, number = set(), numbers(project)[-1] + 1
        store = Interrupted(project.lake, at, others)
        try:
            anyio.run(syncs.sync, store)
        except Overtaken as error:
            errors.add(type(error))
            assert len(told) == 4
        else:  # it had published before the pause
            assert store.left >= 0 or told == [*range(number + 1, number + 5), number]
        if store.left >= 0:
            break
        assert {*project.stored(), *numbers(project)} == left
        assert project.rows() == project.source()
        assert not anyio.run(syncs.sync).extents["t"].whole
    assert errors == {Outlived}


@pytest.mark.parametrize("where", ["folder", "s3"])
async def test_a_manifest_under_a_freed_number_is_never_taken(project, request, where):
    """A stale sync is paused just before it creates its manifest, and dies just after."""
    syncs = Syncs(project)
    out = str(project.lake) if where == "folder" else f"s3://{request.getfixturevalue('bucket')}/l"

    async with open_store(out) as store, open_store(out) as stale:
        await syncs.sync(store)
        create, left = stale.create, {}

        @asynccontextmanager
        async def paused(name, **options):
            async with create(name, **options) as writer:
                yield writer
                if name == key(2):
                    await anyio.to_thread.run_sync(anyio.run, others)
            if name == key(2):
                left["stale"] = await landing.chain.stored(2)

        async def others():
            async with open_store(out) as own:
                for _ in range(5):
                    touch(project)
                    await syncs.sync(own)
                left["keys"] = await own.keys("")

        landing = Landing(Lake(store), "default", "shop", syncs.declared.source.land)
        stale.create = paused
        touch(project)
        with pytest.raises(Outlived):
            await syncs.sync(stale)
        assert await store.keys("") == left["keys"]

        # As if it had died, and the newest sync's marker had escaped a listing.
        await write_all(store, key(2), left["stale"].render())
        await write_all(store, f"{ROOT}/work/{2:012}/published", b"")
        await store.remove(f"{ROOT}/work/{6:012}/published")
        assert (await landing.chain.last()).number == 6
        assert await landing.chain.get(2) is None
        assert (await syncs.sync(store)).number == 7


def test_state_that_a_sync_committed_outlives_its_clean_up(signed):
    """The service discards a failed job's staging, and a job can fail long after its commit."""
    first = signed.sync()
    change(signed, 4, "--table=t")
    assert numbers(signed)[0] > 1
    landing = Landing(Lake(LocalStore(signed.lake)), "default", "shop", Land.model_validate(land()))

    anyio.run(landing.discard, landing.target(None, first["syncId"]))

    assert (signed.lake / first["tables"][1]["file"]["key"]).exists()
    assert not signed.sync()["extents"]["u"]["whole"]


def test_a_lake_without_its_kept_manifests_is_not_taken_for_a_new_one(signed):
    change(signed, 4)
    shutil.rmtree(signed.lake / ROOT / "manifests")
    assert "on are missing" in signed.run("sync", status=1).stderr
