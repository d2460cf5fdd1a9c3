"""Each block of code is what it claims to be."""

import ast
import json
import subprocess
import tomllib

import pytest

import offtake
from offtake.documents import yaml
from offtake.local import job_file
from offtake.model.job import JobRequest
from offtake.sources.files import load_sources
from tests.cli.commandline import make_shop
from tests.docs.manual import DOCS, PAGES, ROOT, blocks, name_of, text_of

# A page, a language and the place of a block among its kind; and the file that it quotes.
QUOTED = [
    ("connectors.md", "toml", 0, "connector/pyproject.toml"),
    ("connectors.md", "python", 0, "connector/offtake_zip.py"),
    ("reference/jobs.md", "yaml", 0, "jobs/sqlite.yaml"),
    ("reference/models.md", "sql", 0, "models/users/ingest/users.sql"),
    ("reference/models.md", "sql", 1, "models/windows/calculated/windows.sql"),
]


def python(code):
    compile(code, "block", "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)


PARSERS = {
    "json": json.loads,
    "python": python,
    "sh": lambda code: subprocess.run(["sh", "-n"], input=code.encode(), check=True),
    "toml": tomllib.loads,
    "yaml": lambda code: yaml.parse(code.encode()),
}


@pytest.mark.parametrize("language", PARSERS)
def test_every_block_parses(language):
    found = [code for page in PAGES for code in blocks(page, language)]
    assert found
    for code in found:
        PARSERS[language](code)


@pytest.mark.parametrize(("page", "language", "place", "example"), QUOTED)
def test_a_quotation_matches_its_file(page, language, place, example):
    assert blocks(DOCS / page, language)[place] in text_of(ROOT / "examples" / example)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "yaml")], ids=name_of)
def test_whole_jobs_and_sources_are_valid(page, tmp_path, monkeypatch):
    variables = {"CRM_TOKEN": "token", "API_URL": "https://api.example.com"}
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    file = tmp_path / "block.yaml"
    for code in blocks(page, "yaml"):
        file.write_text(code, encoding="utf-8")
        data, _ = yaml.parse(code.encode())
        if "connections" in data:
            job_file.job_in(job_file.read(file, "job file"))
        elif "dataRequest" in data:
            JobRequest.parse(data, "job")
        elif "configName" in data:
            job_file.connection_at(job_file.read(file, "connection file"))
        elif "apiVersion" in data or "sources" in data:
            assert load_sources(file, variables, secrets=False).findings == []


@pytest.mark.parametrize(
    ("page", "place", "rows"),
    [
        ("reference/library.md", 0, "stored.manifest.row_count"),
        ("reference/library.md", 1, "batch.num_rows"),
    ],
)
async def test_the_lines_of_python_run(page, place, rows, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_shop(tmp_path)
    url = "sqlite:///shop.db"
    code = blocks(DOCS / page, "python")[place].replace("postgresql://reader@localhost/shop", url)
    names = {
        "offtake": offtake,
        "tenant": "default",
        "connection": offtake.connection_from_url(url),
        "request": {"dataRequest": {"mappedFields": {"shop": {"orders": ["*"]}}}},
    }
    if running := eval(compile(code, page, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), names):
        await running
    assert eval(rows, names) == 4
