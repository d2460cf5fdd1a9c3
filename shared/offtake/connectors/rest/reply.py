"""A reply's JSON and the records in it, and describing one without showing its values."""

import codecs
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from http import HTTPStatus

import msgspec

from offtake.connectors.records import one_line
from offtake.connectors.records.size import has_too_many_values, too_many_values
from offtake.connectors.rest.jsonpath import Location, Node, compile_path, spell
from offtake.connectors.rest.resource import Fetch, OneRequest
from offtake.connectors.rest.wire import Reply
from offtake.documents.raw import json_type
from offtake.model.errors import LoginRefused, OfftakeError, ReadFailed, TooLarge
from offtake.model.limits import MAX_ROW_VALUES

# In one reply. Each takes some 300 bytes beside its text.
MAX_RECORDS = 2_000_000
_UNREADABLE = (ValueError, msgspec.DecodeError, ArithmeticError, RecursionError)
# Keys that look like data, such as addresses and ids, are not shown.
_SHOWN_KEY = re.compile(r"[@$]?[A-Za-z_][A-Za-z_.:-]{0,40}\d{0,2}")
_MAX_KEYS = 12
_MAX_DEPTH = 4
_MAX_QUOTED_BYTES = 65_536
_LINES = re.compile(r"ndjson|json-?l|ldjson", re.IGNORECASE)
_FIXES = {
    400: "Check the query, the body and the paging keys.",
    404: "Check defaults.baseUrl and the path.",
    405: "Check the method.",
}


@dataclass(repr=False)
class Page:
    reply: Reply
    root: Node | None = None  # None when the reply has no body
    records: list[bytes] = field(default_factory=list)
    # The way from the root to the records. What lies beside it describes the list.
    stem: Location = ()
    is_record: bool = False  # one object is the only record
    holds_list: bool = False  # and it holds one list, which may be a page of a longer one
    # Elements of the list that a total counts, beyond those in `records`.
    passed_over: int = 0
    warnings: list[str] = field(default_factory=list)

    def find(self, path: str) -> Node | None:
        """The last match."""
        matches = compile_path(path).find(self.root) if self.root else []
        return matches[-1] if matches else None


def quoting(error: OfftakeError, reply: Reply) -> OfftakeError:
    """The error, with the server's own words beside its message. `RestSession` masks them."""
    error.quote = reply.body[:_MAX_QUOTED_BYTES].decode(errors="replace")
    return error


def refusal(reply: Reply, label: str) -> OfftakeError:
    """The error for a status that is not a success."""
    if reply.status in (401, 403):
        fix = "Check auth, and that its credentials may read this resource."
        return quoting(LoginRefused(describe(reply, label), fix=fix), reply)
    return quoting(ReadFailed(describe(reply, label), fix=_FIXES.get(reply.status)), reply)


def describe(reply: Reply, label: str) -> str:
    phrase = next((f" {known.phrase}" for known in HTTPStatus if known == reply.status), "")
    try:
        shape = _shape(_root(reply))
    except _UNREADABLE:
        kind = "HTML or XML" if reply.body.lstrip().startswith(b"<") else "something"
        shape = f"{len(reply.body):,} bytes of {kind} that is not valid UTF-8 JSON"
    return f"{label} answered {reply.status}{phrase} with {shape if reply.body else 'no body'}."


@contextmanager
def readable(reply: Reply, label: str) -> Iterator[None]:
    """A reply is parsed bit by bit, so any look into it may find it broken."""
    try:
        yield
    except _UNREADABLE:
        fix = "Check the path, and that the API is asked for JSON."
        raise quoting(ReadFailed(describe(reply, label), fix=fix), reply) from None


def root_if_any(reply: Reply) -> Node | None:
    """None if the body is not JSON."""
    try:
        return _root(reply)
    except _UNREADABLE:
        return None


def page_of(reply: Reply, fetch: Fetch, label: str, *, whole: bool) -> Page:
    """The reply's records, or with `whole` the reply as one value, whatever it holds."""
    if not 200 <= reply.status < 300:
        raise refusal(reply, label)
    if reply.status in (204, 205) or fetch.method == "HEAD":
        return Page(reply)
    with readable(reply, label):
        page = Page(reply, root := _root(reply))
        if whole:
            page.records = [one_line(root.raw)]
            _check_sizes(page, label)
            _as_one_value(page, root, ())
        else:
            _fill(page, root, fetch, label)
    return page


class NoRecords(ReadFailed):
    """A reply is JSON, but not of the shape that recordsPath describes."""


def _no_records(reply: Reply, root: Node, label: str, why: str) -> OfftakeError:
    arrays = ", ".join(spell(place) for place, _ in _arrays(root))
    fix = f"The reply holds arrays at {arrays}." if arrays else "The reply holds no array."
    return quoting(NoRecords(f"{describe(reply, label)} {why}", fix=fix), reply)


def _root(reply: Reply) -> Node:
    body = reply.body.removeprefix(codecs.BOM_UTF8).strip(b" \t\r\n")
    if not body.isascii():
        body.decode()  # msgspec does not check the text inside a value that it skips
    if not _LINES.search(reply.headers.get("content-type", "")):
        try:
            return Node.checked(body)
        except msgspec.DecodeError:
            # A store of files serves NDJSON under any content type.
            if not (body.startswith(b"{") and b"\n" in body):
                raise
    return Node.of_lines(body)


def _fill(page: Page, root: Node, fetch: Fetch, label: str) -> None:
    unfound = partial(_no_records, page.reply, root, label)
    text = fetch.extract.records_path or _only_array(page, root, fetch, label)
    path = compile_path(text)
    matches = path.find(root)
    if not matches and not path.finds_nothing_rightly(root):
        raise unfound(f"There is nothing at recordsPath {text}.")
    whole = path.location is not None and matches[0].type == "object"
    if whole and not isinstance(fetch.paging, OneRequest):
        raise unfound(f"recordsPath {text} is an object, and a page is an array.")
    found: list[msgspec.Raw | bytes] = []
    for node in matches:
        if node.type != "null":
            found += node.elements if node.type == "array" else [node.raw]
    if len(found) > MAX_RECORDS:
        raise TooLarge(
            f"The reply to {label} has more than {MAX_RECORDS:,} records.",
            fix="Read the resource in pages, or in smaller ones.",
        )
    flat = b"\n" not in page.reply.body.strip() and b"\r" not in page.reply.body
    page.records = list(map(bytes if flat else one_line, found))
    # Of all JSON values, an object starts with the largest byte.
    if not (other := min(page.records, default=b"{")).startswith(b"{"):
        raise unfound(f"recordsPath {text} holds {json_type(other)} values, not objects.")
    _check_sizes(page, label)
    page.stem = path.stem if path.location is None else path.location
    if whole:
        _as_one_value(page, matches[0], page.stem)
        if page.stem != path.location:
            page.warnings.append(
                f"{label} was read as one record, which holds an array of objects. If those are"
                f" the records, set recordsPath to {spell(page.stem)}."
            )
    elif path.location is None and (path.thins or any(n.type == "array" for n in matches)):
        listed = root.at(path.stem)
        page.passed_over = max(0, len(listed.elements if listed else ()) - len(page.records))


def _check_sizes(page: Page, label: str) -> None:
    if len(page.reply.body) > MAX_ROW_VALUES and any(map(has_too_many_values, page.records)):
        raise too_many_values(
            f"A record of {label}",
            "If it wraps the records, set extract.recordsPath to their array.",
        )


def _as_one_value(page: Page, node: Node, at: Location) -> None:
    """It may still be one page of a list, which is then what the reply's claims are about."""
    page.is_record, page.stem = node.type == "object", at
    inside = list(_record_arrays(node))
    listed = node.at(inside[0]) if inside else node if node.type == "array" else None
    if listed:
        page.stem = (*at, *inside[0]) if inside else at
        page.passed_over = len(listed.elements) - 1
        page.holds_list = len(inside) < 2


def _only_array(page: Page, root: Node, fetch: Fetch, label: str) -> str:
    """The records' place when none is given."""
    unfound, places = partial(_no_records, page.reply, root, label), list(_record_arrays(root))
    if len(places) > 1:
        raise unfound("Set extract.recordsPath to say which array holds the records.")
    if not places and root.type == "object":
        places = [place for place, node in _arrays(root) if node.empty and not _is_error(place)]
        # An empty page in an envelope, or one record with an empty list: only the user knows.
        if places and isinstance(fetch.paging, OneRequest):
            if root.child("id"):
                raise unfound(
                    "It could be one record, or none. Set extract.recordsPath to $ or to its array."
                )
            page.warnings.append(
                f"{label} was read as empty, by its array {spell(places[0])}. If the reply is"
                " itself the record, set recordsPath to $."
            )
    return spell(places[0] if places else ())


def _is_error(place: Location) -> bool:
    return place[-1:] in (("error",), ("errors",))


def _envelope(node: Node, at: Location = ()) -> Iterator[tuple[Location, Node]]:
    """The values that can be reached without entering an array."""
    yield at, node
    if len(at) < _MAX_DEPTH:
        for key in list(node.members)[:100]:
            if child := node.child(key):
                yield from _envelope(child, (*at, key))


def _arrays(root: Node) -> list[tuple[Location, Node]]:
    arrays = [(place, node) for place, node in _envelope(root) if node.type == "array"]
    return [each for each in arrays if all(_SHOWN_KEY.fullmatch(str(k)) for k in each[0])]


def _record_arrays(root: Node) -> Iterator[Location]:
    for place, node in _envelope(root):
        if node.elements and json_type(node.elements[0]) == "object" and not _is_error(place):
            yield place


def _shape(node: Node, depth: int = 0) -> str:
    if node.type == "array":
        return f"array of {len(node.elements):,}"
    if node.type != "object" or depth == 2:
        return node.type
    keys = [key for key in node.members if _SHOWN_KEY.fullmatch(key)][:_MAX_KEYS]
    parts = [f"{key}: {_shape(Node(node.members[key]), depth + 1)}" for key in keys]
    return "{" + ", ".join(parts + ["..."] * (len(keys) < len(node.members))) + "}"
