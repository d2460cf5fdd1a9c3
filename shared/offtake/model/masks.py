"""Masks: the rules that users write, the fields that each reaches, and the key."""

import hmac
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import not_
from typing import Annotated, Literal, Self

import pydantic
from pydantic import BeforeValidator, StringConstraints

from offtake.model.base import Model
from offtake.model.errors import InvalidInput
from offtake.model.ids import DEFAULT_TENANT
from offtake.model.names import path_of, suggest
from offtake.model.schema import Field, Kind, Table, ValueType

MIN_KEY_BYTES = 16
MAX_KEPT = 1000
_WORDS = ("drop", "redact", "hash")
_KEEP_LAST = re.compile(r"\{?\s*keepLast\s*[:=]\s*([0-9]{1,9})\s*\}?")


class KeepLast(Model):
    keep_last: int = pydantic.Field(ge=1, le=MAX_KEPT)

    def __str__(self) -> str:
        return f"keepLast:{self.keep_last}"


def _rule(written: object) -> object:
    """One message for any mistake, where the union would give one for each of its forms."""
    if isinstance(written, KeepLast) or written in _WORDS:
        return written
    count = None
    if isinstance(written, dict) and written.keys() == {"keepLast"}:
        count = written["keepLast"]
    elif isinstance(written, str) and (match := _KEEP_LAST.fullmatch(written)):
        count = int(match[1])
    if type(count) is int and 1 <= count <= MAX_KEPT:
        return KeepLast(keep_last=count)
    hint = suggest(written, _WORDS) if isinstance(written, str) else ""
    raise ValueError(
        f"Use drop, redact, hash, or keepLast with 1 to {MAX_KEPT:,}: keepLast:4.{hint}"
    )


MaskRule = Annotated[Literal["drop", "redact", "hash"] | KeepLast, BeforeValidator(_rule)]
MaskedName = Annotated[str, StringConstraints(min_length=1, max_length=1000, pattern=r"^[^\x00]*$")]
FieldRules = dict[MaskedName, MaskRule]


def dotted(name: str) -> str:
    """A user's name for a field, with no quotes."""
    return ".".join(path_of(name))


def beneath(key: str, path: str) -> str | None:
    """What is left of a dotted path below this key: "" at its end, None if it leads elsewhere.

    A key may itself hold dots, and case does not count, so no other spelling escapes a mask.
    """
    key, path = key.casefold(), path.casefold()
    if key == path:
        return ""
    return path[len(key) + 1 :] if path.startswith(f"{key}.") else None


def _readings(name: str) -> set[str]:
    """As a column's own name and as a path, from which array positions are left out."""
    keys = dotted(name).split(".")
    return {name, ".".join(keys), ".".join(key for key in keys if not key.isdecimal())}


class Mask(Model):
    """One rule on one field of a step's table."""

    field: str  # dotted, with no quotes
    rule: MaskRule
    # Whether it is the connection's, which no job or source may look behind.
    bound: bool = pydantic.Field(False, exclude_if=not_)
    # Whether it is a column of the table's schema. If not, only rows can show that it is there.
    declared: bool = pydantic.Field(False, exclude_if=not_)
    # Whether the name is known to be right, so that the rows of one read may all lack it.
    optional: bool = pydantic.Field(False, exclude_if=not_)

    def trusted(self) -> Self:
        return self.model_copy(update={"optional": True})

    @property
    def erases(self) -> bool:
        return self.rule in ("drop", "redact")

    def names(self, name: str) -> bool:
        return self.field.casefold() in (name.casefold(), dotted(name).casefold())

    def holds(self, name: str) -> bool:
        """Whether that field is a part of the masked one."""
        return any(beneath(self.field, each) for each in _readings(name))

    def comes_with(self, fields: Iterable[str] | None) -> bool:
        """Whether a read of these fields has the masked one. None is every field."""
        readings = (each for name in fields or () for each in _readings(name))
        return fields is None or any(beneath(each, self.field) is not None for each in readings)

    def touches(self, name: str) -> bool:
        """Whether that field's values say anything of the masked one's."""
        return self.comes_with([name]) or self.holds(name)


def unproved(masks: Sequence[Mask], fields: Sequence[str] | None) -> list[Mask]:
    """Those whose field a read of these fields has to meet, to show that its name is right."""
    return [
        mask
        for at, mask in enumerate(masks)
        if mask.comes_with(fields)
        and not mask.optional
        # An earlier mask on the same field, or on an object that holds it, leaves nothing to find.
        and all(beneath(each.field, mask.field) is None for each in masks[:at])
    ]


def masked_table(table: Table, masks: Sequence[Mask]) -> Table:
    """With its fields as the masks leave them."""
    left = list(table.fields)
    for mask in masks:
        changed = ((each, _masked(each, beneath(each.name, mask.field), mask)) for each in left)
        left = [was if now is was else _as_field(was, now) for was, now in changed if now]
    return table.with_fields(left) if masks else table


def _as_field(was: Field, now: ValueType) -> Field:
    spelling = "TEXT" if now.kind is Kind.TEXT else was.type
    return Field(**dict(now.bare()), name=was.name, type=spelling)


def _masked(type_: ValueType, path: str | None, mask: Mask) -> ValueType | None:
    """None where it is dropped."""
    if path is None or mask.rule == "redact":
        return type_
    if not path:
        return None if mask.rule == "drop" else ValueType(kind=Kind.TEXT)
    if type_.element:
        return type_.model_copy(update={"element": _masked(type_.element, path, mask)})
    changed = (
        (each, _masked(each, beneath(each.name, path), mask)) for each in type_.members or ()
    )
    members = tuple(now.named(was.name) for was, now in changed if now)
    return type_.model_copy(update={"members": members or None})


def rules_of(masks: Iterable[Mask]) -> dict[str, str]:
    """For a manifest. Where a field has several rules, they are in the order applied."""
    rules: dict[str, str] = {}
    for mask in masks:
        rules[mask.field] = f"{rules.get(mask.field, '')} {mask.rule}".lstrip()
    return rules


def masks_of(rules: Mapping[str, str]) -> list[Mask]:
    """From what `rules_of` gave."""
    pairs = ((name, rule) for name, chain in rules.items() for rule in chain.split())
    return [Mask.model_validate({"field": name, "rule": rule}) for name, rule in pairs]


@dataclass(frozen=True)
class MaskKey:
    secret: bytes = field(repr=False)

    @classmethod
    def of(cls, text: str | None, tenant: str) -> Self:
        secret = (text or "").encode(errors="surrogateescape")
        if len(secret) < MIN_KEY_BYTES:
            raise InvalidInput(
                f"These masks need a key of {MIN_KEY_BYTES} bytes or more, and"
                f" {'this one is shorter' if secret else 'there is none'}.",
                fix="Set OFFTAKE_MASK_KEY, as to the output of `openssl rand -hex 32`, and keep it:"
                " another key gives other tokens. An Engine takes it as mask_key.",
            )
        key = cls(secret)
        return key if tenant == DEFAULT_TENANT else cls(key.derived(f"tenant/{tenant}"))

    def derived(self, purpose: str) -> bytes:
        # No text starts with this byte, so no value that someone plants has a key as its token.
        return hmac.digest(self.secret, b"\xff" + purpose.encode(), "sha256")

    @property
    def id(self) -> str:
        """Tells one key from another, and may be shown."""
        return self.derived("id")[:8].hex()
