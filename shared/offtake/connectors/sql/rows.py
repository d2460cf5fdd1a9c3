"""What the SQL readers share about rows, and NDJSON for those that arrive as Python values."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import msgspec

from offtake.engine.ports import BLOCK_BYTES
from offtake.model.errors import InexactValue
from offtake.model.plan import Step
from offtake.model.schema import Field

# Never given None. Raises ValueError for a value that it cannot give exactly.
Converter = Callable[[Any], object]

_LF, _CR = b"\n\r"
_encoder = msgspec.json.Encoder(decimal_format="number")
_json = msgspec.json.Decoder(msgspec.Raw)


def exact_float(value: float) -> float | str:
    """The converter for floats, since the encoder would write NaN and the infinities as null."""
    if math.isfinite(value):
        return value
    return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"


def embedded_json(text: str | bytes) -> msgspec.Raw:
    """The converter for JSON text: checked and put on one line, with its numbers untouched."""
    data = text.encode() if isinstance(text, str) else text
    try:
        raw = _json.decode(data)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError from None
    if _LF in data or _CR in data:
        # In valid JSON a raw line break can only lie between tokens.
        return msgspec.Raw(bytes(raw).replace(b"\n", b" ").replace(b"\r", b" "))
    return raw


def inexact(step: Step, field: str, what: str = "cannot be written exactly") -> InexactValue:
    return InexactValue(
        f"The field {field!r} of {step.label} holds a value that {what}.",
        fix="Correct the value, or leave the field out.",
    )


class RowEncoder:
    """Text, integers, Decimals, finite floats, booleans and bytes need no converter."""

    def __init__(
        self, step: Step, fields: Sequence[Field], converter: Callable[[Field], Converter | None]
    ) -> None:
        self._step = step
        self._names = [field.name for field in fields]
        self._converters = [(field.name, found) for field in fields if (found := converter(field))]
        self._pending = bytearray()

    def blocks(self, rows: Iterable[Sequence[object]]) -> Iterator[bytes]:
        """Yield each block that these rows fill. What is left waits for more rows, or `rest`."""
        names, converters, pending = self._names, self._converters, self._pending
        encode = _encoder.encode
        record: dict[str, object] = {}
        for row in rows:
            record.update(zip(names, row))  # noqa: B905 - the keyword slows the loop
            for name, convert in converters:
                if (value := record[name]) is not None:
                    try:
                        record[name] = convert(value)
                    except ValueError:
                        raise inexact(self._step, name) from None
            try:
                pending += encode(record)
            except (TypeError, ValueError):
                raise inexact(self._step, next(filter(_unwritable(record), names))) from None
            pending += b"\n"
            if len(pending) >= BLOCK_BYTES:
                yield self.rest()

    def rest(self) -> bytes:
        block = bytes(self._pending)
        self._pending.clear()
        return block


def _unwritable(record: dict[str, object]) -> Callable[[str], bool]:
    def test(name: str) -> bool:
        try:
            _encoder.encode(record[name])
        except (TypeError, ValueError):
            return True
        return False

    return test
