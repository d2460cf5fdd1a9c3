"""Pages whose commands are run as they are written."""

import json
import shutil
import sys

import pytest

from tests.cluster.process import PATIENCE, Process
from tests.docs.manual import DOCS, ROOT, blocks, shell
from tests.waiting import eventually


async def test_the_quick_start(tmp_path):
    if not shutil.which("sqlite3"):
        pytest.skip("sqlite3 is not installed")
    page = DOCS / "quickstart.md"
    shutil.copytree(ROOT / "examples/jobs", tmp_path / "examples/jobs")
    _install, demo, table, mirror, job, serve, client = blocks(page, "sh")
    for name, content in zip(("job.yaml", "request.yaml"), blocks(page, "yaml"), strict=True):
        (tmp_path / name).write_text(content)

    assert "job.completed" in shell(demo, tmp_path)
    assert (tmp_path / "offtake-demo/manifest.json").exists()
    assert blocks(page, "json")[0] in shell(table, tmp_path)
    orders = (tmp_path / "out/shop/orders.ndjson").read_bytes()
    assert '"city":' in shell(mirror, tmp_path)
    shell(job, tmp_path)
    assert json.loads((tmp_path / "out/manifest.json").read_bytes())["rowCount"] == 6

    # Only the port differs, as the usual one may be taken.
    command = serve.strip().replace("offtake", f"exec {sys.executable} -m offtake_cli")
    service = Process(["bash", "-c", f"{command} --port 0"], {}, tmp_path / "log")
    try:
        await service.started()
        (listening,) = await eventually(lambda: service.logged("listening"), PATIENCE)
        assert "job.completed" in shell(client, tmp_path, OFFTAKE_URL=listening["url"])
    finally:
        service.kill()
    assert (tmp_path / "from-service/shop/orders.ndjson").read_bytes() == orders


def test_the_first_steps_with_models(tmp_path):
    shell(blocks(DOCS / "reference/models.md", "sh")[0], tmp_path)
    assert list(tmp_path.glob("demo/lake/shop/*/metadata/version-hint.text"))
