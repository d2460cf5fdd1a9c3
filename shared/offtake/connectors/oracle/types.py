"""Oracle's types: how each is selected, and turned into its exact JSON value."""

import re
from array import array
from dataclasses import dataclass

import oracledb

from offtake.connectors.sql.exact import exact_float32, without_trailing_zeros
from offtake.connectors.sql.rows import Converter, embedded_json, exact_float
from offtake.documents.json import plain_decimal
from offtake.model.schema import Field, Kind

# A LOB of up to this many characters or bytes comes with its row. A longer one is fetched alone.
INLINE_LOB = 8192

# XMLTYPE is missing because XMLSERIALIZE either strips whitespace or may add its own.
_KINDS = {
    **dict.fromkeys(["NUMBER", "FLOAT"], Kind.DECIMAL),  # FLOAT is a NUMBER
    **dict.fromkeys(["BINARY_FLOAT", "BINARY_DOUBLE"], Kind.FLOAT),
    **dict.fromkeys(["CHAR", "VARCHAR2", "CLOB", "LONG"], Kind.TEXT),
    **dict.fromkeys(["NCHAR", "NVARCHAR2", "NCLOB"], Kind.TEXT),
    **dict.fromkeys(["RAW", "BLOB", "LONG RAW"], Kind.BYTES),
    **dict.fromkeys(["DATE", "TIMESTAMP"], Kind.TIMESTAMP),  # DATE has a time of day
    **dict.fromkeys(["TIMESTAMP WITH TIME ZONE", "TIMESTAMP WITH LOCAL TIME ZONE"], Kind.INSTANT),
    **dict.fromkeys(["INTERVAL YEAR TO MONTH", "INTERVAL DAY TO SECOND"], Kind.INTERVAL),
    **dict.fromkeys(["ROWID", "UROWID"], Kind.OTHER),
    **dict.fromkeys(["JSON", "VECTOR"], Kind.JSON),
    "BOOLEAN": Kind.BOOLEAN,
}
_LOBS = ("CLOB", "NCLOB", "BLOB", "JSON")
_VECTOR_BYTES = 65_535 * 8
# In two parts, since a format may have only 22 characters.
_DAY = """TO_CHAR({0}, 'SYYYY-MM-DD"T"') || """
_STAMP = _DAY + "TO_CHAR({0}, 'HH24:MI:SS.FF9')"
# The driver drops offsets, the last three digits of a fraction, and years before 1. It reads JSON
# as Python values.
_TEXT_FORMS = {
    "DATE": "TO_CHAR({0}, 'SYYYY-MM-DD HH24:MI:SS')",
    "TIMESTAMP": _STAMP,
    "TIMESTAMP WITH TIME ZONE": _DAY + "TO_CHAR({0}, 'HH24:MI:SS.FF9 TZH:TZM')",
    "TIMESTAMP WITH LOCAL TIME ZONE": _STAMP.format("SYS_EXTRACT_UTC({0})"),
    "INTERVAL YEAR TO MONTH": "TO_CHAR({0})",
    "INTERVAL DAY TO SECOND": "TO_CHAR({0})",
    "ROWID": "ROWIDTOCHAR({0})",
    "JSON": "JSON_SERIALIZE({0} RETURNING CLOB ERROR ON ERROR)",
}
_MOMENT = re.compile(
    r" ?(-?(?!0000)\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d(?:\.\d{9})?)(?: ([+-]\d\d:\d\d))?"
)
_INTERVAL = re.compile(r"([+-])(?:(\d+)-(\d+)|(\d+) (\d+):(\d+):([\d.]+))")


@dataclass(frozen=True)
class OracleType:
    """As in ALL_TAB_COLS."""

    data_type: str
    length: int  # characters of text, bytes of anything else
    precision: int | None
    scale: int | None
    collation: str | None

    @property
    def name(self) -> str:
        return re.sub(r"\(\d+\)", "", self.data_type)

    @property
    def readable(self) -> bool:
        return self.name in _KINDS

    @property
    def kind(self) -> Kind:
        if self.name == "NUMBER" and self.scale is not None and self.scale <= 0:
            return Kind.INTEGER
        return _KINDS.get(self.name, Kind.OTHER)

    @property
    def lob(self) -> bool:
        """Whether `value` gives one."""
        return self.name in _LOBS

    @property
    def long(self) -> bool:
        return self.name in ("LONG", "LONG RAW")

    @property
    def padded(self) -> bool:
        return self.name in ("CHAR", "NCHAR")

    @property
    def national(self) -> bool:
        return self.name in ("NCHAR", "NVARCHAR2", "NCLOB")

    @property
    def most_bytes(self) -> int:
        """Roughly what one value can take in memory when it comes with its row."""
        if self.name == "VECTOR":
            return _VECTOR_BYTES
        return 100 + 4 * (INLINE_LOB if self.lob else self.length)

    def field(self, name: str, nullable: bool) -> Field:
        spelling, precision, scale = self.data_type, None, None
        if self.name in ("CHAR", "NCHAR", "VARCHAR2", "NVARCHAR2", "RAW"):
            spelling += f"({self.length})"
        elif self.name == "NUMBER" and self.scale is not None:
            spelling += f"({self.precision or '*'},{self.scale})"
            if self.precision:
                precision = max(self.precision - min(self.scale, 0), self.scale)
                scale = max(self.scale, 0)
        elif self.kind in (Kind.TIMESTAMP, Kind.INSTANT):
            # Filters are cut to this scale, and DATA_SCALE is only defined for numbers.
            digits = re.search(r"\d", self.data_type)
            scale = 0 if self.name == "DATE" else int(digits[0]) if digits else 9
        return Field(
            name=name,
            type=spelling,
            kind=self.kind,
            nullable=nullable,
            precision=precision,
            scale=scale,
        )

    def value(self, column: str, unicode: bool) -> str:
        """`unicode` says whether the database's character set is."""
        form = _TEXT_FORMS.get(self.name, "{0}")
        # JSON holds any character, and a CLOB only the database's.
        return (form if unicode else form.replace("CLOB ERROR", "CLOB ASCII ERROR")).format(column)

    @property
    def converter(self) -> Converter | None:
        return _BY_NAME.get(self.name) or _BY_KIND.get(self.kind)


def _moment(text: str) -> str:
    match = _MOMENT.fullmatch(text)
    if not match:
        raise ValueError
    day, clock, offset = match.groups("")
    return f"{day}T{without_trailing_zeros(clock)}{offset}"


def _vector(value: object) -> list[object]:
    """From the stored bits: Oracle does not say how many digits its own text keeps."""
    if isinstance(value, oracledb.SparseVector):
        return [value.num_dimensions, list(value.indices), _vector(value.values)]
    if not isinstance(value, array):
        raise ValueError  # a user's own type of that name
    return list(map(exact_float32 if value.typecode == "f" else exact_float, value))


def _duration(text: str) -> str:
    """From Oracle's -01-02 or +01 02:03:04.500."""
    match = _INTERVAL.fullmatch(text)
    if not match:
        raise ValueError
    sign, *amounts = match.groups("0")
    parts = [
        re.sub(r"^0+(?=\d)", "", without_trailing_zeros(amount)) + unit
        for amount, unit in zip(amounts, "YMDHMS", strict=True)
    ]
    days, clock = ("".join(p for p in half if p[:-1] != "0") for half in (parts[:3], parts[3:]))
    if not days and not clock:
        return "PT0S" if " " in text else "P0M"
    return f"{sign.strip('+')}P{days}{'T' * bool(clock)}{clock}"


_BY_NAME: dict[str, Converter] = {
    "BINARY_FLOAT": exact_float32,
    "TIMESTAMP WITH LOCAL TIME ZONE": lambda text: _moment(text) + "+00:00",
    "VECTOR": _vector,
}
_BY_KIND: dict[Kind, Converter] = {
    Kind.INTEGER: plain_decimal,
    Kind.DECIMAL: plain_decimal,
    Kind.FLOAT: exact_float,
    Kind.TIMESTAMP: _moment,
    Kind.INSTANT: _moment,
    Kind.INTERVAL: _duration,
    Kind.JSON: embedded_json,
}
