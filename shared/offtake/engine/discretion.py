"""Keeping masked values out of what is said about a read: its errors, warnings and field names."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from offtake.model.errors import OfftakeError
from offtake.model.manifest import Column, Reading
from offtake.model.masks import Mask, dotted
from offtake.model.names import join_name, path_of
from offtake.model.plan import Step
from offtake.model.schema import Field, Kind

F = TypeVar("F", Column, Field)


def without_values(text: str, masks: Iterable[Mask]) -> str:
    """A file's path holds the value of each partition, as in `email=ada@example.com/1.csv`."""
    for mask in masks:
        # Writers percent-encode some characters of a key.
        key = "".join(f"(?:{re.escape(each)}|(?:%[0-9a-f]{{2}}){{1,4}})" for each in mask.field)
        folder = rf"""(?i)(?<![^/'"\s])({key})=(?:[^/]*(?=/)|.*(?=['"]: )|.*)"""
        text = re.sub(folder, r"\1=…", text)
    return text


@contextmanager
def discreetly(masks: Sequence[Mask], *, anyway: bool = False) -> Iterator[None]:
    """An error leaves with none of the source's own words."""
    try:
        yield
    except OfftakeError as error:
        if masks or anyway:
            error.quote = None
            error.message = without_values(error.message, masks)
            error.fix = error.fix and without_values(error.fix, masks)
            error.args = (error.message,)
        raise


def noted(step: Step, reading: Reading, *, sampled: bool = False) -> Reading:
    """The reading, fit for a manifest. If it is `sampled`, a dot in a field's name is nesting."""
    if not step.masks:
        return reading
    warnings = tuple(without_values(each, step.masks) for each in reading.warnings)
    fields = without_members(reading.fields, step.masks if sampled else ())
    return reading.model_copy(update={"warnings": warnings, "fields": fields})


def without_members(fields: Sequence[F], masks: Iterable[Mask]) -> tuple[F, ...]:
    """A sample lists an object as its members, but the keys of a masked one are its data."""
    for mask in masks:
        wholes = [_whole(each, mask) for each in fields]
        fields = list({each.name: each for each in wholes}.values())
    return tuple(fields)


def _whole(field: F, mask: Mask) -> F:
    keys = path_of(field.name)
    for depth in range(1, len(keys)):
        if dotted(name := join_name(*keys[:depth])).casefold() == mask.field.casefold():
            if isinstance(field, Field):
                return Field(name=name, type="object", kind=Kind.OBJECT)
            return Column(name=name, type="object")
    return field
