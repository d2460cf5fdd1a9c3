"""`verify --key` and `audit` on mirrors, whose files are compacted and expire."""

import json
import shutil
from datetime import timedelta

import pytest

from offtake.history.audit import audit
from tests.cli.commandline import offtake, sqlite
from tests.destinations.test_signatures import append, moments_of, plant
from tests.intake.harness import open_api
from tests.mirrors.mirrored import BY_CURSOR, SCRIPT, Mirrored, land, many
from tests.pipeline.harness import sqlite_connection
from tests.sync.project import source_file


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    offtake("keys", "pair", "ours")
    project = Mirrored(tmp_path).on_sqlite(SCRIPT + many(50), incremental=BY_CURSOR)
    project.env["OFFTAKE_SIGNING_KEY"] = "ours.pem"
    project.sync()
    change(project, 40)
    return project


def change(project, at):
    project.sql(f"UPDATE t SET at = {at} WHERE id = 3")
    project.sync()


def verify(lake, status=0):
    return offtake("verify", lake, "--key=ours.pub.pem", status=status).output


def test_every_change_that_a_reader_would_see_fails(project):
    folder, mirror = project.lake / "shop/t", project.mirror()
    first, latest = (folder / f"metadata/v{n}.metadata.json" for n in (1, 2))
    text, old = latest.read_text(), json.loads(first.read_bytes())
    lists = [each["manifest-list"] for each in json.loads(text)["snapshots"]]
    harms = [
        lambda: append(project.lake / mirror["files"][0]["path"]),
        (project.lake / mirror["deletes"][0]["path"]).unlink,
        lambda: append(project.lake / mirror["snapshot"]["manifests"][0]["path"]),
        lambda: append(lists[0]),
        lambda: plant(folder / "data/more.parquet"),
        lambda: plant(folder / "metadata/00009-x.metadata.json"),
        lambda: (folder / "metadata/version-hint.text").write_text("1"),
        lambda: (folder / "metadata/v3.metadata.json").write_text(json.dumps(old)),
        lambda: latest.write_text(text.replace(lists[1], lists[0])),
        lambda: latest.write_text(text.replace('"name":"note"', '"name":"other"')),
        lambda: shutil.rmtree(folder / "metadata"),
    ]
    shutil.copytree(project.lake, "whole")
    assert "was moved" in verify("whole")
    for harm in harms:
        assert "verified 53 rows" in verify(project.lake)
        harm()
        assert "shop/t/" in verify(project.lake, status=1)
        shutil.rmtree(project.lake)
        shutil.copytree("whole", project.lake)


def test_a_mirror_that_no_source_accounts_for_fails(project):
    shutil.copytree(project.lake / "shop/t", project.lake / "other/t")
    assert "other/t/metadata" in verify(project.lake, status=1)


def test_compaction_expiry_and_a_death_at_any_step_leave_it_verified(project, monkeypatch):
    before = project.stored()
    project.declare(land=land(keep="0s", deleteFiles=False))
    change(project, 50)
    for moment in moments_of(monkeypatch, project.lake, lambda: change(project, 60)):
        verify(moment)
    assert before - project.stored()
    assert "was moved" not in verify(project.lake)


async def test_an_audit_misses_no_expired_file_and_every_current_one(tmp_path):
    spec = {"type": "connection", "connection": "db", "read": {"tables": ["t"]}}
    source = source_file(spec | {"land": land(keep="0s")})
    async with open_api(tmp_path) as api, api.pipeline.roles():
        platform, call = api.pipeline.platform, api.http.call
        await call(201, "POST", "/v1/connections", sqlite_connection(tmp_path, SCRIPT))
        await call(200, "POST", "/v1/sources", {"sources": [{"source": source}]})
        for at in range(3):
            sqlite(tmp_path / "db.sqlite", f"UPDATE t SET at = {at}")
            job_id = (await call(202, "POST", "/v1/sources/shop/sync"))["jobId"]
            await api.pipeline.story(job_id)

        async def findings(keys):
            report = await audit(
                platform.bus,
                platform.store,
                keys,
                land=platform.land,
                since=None,
                grace=timedelta(),
            )
            return [(each.kind, each.job_id) for each in report.findings]

        files = sorted((tmp_path / "home/land/shop/t/data").iterdir())
        assert len(files) < 3
        both = (platform.keys, platform.keys.public(None))
        assert [await findings(keys) for keys in both] == [[], []]
        files[-1].unlink()
        assert [await findings(keys) for keys in both] == [[("missing", job_id)]] * 2
