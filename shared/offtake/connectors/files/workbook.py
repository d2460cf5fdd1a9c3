"""A sheet of an Excel workbook.

It is written out as text with tabs and escapes, a line for each row. Titles, headers and totals are
then found by the rules for CSV, and a line in a message is the sheet's row.
"""

import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from itertools import islice
from typing import IO, Any
from xml.etree.ElementTree import ParseError

from anyio import from_thread
from openpyxl.cell.text import Text
from openpyxl.reader.excel import ExcelReader
from openpyxl.styles.numbers import is_datetime
from openpyxl.xml.constants import SHARED_STRINGS, SHEET_MAIN_NS
from openpyxl.xml.functions import fromstring, iterparse

from offtake.connectors.files.columns import Work
from offtake.connectors.files.delimited import fields_of, works_of
from offtake.connectors.files.header import total_label
from offtake.connectors.files.layout import Layout, layout_of
from offtake.connectors.files.packed import DAMAGE
from offtake.connectors.files.scanner import Scanner
from offtake.connectors.files.stream import FileStream
from offtake.connectors.files.table import FileTable, option
from offtake.formats.arrow.spool import temporary_writes
from offtake.model.errors import ReadFailed, TooLarge
from offtake.model.limits import KIB, MAX_COLUMNS, MIB
from offtake.model.names import suggest
from offtake.model.schema import Field
from offtake.store.scratch import scratch_file

_MAX_ROWS = 1_048_576  # Excel's own
# Its strings and styles, and each row, are parsed whole. Real sheets unpack to 10 or 20 times.
_MAX_GROWTH = 100
_ANY_GROWTH_BYTES = 16 * MIB
_ESCAPES = str.maketrans({"\\": r"\\", "\t": r"\t", "\n": r"\n", "\r": r"\r", "\0": r"\0"})
# How a workbook spells what XML cannot hold, such as CR, in UTF-16 code units.
_CODED = re.compile(r"(?:_x[0-9A-Fa-f]{4}_)+")
_XLSXWRITER = "124519"  # its `calcId`, which a program that calculates replaces with its own
# The type of a column whose cells have these. Any other mixture is text.
_WIDER = {
    frozenset({"BIGINT", "DECIMAL"}): "DECIMAL",
    frozenset({"DATE", "TIMESTAMP"}): "TIMESTAMP",
}

# They tell of styles and extensions that would be lost on saving.
warnings.filterwarnings("ignore", module="openpyxl")


def fields(source: FileStream, table: FileTable) -> list[Field]:
    with _opened(source, table) as (_, layout, typed):
        return fields_of(layout, typed)


def batches(source: FileStream, table: FileTable, needed: Collection[str]) -> Iterator[Work]:
    with _opened(source, table) as (scanner, layout, typed):
        yield from works_of(source, scanner, layout, typed, needed)


def sheet_names(name: str, stream: Any) -> list[str]:
    """Those that are shown, and hold a value."""
    with _readable(name):
        return _filled(_WorkbookReader(name, stream).wb)


@contextmanager
def _opened(source: FileStream, table: FileTable) -> Iterator[tuple[Scanner, Layout, FileTable]]:
    with temporary_writes(), scratch_file() as file:
        text = _Text(file, table)
        with source.random_access() as stream:
            for row in _rows(source.name, stream, table.sheet):
                text.add(row)
        as_text = {"delimiter": "\t", "quote": "", "escape": "\\"}
        nulls = {
            "null_values": (*table.null_values, ""),
            "keep_empty_rows": table.keep_empty_rows or False,
        }
        table = table.model_copy(update=as_text | nulls)
        scanner = Scanner(source, text.pieces())
        layout = layout_of(source, scanner, table)
        types = dict(zip(layout.names, text.types(scanner.line), strict=False))
        yield scanner, layout, table.model_copy(update={"types": types | table.types})


class _Text:
    """Rows as lines in a file, and the types of their cells."""

    def __init__(self, file: IO[bytes], table: FileTable) -> None:
        self._file = file
        self._table = table
        self._width = self._lines = 0
        # For each column, the last line with each type: only those below the header count.
        self._seen: dict[int, dict[str, int]] = defaultdict(dict)
        # The latest row with a value is counted late, as it may be a total that is skipped.
        self._latest: tuple[int, list[tuple[str, str]]] = 0, []

    def add(self, cells: list[Any]) -> None:
        row = [*map(_spelt, cells)]
        while row and not row[-1][0]:
            del row[-1]
        self._lines += 1
        self._width = max(self._width, len(row))
        self._file.write("\t".join(text.translate(_ESCAPES) for text, _ in row).encode() + b"\n")
        if row:
            self._count_latest()
            self._latest = self._lines, row

    def _count_latest(self) -> None:
        line, row = self._latest
        for place, (text, type_) in enumerate(row):
            if text.strip() and text not in self._table.null_values:
                self._seen[place][type_] = line

    def types(self, first_line: int) -> Iterator[str]:
        last = [text for text, _ in self._latest[1]]
        if last and (self._table.total_row != "skip" or total_label(last) is None):
            self._count_latest()
        for place in range(self._width):
            found = frozenset(
                each for each, line in self._seen[place].items() if line >= first_line
            )
            yield min(found) if len(found) == 1 else _WIDER.get(found, "TEXT")

    def pieces(self) -> Iterator[bytes]:
        """Every line as wide as the widest, down to the last with a value."""
        self._file.seek(0)
        lines = islice(self._file, self._latest[0])
        while some := [*islice(lines, 256 * KIB // max(self._width, 256))]:
            yield b"".join(
                line[:-1] + b"\t" * (self._width - 1 - line.count(b"\t")) + b"\n" for line in some
            )


def _spelt(cell: Any) -> tuple[str, str]:
    """Its text and its type."""
    match value := cell.value:
        case None:
            return "", "TEXT"
        case str():
            return _CODED.sub(_decoded, value) if "_x" in value else value, "TEXT"
        case bool():
            return str(value).lower(), "BOOLEAN"
        case int() | float() if abs(value) < 2**53 and value == int(value):
            return str(int(value)), "BIGINT"
        case int() | float():
            return repr(value), "DECIMAL"
        case datetime() if (
            value.time() != time() or is_datetime(cell.number_format.lower()) != "date"
        ):
            return value.isoformat(), "TIMESTAMP"
        case date():
            return value.isoformat()[:10], "DATE"
        case time():
            return value.isoformat(), "TIME"
    minutes, rest = divmod(abs(value), timedelta(minutes=1))
    seconds = f"{rest.total_seconds():06.3f}".removesuffix(".000")
    return f"{'-' * (value < timedelta())}{minutes // 60:02}:{minutes % 60:02}:{seconds}", "TEXT"


def _decoded(coded: re.Match[str]) -> str:
    try:
        return bytes.fromhex(re.sub("[_x]", "", coded[0])).decode("utf-16-be")
    except UnicodeError:  # half of a surrogate pair
        return coded[0]


def _rows(name: str, stream: Any, wanted: str | None) -> Iterator[list[Any]]:
    """A formula gives the result that was saved with it."""
    with _readable(name):
        reader = _WorkbookReader(name, stream)
        book, is_calculated = reader.wb, reader.is_calculated()
        sheet = _chosen(name, book, wanted)
        results: Iterator[Any] | None = None
        for number, row in enumerate(_cells(book[sheet]), 1):
            if number > _MAX_ROWS or len(row) > MAX_COLUMNS:
                raise TooLarge(f"{name} has more rows or columns than a sheet can.")
            if row:
                from_thread.check_cancelled()
            if results is None and any(cell.data_type == "f" for cell in row):
                # openpyxl gives formulas or results, and only both show a result that is missing.
                saved = _WorkbookReader(name, stream, results=True).wb[sheet]
                results = islice(_cells(saved), number - 1, None)
            values = next(results) if results else row
            for cell, result in zip(row, values, strict=True):
                if cell.data_type == "f" and (
                    not is_calculated or (result.value is None and result.data_type == "n")
                ):
                    raise ReadFailed(
                        f"{name}, cell {cell.coordinate}: the formula was saved with no result.",
                        fix="Open it in a spreadsheet program, recalculate it and save it again.",
                    )
            yield values


def _chosen(name: str, book: Any, wanted: str | None) -> str:
    if wanted and wanted in (sheet.title for sheet in book.worksheets):
        return wanted
    filled = _filled(book)
    if not filled:  # which is also how openpyxl reads a form that it does not know
        raise ReadFailed(
            f"{name} shows no sheet with a value.",
            fix="If it has one, save it again as a plain .xlsx, and not as Strict Open XML.",
        )
    if wanted is None and len(filled) == 1:
        return filled[0]
    listed = ", ".join(map(repr, filled))
    if wanted is None:
        raise ReadFailed(
            f"{name} has several sheets: {listed}.",
            fix=f"Set one, as in {option(sheet=filled[0])}.",
        )
    hint = suggest(wanted, filled).strip()
    raise ReadFailed(f"{name} has no sheet {wanted!r}.", fix=hint or f"It has {listed}.")


def _filled(book: Any) -> list[str]:
    return [
        sheet.title
        for sheet in book.worksheets
        if sheet.sheet_state == "visible"
        and any(c.value is not None for row in islice(_cells(sheet), _MAX_ROWS) for c in row)
    ]


def _cells(sheet: Any) -> Iterator[Any]:
    sheet.reset_dimensions()  # or rows past the size that the file claims would be left out
    rows: Iterator[Any] = iter(sheet.iter_rows())
    return rows


class _WorkbookReader(ExcelReader):  # type: ignore[misc]
    """Opens a workbook as `wb`."""

    def __init__(self, name: str, stream: Any, *, results: bool = False) -> None:
        for part in zipfile.ZipFile(stream).infolist():
            if part.file_size > max(_ANY_GROWTH_BYTES, _MAX_GROWTH * part.compress_size):
                raise TooLarge(
                    f"A part of {name} unpacks to more than {_MAX_GROWTH} times its size.",
                    fix="Save the sheet as CSV.",
                )
        super().__init__(stream, read_only=True, data_only=results, keep_links=False)
        self.read()

    def read_strings(self) -> None:
        """As they are stored. openpyxl's own method deletes every `x005F_`."""
        if (part := self.package.find(SHARED_STRINGS)) is not None:
            with self.archive.open(part.PartName[1:]) as strings:
                for _, node in iterparse(strings):
                    if node.tag == f"{{{SHEET_MAIN_NS}}}si":
                        self.shared_strings.append(Text.from_tree(node).content)
                        node.clear()

    def is_calculated(self) -> bool:
        """A writer that cannot calculate saves placeholders, and leaves that to the next program.

        `wb.calculation` would not do, as it has `fullCalcOnLoad` wherever the file does not say.
        """
        marks = fromstring(self.archive.read(self.parser.workbook_part_name)).find("{*}calcPr")
        if marks is None:
            return True
        is_manual = marks.get("calcOnSave") == "0" and marks.get("calcId") == _XLSXWRITER
        return not is_manual and marks.get("fullCalcOnLoad") not in ("1", "true")


@contextmanager
def _readable(name: str) -> Iterator[None]:
    try:
        yield
    except (*DAMAGE, ArithmeticError, AttributeError, LookupError, ParseError, TypeError):
        raise ReadFailed(
            f"{name} is not an .xlsx workbook, or is cut off, damaged or has a password.",
            fix="Save it again as .xlsx, or set the table's `format`.",
        ) from None
