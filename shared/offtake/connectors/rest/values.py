"""The values that fill a request: their names, their text, and what goes wrong with them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from offtake.documents import json

Scope = Mapping[str, Any]
Name = tuple[str | int, ...]


def dotted_name(name: Name) -> str:
    return ".".join(map(str, name))


class BadTemplate(ValueError):
    """Never quotes the template, which may hold a secret."""


class NullInText(BadTemplate):
    def __init__(self, names: tuple[Name, ...] = ()) -> None:
        spelled = " or ".join(map(dotted_name, names)) or "A value"
        super().__init__(
            f"{spelled} is null, which cannot be part of a longer text. Give it a value with"
            " `| default(...)`, or for the watermark with initialWatermark."
        )


@dataclass(frozen=True)
class Expression:
    evaluate: Callable[[Scope], Any]
    names: tuple[Name, ...]


def as_text(value: object) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, Decimal) and abs(value.adjusted()) < 100:
        return format(value, "f")
    return json.dumps(value).decode()
