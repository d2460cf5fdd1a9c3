"""What cells look like, which shows a header that is data, a row of units, and a total."""

import re
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_LOOKS = {
    "number": r"[-+(\u2212]?[$€£¥]? ?-?\.?\d[\d.,'\s]*(?:e[-+]?\d+)? ?[$€£¥)]?",
    "date": rf"(?:{_MONTH}\W+)?[^\w\s]{{0,2}} ?\d(?:[\d\W]|{_MONTH}|t(?=\d))*+(?:z|utc|[ap]m)?",
    "boolean": r"true|false",
    "address": r"[^@\s]+@\S+|[a-z]+://\S+",
    "digest": r"[\da-f-]{24,}",
}
_LOOK = re.compile("|".join(f"(?P<{name}>{each})" for name, each in _LOOKS.items()), re.IGNORECASE)
_YEAR = re.compile(r"(18|19|20)\d\d|2100")
_NEAR_A_YEAR = re.compile(r"[12]\d{3}")
_TOTALS = ("total", "totals", "grand total", "sum")
# Words for a missing value. A dump's is `\N`, or `N` once its escape is undone.
_MISSING = {"na", "n/a", "#n/a", "nan", "null", "none", "inf", "-inf", "-", ".", "?", "n", "\\n"}
_DIGITS = re.compile(r"\d+")


def data_column(first: Sequence[str], below: Sequence[Sequence[str]]) -> int | None:
    """The first column, counted from 1, whose top cell is like the values under it."""
    names = [cell.strip() for cell in first]
    rows = [[cell.strip() for cell in row] for row in below if len(row) == len(names)]
    years = _year_columns(names, rows)
    rows = [row for row in rows if row != names]
    for place, name in enumerate(names):
        if name and place not in years and _is_like(name, [r[place] for r in rows if r[place]]):
            return place + 1
    return None


def is_figure(cell: str) -> bool:
    """A number, a price, a date or a time, as any country writes it."""
    return look_of(cell) in ("number", "date")


def are_figures(cells: Iterable[str]) -> bool:
    values = [cell for cell in cells if cell.strip()]
    return bool(values) and all(map(is_figure, values))


def starts_with_units(rows: Sequence[Sequence[str]], nulls: Collection[str]) -> bool:
    """Whether the first row has words, such as `kg`, and only over columns of figures."""
    if len(rows) < 3 or len(rows[0]) < 2:
        return False
    filled = [column for column in zip(*rows, strict=False) if column[0].strip()]
    return any(
        top not in nulls and top.strip().lower() not in _MISSING for top, *_ in filled
    ) and all(not is_figure(top) and are_figures(below) for top, *below in filled)


def total_label(row: Sequence[str]) -> int | None:
    """The place of a label such as `Total`, if the row starts with one and figures follow."""
    place = next((place for place, cell in enumerate(row) if cell.strip()), 0)
    is_label = row[place].strip(" :").lower() in _TOTALS
    return place if is_label and any(map(is_figure, row[place + 1 :])) else None


def _is_like(name: str, values: list[str]) -> bool:
    if look := look_of(name):
        return not values or any(look_of(value) == look for value in values)
    if _DIGITS.search(name):  # a code, such as SKU-17
        shape = _DIGITS.sub("0", name)
        if any(value != name and _DIGITS.sub("0", value) == shape for value in values):
            return True
    return values.count(name) > 1


def look_of(cell: str) -> str | None:
    """A key of `_LOOKS`, or None for ordinary text."""
    match = _LOOK.fullmatch(cell.strip()[:200])
    return match and match.lastgroup


def _year_columns(names: list[str], rows: list[list[str]]) -> set[int]:
    """Years that head other values: a run such as `2023,2024`, or one beside a word."""
    places = [place for place, name in enumerate(names) if _YEAR.fullmatch(name)]
    steps = [int(names[right]) - int(names[left]) for left, right in pairwise(places)]
    is_run = steps in ([1], [-1]) or (len(steps) > 1 and (min(steps) > 0 or max(steps) < 0))
    recurs = any(all(_YEAR.fullmatch(row[place]) for place in places) for row in rows)
    # 2000 over 1750 could as well be an amount over another.
    stands_out = len(names) > len(places) == 1 and not any(
        _NEAR_A_YEAR.fullmatch(row[places[0]]) for row in rows
    )
    return set(places) if (is_run or stands_out) and rows and not recurs else set()
