"""SQL Server's types: how each is selected, and turned into its exact JSON value."""

import re
from dataclasses import dataclass
from functools import partial

from offtake.connectors.sql.exact import exact_float32, without_trailing_zeros
from offtake.connectors.sql.rows import Converter, embedded_json
from offtake.documents.json import plain_decimal
from offtake.model.schema import Field, Kind

_SPATIAL = ("geometry", "geography")
_KINDS = {
    **dict.fromkeys(["tinyint", "smallint", "int", "bigint"], Kind.INTEGER),
    **dict.fromkeys(["decimal", "numeric", "money", "smallmoney"], Kind.DECIMAL),
    **dict.fromkeys(["float", "real"], Kind.FLOAT),
    **dict.fromkeys(["char", "varchar", "text", "nchar", "nvarchar", "ntext"], Kind.TEXT),
    **dict.fromkeys(["binary", "varbinary", "image", "timestamp"], Kind.BYTES),
    **dict.fromkeys(["datetime", "datetime2", "smalldatetime"], Kind.TIMESTAMP),
    **dict.fromkeys(["xml", "hierarchyid", "sql_variant", *_SPATIAL], Kind.OTHER),
    "bit": Kind.BOOLEAN,
    "date": Kind.DATE,
    "time": Kind.TIME,
    "datetimeoffset": Kind.INSTANT,
    "uniqueidentifier": Kind.UUID,
    "json": Kind.JSON,
}
_CLOCKS = (Kind.TIME, Kind.TIMESTAMP, Kind.INSTANT)
_BYTES_A_CHARACTER = {
    "char": 1,
    "varchar": 1,
    "binary": 1,
    "varbinary": 1,
    "nchar": 2,
    "nvarchar": 2,
}
# Style 121: 2026-01-31 09:30:00.5000000 -03:30, with or without the day and the offset.
_STYLE_121 = re.compile(r"([\d-]{10} )?(\d\d:\d\d:\d\d(?:\.(\d+))?)( [+-]\d\d:\d\d)?")
# How a sql_variant becomes text, by its base type. The other types have only one text form.
_VARIANTS = {
    "'float', 'real'": "CONVERT(varchar(40), CONVERT(float, {}), 3)",
    "'money', 'smallmoney'": "CONVERT(varchar(40), CONVERT(money, {}), 2)",
    "'binary', 'varbinary'": "CONVERT(varchar(max), CONVERT(varbinary(max), {}), 1)",
    "'uniqueidentifier'": "LOWER(CONVERT(varchar(36), CONVERT(uniqueidentifier, {})))",
    "'datetime', 'smalldatetime'": "CONVERT(varchar(40), CONVERT(datetime, {}), 121)",
    **{
        f"'{name}'": f"CONVERT(varchar(40), CONVERT({name}, {{}}), 121)"
        for name in ("date", "time", "datetime2", "datetimeoffset")
    },
}


@dataclass(frozen=True)
class SqlServerType:
    """As in sys.columns, with an alias type resolved to its base."""

    name: str
    max_length: int  # in bytes; -1 for max
    precision: int
    scale: int
    collation: str | None
    ciphertext: str | None = None  # the obstacle, if values may arrive encrypted

    @property
    def kind(self) -> Kind:
        return _KINDS.get(self.name, Kind.OTHER)

    @property
    def padded(self) -> bool:
        return self.name in ("char", "nchar")

    @property
    def indexable(self) -> bool:
        """Of text and bytes."""
        return self.name in _BYTES_A_CHARACTER and self.max_length > 0

    @property
    def obstacle(self) -> str | None:
        """Why its values cannot be read, as the end of a sentence about the field."""
        if self.ciphertext:
            return self.ciphertext
        # As text a vector has eight digits an element, where a 32-bit float can need nine.
        return None if self.name in _KINDS else f"is a {self.name}, which has no exact text form"

    @property
    def spelling(self) -> str:
        if width := _BYTES_A_CHARACTER.get(self.name):
            return f"{self.name}({self.max_length // width if self.max_length > 0 else 'max'})"
        if self.name in ("decimal", "numeric"):
            return f"{self.name}({self.precision},{self.scale})"
        if self.name in ("time", "datetime2", "datetimeoffset"):
            return f"{self.name}({self.scale})"
        return "rowversion" if self.name == "timestamp" else self.name

    def field(self, name: str, nullable: bool) -> Field:
        return Field(
            name=name,
            type=self.spelling,
            kind=self.kind,
            nullable=nullable,
            precision=self.precision if self.kind is Kind.DECIMAL else None,
            scale=self.scale if self.kind in (Kind.DECIMAL, *_CLOCKS) else None,
        )

    def text(self, column: str) -> str:
        """Unicode, so that no code page of the client's is involved."""
        if self.name == "uniqueidentifier":
            return f"LOWER(CONVERT(nvarchar(36), {column}))"
        if self.name in _SPATIAL:
            system = f"N'SRID=' + CONVERT(nvarchar(11), {column}.STSrid) + N';'"
            return f"(IIF({column}.STSrid = 0, N'', {system}) + {column}.AsTextZM())"
        if self.name != "sql_variant":
            return f"CONVERT(nvarchar(max), {column})"
        base = f"CONVERT(nvarchar(128), SQL_VARIANT_PROPERTY({column}, 'BaseType'))"
        cases = " ".join(
            f"WHEN {base} IN ({names}) THEN {form.format(column)}"
            for names, form in _VARIANTS.items()
        )
        return f"(CASE {cases} ELSE CONVERT(nvarchar(max), {column}) END)"

    def output(self, column: str) -> str:
        if self.kind in _CLOCKS:
            # The driver drops a seventh digit, and cannot read an offset.
            return f"CONVERT(nvarchar(40), {column}, 121)"
        if self.name in _SPATIAL:
            # Nothing promises that the text has every digit, so the server reads it back.
            copy = f"{self.name}::STGeomFromText({column}.AsTextZM(), {column}.STSrid)"
            return (
                f"CASE WHEN {column} IS NULL THEN NULL"
                f" WHEN {copy}.AsBinaryZM() = {column}.AsBinaryZM() THEN {self.text(column)}"
                " ELSE N'' END"
            )
        if self.name in ("nchar", "nvarchar"):
            return column
        if self.name == "image":
            return f"CONVERT(varbinary(max), {column})"
        return self.text(column) if self.kind in (Kind.TEXT, Kind.JSON, Kind.OTHER) else column

    @property
    def converter(self) -> Converter | None:
        if self.kind in _CLOCKS:
            return partial(_moment, self.scale)
        if self.name in _SPATIAL:
            return _shape
        return exact_float32 if self.name == "real" else _CONVERTERS.get(self.kind)


def _moment(scale: int, text: str) -> str:
    """Refuses text with fewer digits than its type, and what data masking leaves of it."""
    match = _STYLE_121.fullmatch(text)
    if not match:
        raise ValueError
    day, clock, fraction, offset = match.groups("")
    if len(fraction) < scale:
        raise ValueError
    return day.replace(" ", "T") + without_trailing_zeros(clock) + offset[1:]


def _shape(text: str) -> str:
    """The text is empty if it did not read back as the same shape."""
    if not text:
        raise ValueError
    return text


_CONVERTERS: dict[Kind, Converter] = {
    Kind.DECIMAL: plain_decimal,
    Kind.UUID: lambda value: str(value).lower(),
    Kind.JSON: embedded_json,
}
