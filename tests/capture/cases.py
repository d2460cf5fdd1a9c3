"""What holds for every database. A test class inherits `Cases`, beside a fixture `subject`."""

import os
import random
import select
import shutil
import signal
import time
from functools import partial
from pkgutil import resolve_name
from unittest import mock

import anyio
import pytest

from offtake.documents import json
from offtake.model.errors import WriteFailed
from offtake.sync.capture import keys
from offtake.sync.capture.consumer import LogConsumer
from offtake_intake.scheduler import Scheduler
from tests.capture.writers import Application
from tests.cli.commandline import offtake, started
from tests.mirrors.mirrored import land
from tests.pipeline.harness import TENANT

# How many syncs are killed under the four writers, in bronze and again in a mirror.
KILLS = int(os.environ.get("OFFTAKE_TEST_KILLS", "1"))
SEED = int(os.environ.get("OFFTAKE_TEST_SEED", "1"))
# Too random to compress, so that it is stored out of line.
LONG = random.Random(0).randbytes(4500).hex()


def following(subject):
    project = subject.project
    command = ["sync", project.folder, "--out", project.lake, "--follow", "--json"]
    return started(*map(str, command), env=os.environ | project.env, text=False, bufsize=0)


def next_manifest(process):
    assert select.select([process.stdout], [], [], 60)[0], "No sync came."
    line = process.stdout.readline()
    assert line, process.stderr.read()
    return json.loads(line)


def kill_a_sync(subject, chance):
    with following(subject) as process:
        next_manifest(process)
        time.sleep(chance.uniform(0, 1))  # the kill comes at any point


async def syncs_after(service, hours):
    """The source's syncs, newest first, once the scheduler has looked that much later."""
    clock = partial(float, time.time() + hours * 3601)
    await Scheduler(service.pipeline.platform, clock).tick(TENANT)
    return (await service.http.call(200, "GET", "/v1/sources/shop"))["syncs"]


def meanwhile(target, action):
    """Before the first call of that coroutine function, do something as another process would."""
    original, pending = resolve_name(target), [action]

    async def later(*arguments, **keys):
        if pending:
            await anyio.to_thread.run_sync(pending.pop())
        return await original(*arguments, **keys)

    return mock.patch(target, later)


class Cases:
    @pytest.fixture
    def synced(self, subject):
        """The table `t`, with three rows that have landed."""
        subject.create("t")
        subject.insert("t", (1, 10, LONG), (2, 20, "b"), (3, 30, "c"))
        subject.capture("t").sync()
        assert subject.whole()
        return subject

    def test_only_what_changed_lands_and_gone_keys_are_listed(self, synced):
        synced.insert("t", (4, 40, "d"), (5, 50, "e"))
        synced.update("t", 2, 21)
        synced.delete("t", 3)
        synced.sync()
        assert synced.changes() == ([2, 4, 5], [3])
        synced.assert_equal()
        synced.sync()
        assert synced.changes() == ([], [])

    def test_a_long_value_that_an_update_leaves_alone_lands_whole(self, synced):
        synced.update("t", 1, 11)
        synced.sync()
        assert (synced.rows()[1]["n"], synced.rows()[1]["body"]) == (11, LONG)
        synced.rekey("t", 1, 9)
        synced.sync()
        assert synced.changes() == ([9], [1])
        assert synced.rows()[9]["body"] == LONG

    def test_a_truncation_removes_every_earlier_row(self, synced):
        synced.insert("t", (4, 0, ""))
        synced.truncate("t")
        synced.insert("t", (9, 0, ""))
        synced.sync()
        assert list(synced.rows()) == [9]

    def test_a_log_that_was_lost_has_the_table_read_again(self, synced):
        synced.delete("t", 2)
        synced.lose_log()
        synced.sync()
        assert synced.whole() in synced.project.manifest["warnings"][0]
        assert sorted(synced.rows()) == [1, 3]
        synced.delete("t", 3)
        synced.sync()
        assert synced.changes() == ([], [3])

    def test_an_open_transaction_lands_when_it_has_committed(self, synced):
        with synced.writer() as writer:
            writer.begin()
            writer.update("t", 2, 21)
            synced.update("t", 3, 31)
            synced.sync()
            assert synced.changes() == ([3], [])
            writer.commit()
        synced.sync()
        assert synced.changes() == ([2], [])

    def test_a_first_copy_that_dies_loses_nothing(self, subject):
        subject.create("t")
        subject.insert("t", (1, 10, "a"), (2, 20, "b"))
        with mock.patch("offtake.sync.job.commit", side_effect=WriteFailed("Died.")):
            subject.capture("t").sync(status=1)
        subject.delete("t", 1)
        subject.sync()
        subject.assert_equal()

    def test_the_source_is_told_only_after_the_commit(self, synced):
        synced.update("t", 2, 21)
        with mock.patch("offtake.sync.job.commit", side_effect=WriteFailed("Died.")):
            synced.sync(status=1)
        with mock.patch.object(LogConsumer, "release", side_effect=WriteFailed("Died.")):
            synced.sync()
        assert synced.changes() == ([2], [])
        assert "Died." in synced.project.result.stderr
        synced.update("t", 3, 31)
        synced.sync()
        assert synced.changes() == ([3], [])

    def test_a_sync_that_loses_the_race_takes_no_change_with_it(self, synced):
        def win():
            synced.delete("t", 2)
            synced.sync()
            synced.delete("t", 3)

        synced.delete("t", 1)
        with meanwhile("offtake.sync.job.commit", win):
            assert synced.sync(status=1)["error"]["code"] == "overtaken"
        synced.sync()
        assert (synced.changes(), synced.landed()) == (([], [3]), [])

    def test_a_lake_that_is_restored_gets_all_that_it_missed(self, synced):
        lake = synced.project.lake
        backup = shutil.copytree(lake, synced.root / "backup")
        synced.delete("t", 1)
        synced.sync()
        shutil.rmtree(lake)
        backup.rename(lake)
        synced.sync()
        assert sorted(synced.rows()) == [2, 3]

    def test_a_row_that_stops_passing_the_filters_is_gone(self, synced):
        entry = {"name": "t", "fields": [synced.key, "body"], "filters": {"n": {"gte": [20]}}}
        synced.capture(entry).sync()
        assert synced.whole()
        synced.update("t", 1, 99)
        synced.update("t", 2, 0)
        synced.sync()
        assert synced.changes() == ([1], [2])
        synced.assert_equal()

    def test_a_table_that_a_sync_leaves_out_misses_nothing(self, synced):
        synced.create("u")
        synced.capture("t", "u").sync()
        assert synced.whole("u")
        assert synced.changes("t") == ([], [])
        synced.insert("u", (7, 0, ""))
        synced.delete("t", 1)
        synced.sync("--table", "t")
        assert synced.changes("t") == ([], [1])
        synced.sync()
        assert synced.changes("u") == ([7], [])
        synced.delete("u", 7)
        synced.capture("t").sync()
        synced.capture("t", "u").sync()
        synced.assert_equal()

    def test_keys_that_do_not_fit_in_memory_land_once_each(self, synced, monkeypatch):
        monkeypatch.setattr(keys, "MEMORY_BYTES", 1)
        monkeypatch.setattr(keys, "BATCH_KEYS", 40)
        synced.insert("t", *((key, 0, "") for key in range(100, 200)))
        synced.update("t", 150, 1)
        synced.delete("t", 199)
        synced.sync()
        assert synced.changes() == (list(range(100, 199)), [199])

    def test_two_lakes_each_get_every_change(self, synced):
        project, first = synced.project, synced.project.lake
        second = project.out = project.lake = synced.root / "second"
        synced.sync()
        synced.delete("t", 2)
        for project.out in (first, second):
            project.lake = project.out
            synced.sync()
            assert synced.changes() == ([], [2])

    def test_source_test_passes_and_a_reset_reads_all_again(self, synced):
        offtake("source", "test", synced.project.folder, env=synced.project.env)
        synced.project.state("reset")
        assert synced.sync()["rowCount"] == 3

    def test_follow_commits_only_when_something_changed(self, synced):
        synced.create("other")
        synced.delete("t", 1)
        with following(synced) as process:
            assert next_manifest(process)["number"] == 2
            notes = synced.project.lake.glob
            for key in range(600):  # until it has looked at the log, and found nothing of ours
                synced.insert("other", (key, 0, ""))
                if [*notes("*/*/_syncs/shop/log/idle.json")]:
                    break
                time.sleep(0.05)
            synced.delete("t", 2)
            synced.project.manifest = next_manifest(process)
            process.send_signal(signal.SIGTERM)
            assert process.wait(30) == 128 + signal.SIGTERM
        assert synced.project.manifest["number"] == 3
        assert synced.changes() == ([], [2])

    async def test_the_service_opens_a_job_only_when_something_changed(self, service, subject):
        for name in "tu":
            subject.create(name)
            subject.insert(name, (1, 10, "a"), (2, 20, "b"))
        await anyio.to_thread.run_sync(subject.capture, "t", "u")
        subject.project.lake = service.lake
        await service.pipeline.connect(subject.connection() | {"configName": "logged"})
        spec = subject.project.spec | {"connection": "logged", "schedule": {"every": "1h"}}
        await service.apply(spec=spec)
        await service.sync()
        assert len(await syncs_after(service, 1)) == 1
        subject.delete("t", 1)
        subject.rekey("u", 2, 3)
        newest, _ = await syncs_after(service, 2)
        assert (await service.ended(newest["jobId"]))["status"] == "completed"
        manifest = subject.project.manifest = subject.manifests()[-1]
        assert (subject.changes("t"), subject.changes("u")) == (([], [1]), ([3], [2]))
        assert len({table["log"]["position"] for table in manifest["tables"]}) == 1

    def test_a_mirror_equals_each_snapshot_under_four_writers(self, subject):
        application, chance = Application(subject, SEED), random.Random(SEED)
        subject.capture("t", "u", land=land())
        with application.running():
            for _ in range(KILLS):
                kill_a_sync(subject, chance)
                for _ in range(3):
                    before = list(application.committed)
                    subject.sync("--compare")
                    assert subject.whole() is None
                    application.check(subject.printed("t"), subject.printed("u"), before)

    def test_every_sync_is_one_moment_of_tables_that_four_writers_change(self, subject):
        application, chance = Application(subject, SEED), random.Random(SEED)
        subject.capture("t", "u")
        with application.running():
            for _ in range(KILLS):
                kill_a_sync(subject, chance)
                for _ in range(3):
                    before = list(application.committed)
                    subject.sync()
                    application.check(subject.landed("t"), subject.landed("u"), before)
        subject.sync()
        for tables in subject.history():
            application.check(tables["t"], tables["u"])
        subject.assert_equal()
        # Reading whole tables would pass all of the above.
        assert not any(each["extents"]["t"]["whole"] for each in subject.manifests()[1:])
