"""How a delimited file is laid out, from its first lines. What is ambiguous is refused."""

import re
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import pyarrow.compute as pc

from offtake.connectors.files.header import data_column, starts_with_units
from offtake.connectors.files.sample import FirstLines
from offtake.connectors.files.scanner import HEAD_BYTES, Scanner, line_breaks
from offtake.connectors.files.stream import FileStream
from offtake.connectors.files.syntax import Data, Syntax
from offtake.connectors.files.table import FileTable, option
from offtake.formats.arrow.text import Array
from offtake.model.errors import ReadFailed, TooLarge

_SAMPLE_LINES = 50
_SEP_LINE = re.compile(r'"?sep=([^"\r\n])"?[,;\t]*\s*', re.IGNORECASE)
_FENCE = re.compile(r"```\w*\s*")
# Arrow splits only at ASCII, so these take the place of a delimiter or quote such as § or þ.
_STAND_INS = "\x1c\x1d"


@dataclass(frozen=True)
class Layout:
    syntax: Syntax
    sample: FirstLines
    # What each stand-in of the syntax stands for.
    originals: dict[str, str]
    # An empty name marks a column that must stay empty.
    names: tuple[str, ...] = ()
    header: tuple[str, ...] = ()  # as it is written
    # Whether it has what only a spreadsheet saves, such as a title. Its empty rows are no records.
    is_sheet: bool = False
    # Whether it has CRLF, a BOM or semicolons, as spreadsheets write and databases seldom do.
    may_be_sheet: bool = False

    def columns(self, data: Data, width: int, nulls: tuple[str, ...] = ()) -> list[Array]:
        columns = self.syntax.columns(data, width, nulls)
        for stand_in, original in self.originals.items():
            columns = [pc.replace_substring(column, stand_in, original) for column in columns]
        return columns

    def values(self, row: bytes) -> list[str]:
        originals = str.maketrans(self.originals)
        return [value.translate(originals) for value in _values(self.syntax, row)]


@lru_cache(maxsize=2)  # a folder's files mostly have one header, and Arrow is slow to start
def _values(syntax: Syntax, row: bytes) -> tuple[str, ...]:
    return tuple(column[0].as_py() or "" for column in syntax.columns(row, len(syntax.cells(row))))


def layout_of(source: FileStream, scanner: Scanner, table: FileTable) -> Layout:
    """Leaves the scanner at the first row of data."""
    headed = table.header is not False
    scanner.skip_lines(table.skip_lines)
    if headed:
        scanner.skip_blank_lines()
    lines, is_sheet = _first_lines(source, scanner, table), bool(table.skip_lines)
    if lines and table.header is None and not table.skip_lines and _FENCE.fullmatch(lines[0]):
        raise ReadFailed(
            f"{source.name} starts with a Markdown fence.",
            fix="Remove that line, and the one that closes it.",
        )
    if lines and (declared := _SEP_LINE.fullmatch(lines[0])):
        table = table.model_copy(update={"delimiter": table.delimiter or declared[1]})
        scanner.skip_lines(1)
        lines, is_sheet = lines[1:], True
    sample = FirstLines(source.name, lines, scanner.line - 1, table)
    finds_header = table.header is None and not table.columns and not table.skip_lines
    if finds_header and (skip := sample.header_under_title()):
        source.warn(f"has a title above its header on line {skip + 1}, which was skipped")
        scanner.skip_lines(skip + 1 - scanner.line)
        sample = FirstLines(source.name, _first_lines(source, scanner, table), skip, table)
        is_sheet = True
    delimiter = sample.delimiter("\t" if source.format == "tsv" else ",")
    syntax = Syntax(
        delimiter,
        table.quote_with(delimiter),
        table.escape_with(delimiter),
        padded=headed and sample.padded(delimiter),
        keeps_returns=_keeps_returns(scanner.head(), table, delimiter),
    )
    layout = _in_ascii(source, scanner, syntax, sample)
    start, end, width = scanner.first_row(layout.syntax)
    if not end or (headed and layout.syntax.past_empty_rows(scanner.peek(start, end))):
        return layout
    has_return = b"\r" in scanner.peek(max(start, end - 2), end)
    layout = replace(layout, may_be_sheet=has_return or source.has_bom or delimiter == ";")
    where = f"{source.name}, line {scanner.line + line_breaks(scanner.peek(0, start)):,}"
    if table.columns and len(table.columns) != width:
        raise ReadFailed(
            f"{where}: there are {width} columns, and the table's `columns` names"
            f" {len(table.columns)}."
        )
    if not headed:
        names = table.columns or tuple(f"column_{n}" for n in range(1, width + 1))
        return replace(layout, names=names, is_sheet=is_sheet)
    if end - start > HEAD_BYTES:
        raise TooLarge(
            f"{where}: the header is larger than the limit of {HEAD_BYTES:,} bytes.",
            fix=f"If it is a row of data, set {option(header=False)} and the `delimiter`.",
        )
    is_sheet |= bool(scanner.take(start).data.strip(b" \r\n"))
    cells = layout.values(bytes(scanner.take(end - start).data))
    if table.header is None:
        _check_header(where, cells, table, sample, delimiter)
    if not table.columns and sample.has_split_title(delimiter):
        raise ReadFailed(
            f"{where}: this could be the header, or a title above it.",
            fix=f"If it is a title, set {option(skipLines=scanner.line - 1)}. If it is the header,"
            " give its names in `columns` (--option columns=A,B).",
        )
    names = table.columns or _names(source.name, cells, sample.has_first_column(delimiter))
    if table.units_row != "keep" and starts_with_units(
        sample.below_first(delimiter), table.null_values
    ):
        if table.units_row is None:
            raise ReadFailed(
                f"{where}: the row under this header could be units, as it has words over figures.",
                fix=f"Set {option(unitsRow='skip')} or {option(unitsRow='keep')}.",
            )
        scanner.take(scanner.first_row(layout.syntax)[1])
    is_sheet |= not all(names)
    names += ("",) * sample.surplus(delimiter) if width > 1 else ()
    return replace(layout, names=names, header=tuple(cells), is_sheet=is_sheet)


def _first_lines(source: FileStream, scanner: Scanner, table: FileTable) -> list[str]:
    head = scanner.head()
    if _keeps_returns(head, table, table.delimiter or "\t"):
        head = head.replace(b"\r", b" ")
    lines = [line.decode(errors="ignore") for line in head.splitlines(True)[:_SAMPLE_LINES]]
    if len(lines) > 1 and not lines[-1].endswith(("\r", "\n")):
        del lines[-1]
    if lines and "\0" in lines[0] and table.delimiter != "\0":
        raise ReadFailed(
            f"{source.name} starts with NUL bytes, so it is not text of this `encoding`.",
            fix=f"If it is UTF-16 with no BOM, set {option(encoding='utf-16-le')}.",
        )
    if lines and lines[0][0] == "\ufeff":
        raise ReadFailed(f"{source.name} starts with two BOMs.", fix="Save it again, as UTF-8.")
    return lines


def _keeps_returns(head: bytes, table: FileTable, delimiter: str) -> bool:
    """Whether it is a dump with escapes and no quotes, in which some row ends in a bare LF."""
    escape = table.escape_with(delimiter)
    if not escape or table.quote_with(delimiter):
        return False
    unescaped = re.sub(re.escape(escape.encode()) + b"(?s:.)", b"-", head)
    rows = unescaped.removesuffix(b"\n")  # which the scanner may have added
    return rows.count(b"\n") > rows.count(b"\r\n")


def _in_ascii(source: FileStream, scanner: Scanner, syntax: Syntax, sample: FirstLines) -> Layout:
    marks, originals = [syntax.delimiter, syntax.quote], {}
    for place, (mark, stand_in) in enumerate(zip(marks, _STAND_INS, strict=True)):
        if not mark.isascii() or mark == "\0":
            scanner.change(partial(_swapped, source.name, mark, stand_in))
            marks[place], originals[stand_in] = stand_in, mark
    return Layout(replace(syntax, delimiter=marks[0], quote=marks[1]), sample, originals)


def _swapped(name: str, mark: str, stand_in: str, text: bytes) -> bytes:
    if stand_in.encode() in text:
        raise ReadFailed(
            f"{name} holds {stand_in!r}, which cannot be read beside {mark!r}.",
            fix="Save it with a delimiter and a quote that are ASCII.",
        )
    return text.replace(mark.encode(), stand_in.encode())


def _check_header(
    where: str, cells: list[str], table: FileTable, sample: FirstLines, delimiter: str
) -> None:
    given = {name.casefold() for name in table.columns or ()}
    if not given.isdisjoint(cell.strip().casefold() for cell in cells):
        return
    if given:
        cause = "it has none of the names in `columns`"
    elif place := data_column(cells, sample.below_first(delimiter)):
        cause = f"column {place} holds what looks like a value"
    else:
        return
    raise ReadFailed(
        f"{where}: this could be the header or a row of data, as {cause}.",
        fix=sample.title_hint(len(cells) + sample.surplus(delimiter))
        or f"If it is data, set {option(header=False)}, else {option(header=True)}.",
    )


def _names(file: str, cells: list[str], has_first_column: bool) -> tuple[str, ...]:
    names = [cell.strip() for cell in cells]
    if len(names) > 2 and not names[0] and all(names[1:]) and has_first_column:
        names[0] = "column_1"  # the index that pandas and R write with no name
    if not any(names):
        raise ReadFailed(f"The header of {file} has no name.", fix=f"Set {option(skipLines=1)}.")
    places: dict[str, int] = {}
    for place, name in enumerate(names, 1):
        if name and places.setdefault(name, place) != place:
            # The names are not shown: with no header, they are a row's values.
            raise ReadFailed(
                f"Columns {places[name]} and {place} of {file} have the same name.",
                fix=f"Rename one, or name all {len(names)} in `columns` (--option columns=A,B), and"
                f" set {option(header=True)}.",
            )
    return tuple(names)
