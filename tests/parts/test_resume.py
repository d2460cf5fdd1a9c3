"""`offtake run --resume`, to a folder and to S3."""

import json
import os

import pytest

import offtake
from offtake.model.errors import Conflict, InvalidInput
from tests.cli import commandline
from tests.cluster.process import PATIENCE
from tests.parts.slow import PARTS, ROWS, SlowTable
from tests.pipeline.harness import job, sqlite_connection
from tests.waiting import eventually

PEOPLE = """
    CREATE TABLE t (email TEXT PRIMARY KEY, n INT);
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 40)
    INSERT INTO t SELECT 'secret' || i, i FROM n;
"""


class Stop(Exception):
    pass


@pytest.fixture(params=["folder", "s3"])
def out(request, tmp_path, monkeypatch):
    if request.param == "folder":
        return str(tmp_path / "out")
    minio = request.getfixturevalue("minio")
    for name, value in minio.env.items():
        monkeypatch.setenv(name, value)
    return f"s3://{minio.create_bucket()}/out"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Runs a job of four parts in turn, and gives those that were read."""
    monkeypatch.setenv("OFFTAKE_CONNECTION_SLOTS", "1")
    connection = sqlite_connection(tmp_path, PEOPLE)

    def run(stop_at=None, source=connection, **keys):
        begun = []

        def note(progress):
            if not progress.done and progress.step.part not in begun:
                if progress.step.part == stop_at:
                    raise Stop
                begun.append(progress.step.part)

        keys = {"tables": "t", "parts": 4, "consistency": "part", "out": tmp_path / "out"} | keys
        return offtake.run(source, on_progress=note, **keys), begun

    return run


def shelved(tmp_path):
    return sorted((tmp_path / "out/.offtake-staging/parts").iterdir())


async def test_a_killed_run_goes_on_from_its_finished_parts(tmp_path, postgres_db, proxy, out):
    table = SlowTable(postgres_db, proxy, range(PARTS - 2, PARTS))
    request = job(["account"], parts=PARTS, consistency="part", connections=[table.connection])
    (tmp_path / "job.json").write_text(json.dumps(request))
    command = ["run", str(tmp_path / "job.json"), "--out", out]
    with commandline.started(*command, env=os.environ | {"OFFTAKE_CONNECTION_SLOTS": "2"}):
        await table.gate.holds(2)
    table.gate.open()
    # Splitting it again would give other bounds.
    postgres_db.sql(f"INSERT INTO account SELECT generate_series({ROWS + 1}, {ROWS + 500})")
    with commandline.started(*command, "--resume") as process:
        await eventually(lambda: process.poll() is not None, PATIENCE)
        assert f"with {PARTS - 2} of {PARTS} parts finished" in process.stderr.read()
    manifest = await offtake.verify(out)
    assert [it.row_count for it in manifest.objects] == [500] * (PARTS - 1) + [1000]
    assert table.times_sent < 1.2


def test_a_commit_leaves_nothing_to_resume(run, out):
    with pytest.raises(Stop):
        run(stop_at=3, out=out)
    assert run(resume=True, out=out)[1] == [3]
    assert run(resume=True, out=out)[1] == [0, 1, 2, 3]


def test_a_part_that_was_altered_is_read_again(run, tmp_path):
    whole, _ = run()
    with pytest.raises(Stop):
        run(stop_at=3)
    first = next(it for it in shelved(tmp_path) if b'"secret1"' in it.read_bytes())
    first.write_bytes(first.read_bytes().replace(b"secret", b"public"))
    manifest, begun = run(resume=True)
    assert (manifest.digest, begun) == (whole.digest, [0, 3])
    assert not (tmp_path / "out/.offtake-staging").exists()


@pytest.mark.parametrize("written", [None, "0.csv", "2.csv", "3.csv"])
def test_files_that_changed_before_a_resume_are_all_read_again(run, tmp_path, written):
    (folder := tmp_path / "in").mkdir()
    for n in range(3):
        (folder / f"{n}.csv").write_text(f"id\n{n}\n")
    files = {"configName": "db", "type": "FILES", "path": str(folder)}
    files["tables"] = {"t": {"match": "*.csv"}}
    with pytest.raises(Stop):
        run(stop_at=2, source=files)
    if written:
        (folder / written).write_text("id\n9\n")
    manifest, begun = run(resume=True, source=files)
    assert manifest.digest == run(source=files)[0].digest
    assert (begun == [2]) == (written is None)


def test_only_the_same_job_resumes(run, tmp_path):
    with pytest.raises(Stop):
        run(stop_at=2)
    other = sqlite_connection(tmp_path, PEOPLE, "other") | {"configName": "db"}
    with pytest.raises(Conflict, match="another job"):
        offtake.run(
            other, tables="t", parts=4, consistency="part", out=tmp_path / "out", resume=True
        )
    for keys in ({"parts": 5}, {"fields": "n"}, {"filters": {"n": {"gt": [3]}}}):
        with pytest.raises(Conflict, match="another job"):
            run(resume=True, **keys)
    with pytest.raises(InvalidInput, match="consistency: part"):
        run(resume=True, consistency="table")
    with pytest.raises(Stop):
        run(stop_at=1)
    assert run(resume=True)[1] == [1, 2, 3]


def test_the_bounds_of_a_masked_key_need_the_mask_key(run, tmp_path, monkeypatch):
    masks = {"email": "redact"}
    with pytest.raises(Stop):
        run(stop_at=2, masks=masks)
    assert not (tmp_path / "out").exists()
    with pytest.raises(InvalidInput, match="needs the mask key"):
        run(resume=True, masks=masks)
    monkeypatch.setenv("OFFTAKE_MASK_KEY", "k" * 16)
    with pytest.raises(Stop):
        run(stop_at=2, masks=masks)
    spellings = (b"secret", b"secret".hex().upper().encode())
    assert not any(it in file.read_bytes() for file in shelved(tmp_path) for it in spellings)
    with monkeypatch.context() as other:
        other.setenv("OFFTAKE_MASK_KEY", "o" * 16)
        with pytest.raises(Conflict, match="mask key"):
            run(resume=True, masks=masks)
    assert run(resume=True, masks=masks)[1] == [2, 3]
