"""How-to pages, run as they are written. Those that need more set-up have files of their own."""

import json
import subprocess
import sys
from datetime import date
from pathlib import Path

import pyarrow.parquet
import pytest

from tests.cli.commandline import SHOP_SQL, make_shop
from tests.docs.manual import DOCS, blocks, name_of, save_files, shell, text_of
from tests.rest.api import Answer, Api

URL = "postgresql://reader@localhost/shop"


def rows(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.mark.parametrize("page", sorted(DOCS.glob("how-to/*.md")), ids=name_of)
def test_every_how_to_page_has_a_test(page):
    tests = "".join(map(text_of, Path(__file__).parents[1].rglob("test_*.py")))
    assert f'"how-to/{page.name}"' in tests, "Add a test that runs its commands."


def test_exporting_a_database(postgres_db, tmp_path):
    postgres_db.sql(f"{SHOP_SQL}; CREATE TABLE audit_log (id int)")
    script = "".join(blocks(DOCS / "how-to/export-a-database.md", "sh"))
    shell(script.replace(URL, f"'{postgres_db.url}'"), tmp_path)

    def written(pattern):
        return sorted(tmp_path.glob(pattern))

    assert [file.name for file in written("export/*/*")] == ["customers.parquet", "orders.parquet"]
    assert rows(text_of(*written("amounts/*/*")))[0] == {"id": 1, "amount": 19.99}
    assert {"status": "paid", "n": 2} in rows(text_of(*written("counts/*/*")))
    as_text = pyarrow.parquet.read_table(*written("as-text/*/*"))
    assert as_text["placed_at"][0].as_py() == "2026-01-05T09:30:00"


def test_reading_an_api_with_children(tmp_path):
    page = DOCS / "how-to/read-an-api.md"
    issues = [{"id": 900 + n, "number": n, "updated_at": "2026-01-05T09:30:00Z"} for n in (1, 2)]
    replies = {"/issues": issues, "/issues/1/comments": [{"id": 1, "body": "Me too"}]}
    save_files(page, tmp_path)
    source, token = tmp_path / "sources/github.yaml", {"OFFTAKE_SECRET_GITHUB_TOKEN": "t"}
    with Api() as api:
        api.answer = lambda asked: replies.get(asked.path, Answer(status=410))
        source.write_text(
            text_of(source).replace("https://api.github.com/repos/OWNER/REPO", api.url)
        )
        script = "".join([*blocks(page, "sh"), "offtake sync sources --out lake"])
        assert blocks(page, "json")[0] in shell(script, tmp_path, **token)
        source.write_text(text_of(source) + "  land: {schema: github, format: iceberg}\n")
        assert '"Me too"' in shell(blocks(page, "sh")[0].partition("\n")[2], tmp_path, **token)
    assert "2026-01-05T09:15:00Z" in {asked.query.get("since") for asked in api.asked}


def test_reading_awkward_files(tmp_path):
    page = DOCS / "how-to/read-awkward-files.md"
    save_files(page, tmp_path)
    said = shell("".join(["exec 2>&1\n", *blocks(page, "sh")]), tmp_path)
    for shown in blocks(page, "text"):
        assert shown in said
    assert pyarrow.parquet.read_table(tmp_path / "typed/events/events.parquet").to_pylist() == [
        {"id": "1", "kind": "click", "day": date(2026, 1, 1)},
        {"id": "2", "kind": "view", "day": date(2026, 1, 2)},
    ]
    notes = rows(text_of(tmp_path / "notes/notes/notes.ndjson"))
    assert [row["note"] for row in notes] == ["first\nsecond", None]
    landed = rows(text_of(*tmp_path.glob("lake/bronze/drop/events/*/rows.ndjson")))
    assert [row["id"] for row in landed] == [1, 2]


def test_calling_it_from_python(tmp_path):
    make_shop(tmp_path)
    save_files(DOCS / "how-to/keep-a-mirror.md", tmp_path)
    code = "".join(blocks(DOCS / "how-to/call-from-python.md", "python")).replace(URL, "shop.db")
    said = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    digest = json.loads(text_of(tmp_path / "export/manifest.json"))["digest"]
    assert said == f"7 {digest}\n[(Decimal('188.00'),)]\n2\nshop 7\ninvalid_job\n"
