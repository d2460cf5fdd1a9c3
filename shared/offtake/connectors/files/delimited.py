"""CSV and TSV: each span of a file's rows as columns, less the rows that are not data."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache, cached_property, partial
from itertools import accumulate

import pyarrow as pa
import pyarrow.compute as pc

from offtake.connectors.files.columns import Portion, Work
from offtake.connectors.files.escapes import escape_advice, likely_escape
from offtake.connectors.files.header import data_column, total_label
from offtake.connectors.files.layout import Layout, layout_of
from offtake.connectors.files.scanner import Scanner, Span, line_breaks
from offtake.connectors.files.stream import FileStream
from offtake.connectors.files.table import FileTable, option
from offtake.formats.arrow.text import Array, content
from offtake.model.errors import ReadFailed
from offtake.model.schema import Field
from offtake.model.type_words import declared_field
from offtake.transforms.conversion import misfit
from offtake.transforms.kernels import Misfit, typed

_BLANK_LINES = (b"\n", b"\r\n", b"\r")
_ROWS_BEFORE_TOTAL = 2000
_LABEL_BYTES = 4096  # enough to tell a label or a figure, with no copy of a long value
_SKIPPED_EMPTY = "has rows with no value, which were skipped (see `keepEmptyRows`)"


def fields(source: FileStream, table: FileTable) -> list[Field]:
    return fields_of(layout_of(source, Scanner(source, source.utf8(table.encoding)), table), table)


def batches(source: FileStream, table: FileTable, needed: Collection[str]) -> Iterator[Work]:
    scanner = Scanner(source, source.utf8(table.encoding))
    return works_of(source, scanner, layout_of(source, scanner, table), table, needed)


def fields_of(layout: Layout, table: FileTable) -> list[Field]:
    return [declared_field(name, table.types.get(name, "TEXT")) for name in layout.names if name]


def works_of(
    source: FileStream, scanner: Scanner, layout: Layout, table: FileTable, needed: Collection[str]
) -> Iterator[Work]:
    if layout.names:
        wanted = {field.name: field for field in fields_of(layout, table) if field.name in needed}
        spans = scanner.spans(layout.syntax, len(layout.names))
        portion = partial(_portion, source, layout, table, wanted)
        # `map` keeps no span, where a loop would hold a long one while its rows are written.
        yield from map(lambda span: partial(portion, span), spans)  # noqa: C417


def _portion(
    source: FileStream, layout: Layout, table: FileTable, wanted: Mapping[str, Field], span: Span
) -> Portion:
    rows = _Rows(source, layout, table, span)
    rows.check_backslashes()
    rows.check_quotes()
    rows.drop([*rows.empty(), *rows.headers()])
    if span.is_last and table.total_row != "keep":
        rows.drop(rows.total())
    vectors = {}
    for place, (name, column) in enumerate(zip(layout.names, rows.columns, strict=False), 1):
        if not name and (at := pc.index(_is_blank(column), False).as_py()) >= 0:
            raise rows.unnamed(place, rows.line(at))
        try:
            if name in wanted:
                vectors[name] = typed(wanted[name], column)
        except Misfit as fault:
            raise misfit(source.name, rows.line(fault.row), wanted[name], fault.error) from None
    return Portion(len(rows.columns[0]), vectors, rows.where)


class _Rows:
    """One span, parsed. Python splits it into rows only if some look odd, or to report one."""

    def __init__(self, source: FileStream, layout: Layout, table: FileTable, span: Span) -> None:
        self._source = source
        self._layout = layout
        self._syntax = layout.syntax
        self._table = table
        self._span = span
        self._width = len(layout.names)
        try:
            self.columns = layout.columns(span.data, self._width, table.null_values)
        except pa.ArrowInvalid:
            self.columns = self._fitted()
        # Which of `_written` each row still is, once some are dropped.
        self._places: Array | None = None

    @cached_property
    def _written(self) -> list[tuple[int, bytes]]:
        """Each row that was parsed, with where it starts."""
        rows = self._syntax.rows(self._span.data)
        placed = zip(accumulate(map(len, rows), initial=0), rows, strict=False)
        return [(at, row) for at, row in placed if self._width == 1 or row not in _BLANK_LINES]

    def line(self, row: int) -> int:
        place = row if self._places is None else self._places[row].as_py()
        return self._line_at(self._written[place][0])

    def where(self, row: int) -> str:
        return f"{self._source.name}, line {self.line(row):,}"

    def _line_at(self, offset: int) -> int:
        return self._span.line + line_breaks(self._span.data[:offset])

    def drop(self, rows: list[int]) -> None:
        if rows:
            places = pa.array(range(len(self.columns[0])), pa.int64())
            keep = pc.invert(pc.is_in(places, pa.array(rows, pa.int64())))
            self._places = (places if self._places is None else self._places).filter(keep)
            self.columns = [column.filter(keep) for column in self.columns]

    def _fitted(self) -> list[Array]:
        """For rows of several widths. One may stop short only of columns that have no name."""
        syntax, delimiter = self._syntax, self._syntax.delimiter.encode()
        named = max(place for place, name in enumerate(self._layout.names, 1) if name)
        width, kept, rows = min(max(named, 2), self._width), [], []
        for at, row in self._written:
            cells = syntax.cells(row)
            is_empty = bool(syntax.past_empty_rows(row))
            is_kept = self._table.keep_empty_rows and len(cells) > 1
            if is_empty and len(cells) != self._width and not is_kept:
                continue  # no program writes a record so
            if len(cells) < named or (len(cells) > self._width and not is_empty):
                raise self._misshapen(at, row, len(cells))
            if not syntax.past_empty_rows(delimiter.join(cells[named:]) + b"\n"):
                filled = [bool(cell.strip()) for cell in cells]
                raise self.unnamed(filled.index(True, named) + 1, self._line_at(at))
            kept.append((at, row))
            rows.append(delimiter.join([*cells, b""][:width]) + b"\n")
        self._written = kept
        if not rows:
            return [pa.array([], pa.string())] * width
        return self._layout.columns(b"".join(rows), width, self._table.null_values)

    def _misshapen(self, at: int, row: bytes, count: int) -> ReadFailed:
        layout, delimiter = self._layout, self._syntax.delimiter
        width = len(layout.header) or self._width
        fix = layout.sample.title_hint(sum(map(bool, layout.names))) or (
            "Look for a file that is cut off, a note among the rows, or a"
            f" {layout.originals.get(delimiter, delimiter)!r} in a value with no quotes around it."
        )
        if self._table.escape is None and b"\\" in self._span.data[max(0, at - 2) : at] + row:
            fix = f"{escape_advice(self._syntax)} {fix}"
        if self._table.quote is None and b'"' in row and delimiter not in ",;":
            other = option(quote="" if self._syntax.quote else '"')
            fix += f" If its quotes were misread, set {other}."
        return ReadFailed(
            f"{self._source.name}, line {self._line_at(at):,}: the row has {count}"
            f" value{'s' * (count != 1)}, and the {'header' if layout.header else 'first row'}"
            f" has {width}.",
            fix=fix,
        )

    def unnamed(self, place: int, line: int) -> ReadFailed:
        hint = self._layout.sample.title_hint(sum(map(bool, self._layout.names)))
        return ReadFailed(
            f"{self._source.name}, line {line:,}: column {place} has a value, but no name.",
            fix="Name it in the header, or name them all in `columns` (--option columns=A,B)."
            + (hint and f" {hint}"),
        )

    def check_backslashes(self) -> None:
        if self._table.escape is not None or b"\\" not in self._span.data:
            return
        at = likely_escape(self._span.data, self._syntax, self._width, self._table.null_values)
        if at is not None:
            raise ReadFailed(
                f"{self._source.name}, line {self._line_at(at):,}: a backslash could be text, or"
                " an escape.",
                fix=f"To read the text as it stands, set {option(escape='')}."
                f" {escape_advice(self._syntax)}",
            )

    def check_quotes(self) -> None:
        """With tabs or bars between values, a file is as likely to quote nothing."""
        data, delimiter = self._span.data, self._syntax.delimiter.encode()
        if self._table.quote is not None or delimiter in b",;" or b'"' not in data:
            return
        if not self._syntax.quote:
            cause = "a value starts with a quote"
            starts = (pc.index(pc.starts_with(each, '"'), True).as_py() for each in self.columns)
            row = min((row for row in starts if row >= 0), default=None)
        elif self._width == 1 or any(delimiter in bytes(content(each)) for each in self.columns):
            cause = "a quoted value runs over lines that could each be a row"
            rows = (
                row
                for row, (_, text) in enumerate(self._written)
                if len(lines := text.splitlines()) > 1
                and all(line.count(delimiter) == self._width - 1 for line in lines)
            )
            row = next(rows, None)
        else:
            return
        if row is not None:
            quoting = option(quote='"')
            raise ReadFailed(
                f"{self.where(row)}: {cause}.",
                fix=f"If quotes are just text here, set {option(quote='')}, else {quoting}.",
            )

    def empty(self) -> list[int]:
        """The rows to skip. `,,` may be a spreadsheet's gap, or a database's record of nulls."""
        if self._table.keep_empty_rows:
            return []
        is_empty = _BLANK_LINES.__contains__ if self._width == 1 else self._syntax.past_empty_rows
        found = _true_in_all(map(_is_blank, self.columns))
        rows = [row for row in found if is_empty(self._written[row][1])]
        if not rows or self._table.keep_empty_rows is False:
            return rows
        if not self._are_gaps(rows):
            raise ReadFailed(
                f"{self.where(rows[0])}: a row with no value could be a record, or only a gap.",
                fix=f"To skip such rows, set {option(keepEmptyRows=False)}. To keep them, set"
                f" {option(keepEmptyRows=True)}.",
            )
        self._source.warn(_SKIPPED_EMPTY)
        return rows

    def _are_gaps(self, rows: list[int]) -> bool:
        """Whether these empty rows cannot be records.

        That takes a file that a spreadsheet may have saved, in which they all come at the end, or
        some column has a value in every other row.
        """
        if self._layout.is_sheet:
            return True
        if self._table.null_values or self._table.escape:  # so a database wrote it
            return False
        are_last = self._span.is_last and rows[0] == len(self.columns[0]) - len(rows)
        if self._width == 1:
            return are_last
        filled = (_is_blank(column).true_count == len(rows) for column in self.columns)
        return self._layout.may_be_sheet and (are_last or any(filled))

    def headers(self) -> list[int]:
        """The header again, as in files joined end to end. One name, or figures, could be a row."""
        header = self._layout.header[: len(self.columns)]
        if not header:
            return []
        # A later header may bring its BOM along, and a name may be one of `nullValues`.
        forms = {
            form.format(name): name for name in header for form in ("{}", "\ufeff{}", '\ufeff"{}"')
        }
        known = pa.array([*forms, None], pa.string())
        places = sorted(range(len(header)), key=lambda place: not header[place])
        rows, values = [], cache(self._layout.values)
        for row in _true_in_all(pc.is_in(self.columns[place], known) for place in places):
            if not any(column[row].as_py() for column in self.columns):
                continue
            cells = [forms.get(cell) for cell in values(self._written[row][1])]
            if Counter(cells[: len(header)]) != Counter(header):
                continue
            same = tuple(cells[: len(header)]) == header
            if self._table.header or sum(map(bool, header)) < 2 or data_column(header, []):
                if same:
                    self._source.warn("repeats its header further down, and that was read as a row")
            elif same:
                self._source.warn(
                    "repeats its header further down, which was skipped (see `header`)"
                )
                rows.append(row)
            else:
                raise ReadFailed(
                    f"{self.where(row)}: the header recurs in another order.",
                    fix=f"Split the file there. If it is a row of data, set {option(header=True)}.",
                )
        return rows

    def total(self) -> list[int]:
        """The last row, if it has a label such as `Total` that is no ordinary value there."""
        last = len(self.columns[0]) - 1
        if last < 0:
            return []
        starts = (content(column[last:])[:_LABEL_BYTES] for column in self.columns)
        cells = [start.to_pybytes().decode(errors="ignore") for start in starts]
        place = total_label(cells)
        if place is None or cells[place] in self.columns[place][-_ROWS_BEFORE_TOTAL:-1].to_pylist():
            return []
        if self._table.total_row is None:
            raise ReadFailed(
                f"{self.where(last)}: the last row looks like a total.",
                fix=f"Set {option(totalRow='skip')} or {option(totalRow='keep')}.",
            )
        return [last]


def _is_blank(texts: Array) -> Array:
    return pc.or_(pc.equal(texts, ""), pc.utf8_is_space(texts)).fill_null(True)


def _true_in_all(masks: Iterable[Array]) -> list[int]:
    """Stops at the first mask that leaves no row, which is nearly always the first of all."""
    left = None
    for mask in masks:
        left = mask if left is None else pc.and_(left, mask)
        if not left.true_count:
            return []
    rows: list[int] = pc.indices_nonzero(left).to_pylist()
    return rows
