"""A step's masks, applied to its rows."""

import hashlib
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain, islice

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from offtake.documents.raw import (
    ARRAY,
    NULL,
    OBJECT,
    Members,
    elements,
    encode_lines,
    members,
    opens,
)
from offtake.engine.batch import Batch, Lines, Read, Take
from offtake.engine.discretion import discreetly, noted
from offtake.engine.masks import not_met
from offtake.engine.workers import in_order
from offtake.formats.arrow.columns import Columns, Vector
from offtake.formats.arrow.nested import readable_json, records_of
from offtake.formats.arrow.text import Array, cells_of, unquoted
from offtake.model.errors import ReadFailed
from offtake.model.manifest import Column, Reading
from offtake.model.masks import KeepLast, Mask, beneath, masked_table, rules_of, unproved
from offtake.model.plan import Step
from offtake.transforms.backlog import Backlog

_SHA256_BLOCK = 64
_TOKEN = pa.binary(64)


async def masked(step: Step, read: Read, take: Take) -> Reading:
    """Fails at the end if a mask's field was in none of the rows, having passed none of them on."""
    maskers = [_Masker(step, mask) for mask in step.masks if mask.comes_with(step.fields)]
    masks, sought = [each.mask for each in maskers], unproved(step.masks, step.fields)

    def unmet() -> list[str]:
        return [it.mask.field for it in maskers if it.mask in sought and it.missed and not it.met]

    def mask_all(batch: Batch) -> Batch:
        table = masked_table(batch.table, masks)
        with readable_json(step.label):
            if isinstance(batch, Columns):
                vectors = {name: _own(vector) for name, vector in batch.vectors.items()}
                for masker in maskers:
                    masker.mask_columns(vectors, batch)
                return Columns(table, batch.rows, vectors)
            # Written anew, a record keeps only the last of two equal keys, which is the masked one.
            records = records_of(batch.ndjson(), step.label)
            for masker in maskers:
                masker.mask_objects(records, masker.mask.field)
            return Lines(table, encode_lines(records))

    async def pass_on(batch: Batch) -> None:
        # If the name is misspelt, these rows still hold the values that the mask was meant for.
        if unmet():
            await backlog.add(batch)
        else:
            await backlog.release(take)
            await take(batch)

    with discreetly(step.masks), closing(Backlog()) as backlog:
        async with in_order(mask_all, pass_on) as put:
            reading = noted(step, await read(put))
    for field in unmet():
        raise not_met(step.label, field, (each.name for each in reading.fields))
    met = tuple(each.mask.field for each in maskers if each.met and not each.mask.declared)
    told = {"fields": tuple(_columns(reading.fields, masks)), "masks": rules_of(masks) or None}
    return reading.model_copy(update=told | {"masks_met": met})


def _columns(columns: Sequence[Column], masks: Sequence[Mask]) -> Sequence[Column]:
    for mask in (each for each in masks if each.rule != "redact"):
        columns = [
            Column(name=each.name, type="TEXT") if mask.names(each.name) else each
            for each in columns
            if not (mask.rule == "drop" and mask.names(each.name))
        ]
    return columns


def _own(vector: Vector) -> Vector:
    """A column may be a view of a buffer that holds the others too, and a spool writes buffers."""
    return replace(vector, array=pa.concat_arrays([vector.array]))


class _Masker:
    """One mask, over all the batches of a read. Any thread may use it."""

    def __init__(self, step: Step, mask: Mask) -> None:
        if mask.rule == "hash" and step.mask_key is None:
            raise ReadFailed(f"The masks of {step.label} were given no key.")
        self.mask = mask
        self._label = step.label
        self._key = step.mask_key.secret if step.mask_key else b""
        self.met = False  # whether some row had the field
        self.missed = False  # whether some row could have had it under another name

    def mask_columns(self, vectors: dict[str, Vector], batch: Columns) -> None:
        paths = {name: beneath(name, self.mask.field) for name in vectors}
        if batch.rows and all(path is None for path in paths.values()):
            self.missed = True
            # No later row has it either, and whoever reads a stream must not get these.
            if not (batch.table.sampled or self.mask.optional):
                raise not_met(self._label, self.mask.field, vectors)
        for name, path in paths.items():
            vector = vectors[name]
            if path == "":
                self.met = True
                if self.mask.rule == "drop":
                    del vectors[name]
                else:
                    vectors[name] = self._replaced(vector)
            elif path:
                cells = vector.document().fill_null("null").cast(pa.binary()).to_pylist()
                values = self._mask_within([*map(msgspec.Raw, cells)], path)
                vectors[name] = Vector(cells_of(values), is_json=True)

    def mask_objects(self, objects: Sequence[Members], path: str) -> None:
        paths = {key: beneath(key, path) for key in set().union(*objects)}
        if objects and all(rest is None for rest in paths.values()):
            self.missed = True
        for key, rest in paths.items():
            if rest is None:
                continue
            if not rest:
                self.met = True
            holders = [each for each in objects if key in each]
            if not rest and self.mask.rule == "drop":
                for each in holders:
                    del each[key]
                continue
            values = [each[key] for each in holders]
            values = self._mask_within(values, rest) if rest else self._mask_whole(values)
            for each, value in zip(holders, values, strict=True):
                each[key] = value

    def _mask_within(self, values: list[msgspec.Raw], path: str) -> list[msgspec.Raw]:
        """A path goes through arrays, however deep, to each object in them."""
        starts = [*map(opens, values)]
        objects = {at: members(values[at]) for at, it in enumerate(starts) if it == OBJECT}
        arrays = {at: elements(values[at]) for at, it in enumerate(starts) if it == ARRAY}
        if set(starts) - {OBJECT, ARRAY, opens(NULL)}:
            self.missed = True
        self.mask_objects([*objects.values()], path)
        if arrays:
            done = iter(self._mask_within([*chain.from_iterable(arrays.values())], path))
            arrays = {at: [*islice(done, len(each))] for at, each in arrays.items()}
        for at, value in chain(objects.items(), arrays.items()):
            values[at] = msgspec.Raw(msgspec.json.encode(value))
        return values

    def _mask_whole(self, values: list[msgspec.Raw]) -> list[msgspec.Raw]:
        cells = self._replaced(Vector(cells_of(values), is_json=True)).json()
        return [msgspec.Raw(it) if it else NULL for it in cells.cast(pa.binary()).to_pylist()]

    def _replaced(self, vector: Vector) -> Vector:
        rule = self.mask.rule
        if rule == "redact":
            return Vector(pa.nulls(len(vector.array), pa.string()), is_json=True)
        texts = unquoted(vector.document()) if vector.is_json else vector.spelled()
        if isinstance(rule, KeepLast):
            return Vector(_ends(texts, rule.keep_last))
        return Vector(_tokens(texts, self._key))


def _ends(texts: Array, kept: int) -> Array:
    lengths = pc.utf8_length(texts).fill_null(0)
    is_long = pc.greater(lengths, kept)
    stars = pc.binary_repeat("*", pc.if_else(is_long, pc.subtract(lengths, kept), lengths))
    ends = pc.if_else(is_long, pc.utf8_slice_codeunits(texts, -kept), "")
    return pc.if_else(texts.is_valid(), pc.binary_join_element_wise(stars, ends, ""), None)


def _tokens(texts: Array, key: bytes) -> Array:
    """HMAC-SHA256 as in RFC 2104, once for each distinct value.

    Copying the two hashes that have taken in the key is nearly three times as fast as `hmac`.
    """
    if len(key) > _SHA256_BLOCK:
        key = hashlib.sha256(key).digest()
    block = key.ljust(_SHA256_BLOCK, b"\0")
    new_inner, new_outer = (
        hashlib.sha256(bytes(byte ^ pad for byte in block)).copy for pad in (0x36, 0x5C)
    )
    coded = texts.cast(pa.binary()).dictionary_encode()
    digests = []
    for value in coded.dictionary.to_pylist():
        inner, outer = new_inner(), new_outer()
        inner.update(value)
        outer.update(inner.digest())
        digests.append(outer.digest())
    spelt = pa.py_buffer(b"".join(digests).hex().encode())
    tokens = pa.Array.from_buffers(_TOKEN, len(digests), [None, spelt])
    return tokens.cast(pa.binary()).view(pa.string()).take(coded.indices)
