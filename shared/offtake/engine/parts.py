"""Checking that the parts that were read make one table again."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from offtake.engine.job import Receipt
from offtake.model.consistency import SnapshotLost
from offtake.model.manifest import Column, Reading
from offtake.model.parts import changed_between_parts


def agreed(receipts: Sequence[Receipt[Reading]]) -> Iterator[Receipt[Reading]]:
    """The same receipts, with one list of fields for each table, and its warnings once."""
    tables = defaultdict[tuple[str, str], list[Receipt[Reading]]](list)
    for each in receipts:
        tables[each.stored.config_name, each.stored.table].append(each)
    for (name, table), parts in tables.items():
        if len(parts) == 1:
            yield from parts
            continue
        label = f"{name}.{table}"
        if any(each.stored.types != parts[0].stored.types for each in parts):
            raise changed_between_parts(label)
        if any(each.stored.consistency != "part" and not each.reading.shared for each in parts):
            raise SnapshotLost(f"The parts of {label} were not read under one snapshot.")
        fields, warnings = _fields(parts), _warnings(parts)
        for each in parts:
            reading = each.reading.model_copy(update={"warnings": warnings})
            stored = each.stored.model_copy(update={"fields": fields})
            yield replace(each, reading=reading, stored=stored)
            warnings = ()


def _fields(parts: Sequence[Receipt[Reading]]) -> tuple[Column, ...]:
    """Documents declare none, so each part lists those that its first rows had."""
    spellings = defaultdict[str, set[str]](set)
    for each in parts:
        for column in each.stored.fields:
            spellings[column.name].add(column.type)
    return tuple(Column(name=name, type=_either(types)) for name, types in spellings.items())


def _either(spellings: set[str]) -> str:
    if len(spellings) > 1:
        spellings = {word for each in spellings for word in each.split(" | ")}
    return " | ".join(sorted(spellings - {"null", "any"} or spellings))


def _warnings(parts: Sequence[Receipt[Reading]]) -> tuple[str, ...]:
    """What only some parts say, such as that no row has a field, may be false of the table."""
    said = Counter(text for each in parts for text in dict.fromkeys(each.reading.warnings))
    return tuple(
        text if count == len(parts) else f"In {count:,} of {len(parts):,} parts: {text}"
        for text, count in said.items()
    )
