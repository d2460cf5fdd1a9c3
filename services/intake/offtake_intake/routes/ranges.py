"""The Range header, as RFC 9110 has it, for one range of bytes."""

import re

from starlette.datastructures import Headers

_ONE_RANGE = re.compile(r"bytes=([0-9]{0,18})-([0-9]{0,18})", re.IGNORECASE)


def span_asked(headers: Headers, size: int, etag: str) -> range | None:
    """None for the whole, which also answers what is not understood. Empty if past the end."""
    found = _ONE_RANGE.fullmatch(headers.get("range", ""))
    if not (found and any(found.groups())) or headers.get("if-range", etag) != etag:
        return None
    first, last = found.groups()
    if not first:
        return range(max(size - int(last), 0), size) if size else None
    if last and int(last) < int(first):
        return None
    return range(int(first), min(int(last) + 1, size) if last else size)
