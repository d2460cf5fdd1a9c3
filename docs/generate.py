"""Writes commands.md and settings.md from the code. Usage: python docs/generate.py"""

import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, get_args

import typer
from pydantic.fields import FieldInfo

from offtake.bus.kafka_settings import KafkaSettings
from offtake.client import DEFAULT_URL
from offtake.environment import Environment
from offtake.local.limits import ReadSettings
from offtake.model.limits import Limits, setting_of
from offtake.pipeline.timings import Timings
from offtake.sql_models.database import DEFAULT_MEMORY_MB, MEMORY_SETTING
from offtake_cli.failure import TRACEBACK
from offtake_cli.main import app
from offtake_cli.options import examples_in
from offtake_cli.settings import Settings

NOTICE = "<!-- Written by docs/generate.py. Change the code or that script, and run it again. -->"
PYTHON_TYPE = re.compile(r" <(str|list\[str\])>$")

# What the code reads straight from the environment, with no model.
OTHER_VARIABLES = (
    ("OFFTAKE_URL", DEFAULT_URL, "The service that `connections`, `jobs` and `source` call."),
    ("OFFTAKE_SECRET_<NAME>", None, "The value of a [`secretRef`](sources.md#secrets)."),
    ("OFFTAKE_SIGNING_KEY", None, "The default of `--sign`: a PEM file's path, or its text."),
    (MEMORY_SETTING, DEFAULT_MEMORY_MB, "Memory for each running [SQL model](models.md#limits)."),
    (TRACEBACK, None, "`1` shows Python's traceback for an error. It may hold secrets."),
    ("AWS_*", None, "S3's login, region and endpoint, as for the AWS command line."),
    ("HTTPS_PROXY", None, "A proxy for [REST APIs](rest.md). Also `HTTP_PROXY` and `NO_PROXY`."),
    ("PGUSER", None, "With the other `PG*`, [defaults for PostgreSQL](databases/libpq.md)."),
    ("TMPDIR", None, "Where work that outgrows memory goes."),
)


def commands_page() -> str:
    found = list(_commands(typer.main.get_command(app)))
    index = [(f"[`{name}`](#{name.replace(' ', '-')})", _summary(each)) for name, each in found]
    return _page(
        "Commands",
        "`offtake COMMAND --help` shows the same. See also [exit codes](jobs.md#errors) and"
        "\n[settings](settings.md).",
        _table(("Command", "Does"), index),
        *(part for name, command in found for part in _command(name, command)),
    )


def _commands(command: Any, *path: str) -> Iterator[tuple[str, Any]]:
    if not hasattr(command, "commands"):
        yield " ".join(path), command
    for name, child in getattr(command, "commands", {}).items():
        yield from _commands(child, *path, name)


def _summary(command: Any) -> str:
    return _prose(re.split(r"(?<=\.)\s", command.help)[0])


def _command(name: str, command: Any) -> Iterator[str]:
    yield f"## {name}"
    yield _prose(command.help)
    context = typer.Context(command)
    records = filter(None, (each.get_help_record(context) for each in command.params))
    rows = [(f"`{PYTHON_TYPE.sub('', given)}`", _prose(text)) for given, text in records]
    yield _table(("Takes", "Meaning"), rows)
    yield "\n".join(["```sh", *examples_in(command.epilog), "```"])


def settings_page() -> str:
    service = _fields(Settings)
    timings = _fields(Settings, Timings.model_fields)
    reads = _fields(Settings, ReadSettings.model_fields)
    large = Limits().for_large_work()
    limits = [
        (
            f"`{setting_of(name)}`",
            _default(field.default),
            _default(getattr(large, name)),
            field.description,
        )
        for name, field in Limits.model_fields.items()
    ]
    return _page(
        "Settings",
        "Settings are environment variables, and none is needed to start. An empty one counts as"
        " unset.\nA list has commas between its items.",
        "## The service",
        "[Operations](operations.md) and [auth, tenants and keys](security.md) put these to use.",
        _variables(row for row in service if row not in timings + reads),
        "## Reads",
        "`offtake run` and `offtake sync` follow these too.",
        _variables(reads),
        "## Timings",
        _variables(timings),
        "## Kafka",
        _variables(_fields(KafkaSettings)),
        "## Limits",
        "Sizes are in bytes. A blank is no limit. The [library](library.md#limits) reads none of"
        " these.",
        _table(("Variable", "Service's jobs", "`offtake run`, syncs", "Meaning"), limits),
        "## Others",
        _variables(OTHER_VARIABLES),
    )


def _fields(model: type[Environment], only: Collection[str] = ()) -> list[tuple[str, object, str]]:
    return [
        (model.variable(name), field.default, _meaning(field))
        for name, field in model.model_fields.items()
        if not only or name in only
    ]


def _meaning(field: FieldInfo) -> str:
    choices = [f"`{each}`" for each in get_args(field.annotation) if isinstance(each, str)]
    return _prose(field.description or "") + (f" One of {', '.join(choices)}." if choices else "")


def _variables(rows: Iterable[tuple[str, object, str]]) -> str:
    cells = [(f"`{name}`", _default(default), meaning) for name, default, meaning in rows]
    return _table(("Variable", "Default", "Meaning"), cells)


def _default(value: object) -> str:
    if value in (None, "", ()):
        return ""
    return f"`{str(value).lower() if isinstance(value, bool) else value}`"


def _prose(text: str) -> str:
    """Terminal text as Markdown, which would take <base64> for a tag and _* for emphasis."""
    return re.sub(r"`[^`]*`|[<*]", lambda m: m[0] if m[0][0] == "`" else f"\\{m[0]}", text)


def _table(header: tuple[str, ...], rows: Iterable[Iterable[Any]]) -> str:
    def line(cells: Iterable[str]) -> str:
        return "| " + " | ".join(" ".join(c.split()).replace("|", r"\|") for c in cells) + " |"

    return "\n".join([line(header), "|---" * len(header) + "|", *map(line, rows)])


def _page(title: str, *parts: str) -> str:
    return "\n\n".join([f"# {title}", NOTICE, *parts]) + "\n"


PAGES = {"reference/commands.md": commands_page, "reference/settings.md": settings_page}

if __name__ == "__main__":
    for page, render in PAGES.items():
        (Path(__file__).parent / page).write_text(render(), encoding="utf-8")
