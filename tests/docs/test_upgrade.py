"""The page on upgrading, followed on what each release left with jobs and a sync under way."""

import json

import pytest

from tests.docs.manual import DOCS, blocks, shell
from tests.released import cluster, home
from tests.released.builds import Today
from tests.released.conftest import release
from tests.released.service import ENDED, LONG, PEOPLE, SOME_ORDERS, Caller, serving, until

__all__ = ["release"]

IN_HOME, ON_KAFKA, CHECK, VOUCH = blocks(DOCS / "how-to/upgrade.md", "sh")


@pytest.mark.parametrize("name", ["home", "cluster"])
def test_nothing_that_was_under_way_is_lost(release, name, request, tmp_path):
    deployment, build = {"home": home, "cluster": cluster}[name], Today()
    waiting = ["queued"] if deployment is home else ["queued", "streamed", "pending", "published"]
    with deployment.open_world(build, tmp_path, request.getfixturevalue) as world:
        token = deployment.restore(release / name, world, tmp_path)
        for step in range(3):
            world.step(step)
        if deployment is cluster:
            # The page's commands are not behind the switchboard.
            build.env["OFFTAKE_CATALOG"] = world.postgres.url("released_tenants")
            build.env["OFFTAKE_PATIENCE_SECONDS"] = str(10**10)  # it was stopped for over an hour
        shell(IN_HOME if deployment is home else ON_KAFKA, tmp_path, **build.env)

        with serving(build, tmp_path) as url, Caller(url, token) as caller:
            until(lambda: {*waiting} <= {job.get("requestId") for job in caller.jobs()})
            until(lambda: len(caller.call("GET", "/sources/rest")["syncs"]) > 2)
            until(lambda: all(job["status"] in ENDED for job in caller.jobs()))
            jobs = {job.get("requestId"): job["jobId"] for job in caller.jobs()}
            for request_id in waiting:
                assert caller.download(jobs[request_id]) == {"orders": SOME_ORDERS}
            assert caller.download(jobs["reading"]) == {"long": LONG + PEOPLE}
            assert landed(caller, world.database) == world.database.expected(0, 1, 2)
            assert "Nothing is forged" in shell(CHECK, tmp_path, **build.env)

        printed = shell(VOUCH, tmp_path, **build.env)
    assert "Not ended: 0." in printed
    assert "Nothing is forged" in printed


def landed(caller, story):
    tags = {table: [] for table in story.lands}
    for sync in caller.call("GET", f"/sources/{story.name}")["syncs"]:
        for table, rows in caller.download(sync["jobId"]).items():
            tags[table] += [json.loads(row)["tag"] for row in rows.splitlines()]
    return {table: sorted(tags[table]) for table in tags}
