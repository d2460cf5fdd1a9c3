"""An `_id` as change capture's key: its JSON, and then its BSON if the JSON cannot give it back.

A lake knows a document only by that JSON. So an ObjectId and the text of its digits are one key,
and both are looked for: deleting one must not take the other out of the lake.
A hash also gives 7 and "7" one token. Looking for both makes such a pair fail the sync.
"""

import re
from collections.abc import Iterator, Sequence

import msgspec
from bson import Binary, ObjectId
from bson.raw_bson import RawBSONDocument

from offtake.connectors.mongodb.filters import shown_as
from offtake.connectors.mongodb.values import RAW, id_of, to_json
from offtake.engine.capture import Key
from offtake.model.plan import Step

_START, _END = b'{"_id":', b"}"
_APART = b"\0"  # which JSON never has
_INTEGER = re.compile(rb'"(0|-?[1-9][0-9]{0,18})"')


def key_of(step: Step, value: object, event: bytes, member: str) -> Key:
    """`value` is the `_id` that is all of that member of the event, decoded."""
    if type(value) is ObjectId:
        return b'"%b"' % value.binary.hex().encode()
    if isinstance(value, int) and not isinstance(value, bool):
        return b"%d" % value
    document = bytes(RawBSONDocument(event, RAW)[member].raw)
    [[line]] = to_json(step, [document])
    spelling = line.removeprefix(_START).removesuffix(_END)
    is_uuid = isinstance(value, Binary) and value.subtype == 4 and len(value) == 16
    return spelling if type(value) is str or is_uuid else spelling + _APART + document


def ids_of(step: Step) -> Iterator[object]:
    """For a query of the documents that have its `row_keys`."""
    is_hashed = any(mask.rule == "hash" and mask.names("_id") for mask in step.masks)
    for key in step.row_keys or ():
        spelling, _, document = key.partition(_APART)
        if is_hashed:
            yield from _with_its_token(spelling)
        if document:
            yield id_of(step, document)
        if spelling.startswith(b'"'):
            text = msgspec.json.decode(spelling)
            yield text
            if text == text.lower():
                yield from (each for each in shown_as(text) if isinstance(each, ObjectId | Binary))
        elif not document:
            yield int(spelling)


def _with_its_token(spelling: bytes) -> Iterator[object]:
    if not spelling.startswith(b'"'):
        yield spelling.decode()
    elif (digits := _INTEGER.fullmatch(spelling)) and -(2**63) <= int(digits[1]) < 2**63:
        yield int(digits[1])


def lines_of(keys: Sequence[Key]) -> bytes:
    return b"".join(_START + key.partition(_APART)[0] + _END + b"\n" for key in keys)
