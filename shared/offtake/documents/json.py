"""JSON whose numbers keep every digit."""

import json
from decimal import Decimal
from typing import Any

import msgspec

from offtake.model.errors import InvalidInput

MAX_DEPTH = 64

_decoder = msgspec.json.Decoder(float_hook=Decimal)
_encoder = msgspec.json.Encoder(decimal_format="number")
_sorted_encoder = msgspec.json.Encoder(decimal_format="number", order="sorted")


def loads(data: bytes | str) -> Any:
    """For JSON that Offtake or a source wrote. Raises ValueError."""
    return _decoder.decode(data)


def dumps(document: object) -> bytes:
    return _encoder.encode(document)


def plain_decimal(value: Decimal) -> msgspec.Raw:
    """Digit for digit, where the encoder would write 1.0E-20."""
    return msgspec.Raw(f"{value:f}")


def one_line(value: msgspec.Raw | bytes) -> bytes:
    """Valid JSON with its line breaks, which can only lie between tokens, taken out."""
    data = bytes(value)
    return msgspec.json.format(data, indent=-1) if b"\n" in data or b"\r" in data else data


def canonical(document: object) -> bytes:
    """Compact UTF-8 with sorted keys: the form that is hashed and signed."""
    return _sorted_encoder.encode(document)


def parse_document(data: bytes | str, what: str) -> Any:
    """For JSON that a user wrote: repeated keys, deep nesting and NaN are refused."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        mapping = {}
        for key, value in pairs:
            if key in mapping:
                raise InvalidInput(f"The {what} repeats the key {key[:100]!r}.", fix="Keep one.")
            mapping[key] = value
        return mapping

    def constant(word: str) -> None:
        raise InvalidInput(f"The {what} holds {word}, which is not JSON.", fix="Put it in quotes.")

    try:
        document = json.loads(
            data, parse_float=Decimal, parse_constant=constant, object_pairs_hook=unique
        )
        check_depth(document, what)
        dumps(document)  # fails on half of a surrogate pair
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise NotJson(f"The {what} is not JSON: {error.msg} ({where}).") from None
    except UnicodeError:
        raise NotJson(f"The {what} is not valid Unicode.", fix="Save it as UTF-8.") from None
    except RecursionError:
        raise _too_deep(what) from None
    except (ValueError, ArithmeticError):
        raise InvalidInput(f"The {what} holds a number too large to read.") from None
    return document


class NotJson(InvalidInput):
    """Not even the syntax could be read."""


def check_depth(document: object, what: str) -> None:
    level = [document]
    for _ in range(MAX_DEPTH):
        level = [
            child
            for node in level
            if isinstance(node, dict | list)
            for child in (node.values() if isinstance(node, dict) else node)
        ]
    if level:
        raise _too_deep(what)


def _too_deep(what: str) -> InvalidInput:
    return InvalidInput(f"The {what} is nested more than {MAX_DEPTH} levels deep.")
