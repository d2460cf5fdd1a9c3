"""JSON taken apart one level at a time. Each value keeps the bytes that its source wrote."""

from functools import lru_cache
from typing import Any, TypedDict

import msgspec

Members = dict[str, msgspec.Raw]

NULL = msgspec.Raw(b"null")
OBJECT, ARRAY = b"{["
_TYPES = {
    **dict.fromkeys(b"-0123456789", "number"),
    **dict.fromkeys(b"tf", "boolean"),
    ord('"'): "string",
    ord("n"): "null",
    ARRAY: "array",
    OBJECT: "object",
}

members = msgspec.json.Decoder(Members).decode
elements = msgspec.json.Decoder(list[msgspec.Raw]).decode
encode_lines = msgspec.json.Encoder().encode_lines


def opens(value: msgspec.Raw | bytes) -> int:
    """The first byte of a JSON value, which tells its type."""
    return memoryview(value)[0]


def json_type(value: msgspec.Raw | bytes) -> str:
    return _TYPES[opens(value)]


@lru_cache(maxsize=64)
def only_members(keys: frozenset[str]) -> msgspec.json.Decoder[Members]:
    """It skips an object's other members, and builds nothing for them."""
    define: Any = TypedDict
    return msgspec.json.Decoder(define("Wanted", dict.fromkeys(keys, msgspec.Raw), total=False))
