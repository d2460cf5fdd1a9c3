"""The server's types, and the SQL that selects each one's exact text."""

from dataclasses import dataclass

from offtake.model.names import quoted
from offtake.model.schema import Field, Kind

KINDS = {
    name: kind
    for kind, names in {
        Kind.INTEGER: "tinyint smallint mediumint int bigint bit year",
        Kind.DECIMAL: "decimal",
        Kind.FLOAT: "float double",
        Kind.TEXT: "char varchar tinytext text mediumtext longtext enum set",
        Kind.BYTES: "binary varbinary tinyblob blob mediumblob longblob vector",
        Kind.DATE: "date",
        Kind.TIME: "time",
        Kind.TIMESTAMP: "datetime",
        Kind.INSTANT: "timestamp",
        Kind.JSON: "json",
        Kind.UUID: "uuid",
    }.items()
    for name in names.split()
}
_SHAPES = {
    *("geometry", "point", "linestring", "polygon", "geomcollection", "geometrycollection"),
    *("multipoint", "multilinestring", "multipolygon"),
}
# Character sets in which every stored byte sequence has a Unicode form.
_LOSSLESS = (None, "latin1", "utf8", "utf8mb3", "utf8mb4", "ucs2", "utf16", "utf16le", "utf32")


def quote(name: str) -> str:
    return quoted("`", name)


def binary(data: bytes) -> str:
    """Hexadecimal, which no sql_mode or character set can read as anything but a value."""
    return f"X'{data.hex()}'"


def text(value: str) -> str:
    return f"_utf8mb4 {binary(value.encode())}"


@dataclass(frozen=True)
class MysqlColumn:
    field: Field
    base: str  # the type's bare name
    charset: str | None
    mariadb: bool

    @property
    def sql(self) -> str:
        return f"t.{quote(self.field.name)}"

    @property
    def number(self) -> str:
        """The number that a result shows, with no ZEROFILL."""
        if self.base in ("bit", "year"):
            return f"CAST({self.sql} AS UNSIGNED)"
        if self.base == "float":
            # The six digits that the server shows, unless they are another float's.
            short = f"CONCAT({self.sql}) + 0e0"
            return f"IF(CAST({short} AS FLOAT) = {self.sql}, {short}, {self.sql} + 0e0)"
        return f"{self.sql} + 0" if "zerofill" in self.field.type else self.sql

    @property
    def content(self) -> str:
        """The value as UTF-8 text, or its bytes."""
        if self.base in _SHAPES:
            order = "" if self.mariadb else ", 'axis-order=long-lat'"
            system = f"IF(ST_SRID({self.sql}), CONCAT('SRID=', ST_SRID({self.sql}), ';'), '')"
            return f"CONVERT(CONCAT({system}, ST_AsText({self.sql}{order})) USING utf8mb4)"
        if self.field.kind is Kind.BYTES:
            return self.sql
        if self.charset == "utf8mb4" and self.base not in ("enum", "set"):
            return self.sql
        return f"CONVERT({self.sql} USING utf8mb4)"

    def output(self, in_view: bool) -> str:
        match self.field.kind:
            case Kind.INTEGER if in_view:
                # MySQL lists some expressions of a BIT as integers, yet would send their bytes.
                return f"{self.number} + 0"
            case Kind.INTEGER | Kind.DECIMAL:
                return self.number
            case Kind.FLOAT:
                return f"{self.number} + 0e0"  # or a declared scale would pad and round it
            case Kind.DATE | Kind.TIME | Kind.TIMESTAMP | Kind.INSTANT | Kind.UUID:
                return self.sql
        if self.charset in _LOSSLESS:
            return self.content
        # What cannot be converted becomes a question mark. Send a byte that UTF-8 never has.
        before, after = (f"CHAR_LENGTH(REPLACE({x}, '?', ''))" for x in (self.sql, self.content))
        return f"IF({before} <=> {after}, CAST({self.content} AS BINARY), X'ff')"
