"""The templates, and how they spell times and amounts."""

import re
from datetime import UTC, datetime
from functools import cache
from typing import TYPE_CHECKING

import msgspec
from markupsafe import Markup, escape

from offtake.documents import json
from offtake.model.status import JobView

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters.update(
        number="{:,}".format, counted=_counted, took=_took, ago=_ago, json=_json, prose=_prose
    )
    return environment


def _counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _took(job: JobView) -> str:
    seconds = max(0, ((job.finished_at or datetime.now(UTC)) - job.created_at).total_seconds())
    if seconds < 60:
        return f"{seconds:.{1 if job.finished_at else 0}f} s"
    minutes, rest = divmod(int(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"


def _ago(moment: datetime) -> str:
    minutes = int((datetime.now(UTC) - moment).total_seconds() // 60)
    for unit, length in (("day", 1440), ("hour", 60), ("minute", 1)):
        if minutes >= length:
            return f"{_counted(minutes // length, unit)} ago"
    return "Under a minute ago"


def _prose(message: object) -> Markup:
    """Messages are written for a terminal, with commands and keys between backticks."""
    return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(message))))


def _json(value: object) -> str:
    """Indented, with every digit."""
    return msgspec.json.format(json.dumps(value), indent=2).decode()
