"""Streaming one SELECT in bounded memory, whatever the size of its LOBs."""

from collections.abc import Sequence
from typing import Any

import oracledb

from offtake.connectors.oracle.catalog import OracleRelation
from offtake.connectors.oracle.dialect import LOCATOR, OracleDialect
from offtake.connectors.oracle.session import OracleSession
from offtake.connectors.oracle.types import OracleType
from offtake.connectors.sql.exact import float32
from offtake.connectors.sql.query import select
from offtake.connectors.sql.rows import RowEncoder, inexact
from offtake.engine.ports import Outlet
from offtake.engine.read import row_too_large
from offtake.engine.waits import heard
from offtake.model.errors import InexactValue
from offtake.model.limits import MIB
from offtake.model.plan import Step

# The most that one fetch could take if every value were as long as its column allows.
_FETCH_BYTES = 16 * MIB
_MOST_ROWS = 5000
_WITH_THE_ROW = {
    oracledb.DB_TYPE_CLOB: oracledb.DB_TYPE_LONG,
    oracledb.DB_TYPE_NCLOB: oracledb.DB_TYPE_LONG_NVARCHAR,
    oracledb.DB_TYPE_BLOB: oracledb.DB_TYPE_LONG_RAW,
}
_NATIONAL = (oracledb.DB_TYPE_NCHAR, oracledb.DB_TYPE_NVARCHAR, oracledb.DB_TYPE_NCLOB)
# Numbers that need the most digits of their type: 17 and 9.
_DOUBLE, _SINGLE = 0.30000000000000004, 10.0000105
_FLOATS_IN_JSON = f"""
    SELECT JSON_SERIALIZE(JSON_SCALAR({_DOUBLE}d)), JSON_SERIALIZE(JSON_SCALAR({_SINGLE}f))
    FROM sys.dual
"""
_VECTORS_IN_JSON = f"""
    SELECT JSON_SERIALIZE(JSON_SCALAR(TO_VECTOR('[{_DOUBLE}]', 1, FLOAT64))),
        JSON_SERIALIZE(JSON_SCALAR(TO_VECTOR('[{_SINGLE}]', 1, FLOAT32)))
    FROM sys.dual
"""
_VECTORS_SINCE = (23, 4)


async def scan(
    session: OracleSession, step: Step, relation: OracleRelation, unicode: bool, out: Outlet
) -> None:
    fields, types = step.selected(relation.table), relation.types
    for field in fields:
        if not types[field.name].readable:
            raise InexactValue(
                f"The field {field.name!r} of {step.label} is a {field.type}, which has no exact"
                " text form.",
                fix="Leave the field out, or read a view that converts it.",
            )
    document = next((field for field in fields if types[field.name].name == "JSON"), None)
    if document and not await _json_keeps_floats(session):
        raise InexactValue(
            f"The field {document.name!r} of {step.label} is JSON, in whose text this server"
            " rounds binary floats or vectors.",
            fix="Leave the field out, or read a view that applies JSON_SERIALIZE to it.",
        )
    dialect = OracleDialect(types, unicode)
    query = select(dialect, step, relation.table)
    encoder = RowEncoder(step, fields, lambda field: types[field.name].converter)
    with session.translated():
        cursor = session.driver.cursor()
        cursor.arraysize = cursor.prefetchrows = _rows_a_fetch([types[f.name] for f in fields])
        cursor.outputtypehandler = _variable
        values = {f"p{position}": value for position, value in enumerate(dialect.parameters)}
        # Given only a type, the driver would declare thousands of characters for each value.
        variables = {
            name: cursor.var(type_, size=len(str(values[name])))
            for name, type_ in dialect.bind_types.items()
        }
        if variables:
            cursor.setinputsizes(**variables)
        await cursor.execute(query, values, fetch_decimals=True)
        locators = (cursor.description or [])[len(fields) :]
    # The manual does not promise that CASE keeps a LOB, and as a VARCHAR2 it could be cut short.
    for position, locator in zip(dialect.lobs, locators, strict=True):
        if locator.type_code not in _WITH_THE_ROW:
            raise inexact(step, fields[position].name, "the server did not send as a LOB")

    async def whole(row: Sequence[Any]) -> list[Any]:
        values, room = list(row[: len(fields)]), out.max_row_bytes
        for position, lob in zip(dialect.lobs, row[len(fields) :], strict=True):
            if lob is None:
                continue
            try:
                with session.translated():
                    if (room := room - await lob.size()) < 0:
                        raise row_too_large(step, out.max_row_bytes)
                    values[position] = await lob.read()
            except UnicodeError:
                raise inexact(step, fields[position].name, "is not valid text") from None
        return values

    async def write(rows: list[Any]) -> None:
        for block in encoder.blocks(rows):
            await out.write(block)

    while True:
        with session.translated():
            rows = await cursor.fetchmany()
        if not rows:
            break
        heard()
        if dialect.lobs:
            for row in rows:
                await write([await whole(row)])
        else:
            await write(rows)
    await out.write(encoder.rest())


async def _json_keeps_floats(session: OracleSession) -> bool:
    """The manual does not say how many digits JSON_SERIALIZE writes, so the server is asked."""
    has_vectors = tuple(map(int, session.driver.version.split(".")[:2])) >= _VECTORS_SINCE
    for query in (_FLOATS_IN_JSON, *[_VECTORS_IN_JSON] * has_vectors):
        (texts,) = await session.fetch(query, {})
        double, single = (float(text.strip("[]")) for text in texts)
        if (double, float32(single)) != (_DOUBLE, _SINGLE):
            return False
    return True


def _rows_a_fetch(types: list[OracleType]) -> int:
    if any(type_.long for type_ in types):
        return 1  # a LONG has neither a locator nor a length to ask for
    return max(1, min(_FETCH_BYTES // sum(type_.most_bytes for type_ in types), _MOST_ROWS))


def _variable(cursor: oracledb.AsyncCursor, column: oracledb.FetchInfo) -> Any:
    """A variable of ours also stops the driver parsing IS JSON columns, which rounds numbers."""
    type_, rows = column.type_code, cursor.arraysize
    if column.name.startswith(LOCATOR):
        return cursor.var(type_, arraysize=rows)
    if type_ == oracledb.STRING or type_ == oracledb.BINARY or type_ in _WITH_THE_ROW:
        return cursor.var(
            _WITH_THE_ROW.get(type_, type_),
            size=0 if type_ in _WITH_THE_ROW else column.display_size or 0,
            arraysize=rows,
            # Broken text is left for the encoder to refuse, which can name the field.
            encoding_errors="surrogatepass" if type_ in _NATIONAL else "surrogateescape",
        )
    return None
