"""What one reply says of the list that it is a page of, in the words that APIs commonly use.

Headers are heard, and the objects that hold the list, and those beside it that describe it:

    {"data": {"issues": {"totalCount": 9,                    heard
                         "pageInfo": {"hasNextPage": true},  heard
                         "nodes": [{"total": 120}]},         a record
              "labels": {"totalCount": 4, "nodes": [{}]}}}   another list
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import httpx

from offtake.connectors.rest.jsonpath import Location, Node, same, spell
from offtake.connectors.rest.keys import bare, id_keys
from offtake.connectors.rest.reply import Page
from offtake.connectors.rest.resource import ByPage, OneRequest, Pagination, StopWhen
from offtake.connectors.rest.strategies import header_token, link_in
from offtake.documents import json
from offtake.documents.raw import json_type

# Names are matched in lower case, without punctuation. Of several totals, the earliest kind wins.
_THINGS = "(item|record|result|row|element|hit|object|entrie|matche)s?"
_TOTALS = (
    re.compile("recordsfiltered|filtercount"),
    re.compile(
        f"(hydra)?total(size|(num(ber)?(of)?)?{_THINGS}(count)?|count)|recordstotal"
        "|odatacount|nbhits|numfound|countall|numbermatched"
    ),
    re.compile("total"),
    re.compile("count"),
)
_PAGES = re.compile("totalpages?(count)?|pagecount|n(um|b|umberof)pages|lastpage|pages")
_MORE = re.compile(
    f"(has|is)?more(data|pages|{_THINGS})?(available|incollection)?|hasnext(page)?|(is)?truncated"
    "|exceededtransferlimit"
)
_LAST = re.compile("(is)?last(page)?|done|endofstream")
_NEXT = re.compile(
    "(odata|hydra)?next(page|records)?(url|uri|link|token|cursor|offset|marker)?"
    "|continuation(token)?|continue|lastevaluatedkey|sforcelocator"
)
_HEADER_PREFIX = re.compile("^x?(wp|ms)?(pagination)?")
_ABOUT_PAGING = re.compile("meta|pag(e|ing|ination)|info$|cursor|additionaldata")
# A record may well have a field of one of these names.
_VAGUE = {"total", "count", "pages", "next", "more", "last", "done", "truncated", "continue"}
_CURSORS = ("endcursor", "aftercursor", "cursor")
_NO_TOKEN = (b"0", b'"0"', b"-1", b"false", b"true")
_TRUTHS = {b"true": True, b"1": True, b"false": False, b"0": False}
_MAX_KEYS = 100
_MAX_DEPTH = 3


class Says(Enum):
    END = auto()
    MORE = auto()
    NOTHING = auto()


@dataclass(frozen=True)
class Claim:
    where: str  # a JSONPath, or a header
    count: int = 0
    # For a way to a next page: the `pagination` that follows it.
    advice: str = ""


@dataclass
class Claims:
    total: Claim | None = None
    total_is_floor: bool = False
    pages: Claim | None = None
    flag: Claim | None = None  # such as has_more, or isLast
    says: Says = Says.NOTHING  # by that flag
    token: Claim | None = None  # a cursor or a link for a next page


class _Word(NamedTuple):
    """A value that may be about the list."""

    place: Location
    name: str  # bare
    node: Node
    counts: bool = True  # whether a number here may count the list
    header: str = ""

    @property
    def where(self) -> str:
        return f"the header {self.header}" if self.header else spell(self.place)


def claims_of(page: Page, paging: Pagination, size: int | None) -> Claims:
    claims, words = Claims(), [*_in_headers(page.reply.headers), *_in_body(page)]
    if "total_path" not in paging.model_fields_set:
        _find_totals(claims, [word for word in words if word.counts], len(page.records), size)
    elif paging.total_path and (node := page.find(paging.total_path)):
        _take_total(claims, paging.total_path, node)
    if link_in(page.reply.headers, "next"):
        claims.token = Claim("its Link header", advice="{strategy: link_header}")
    cursor = next(filter(None, (_token(word) for word in words if word.name in _CURSORS)), None)
    for word in words:
        more = _MORE.fullmatch(word.name)
        if claims.flag is None and (more or _LAST.fullmatch(word.name)):
            # As a number, `last_page` is the count of pages.
            spelled = more or word.node.type == "boolean"
            if spelled and (truth := _TRUTHS.get(text_of(word.node))) is not None:
                claims.flag = Claim(word.where, advice=cursor.advice if cursor else "")
                claims.says = Says.MORE if truth == bool(more) else Says.END
        elif _names_next(word):
            claims.token = claims.token or _token(word)
    # A last page may have a cursor too, so one promises more only if nothing else is said.
    said = claims.total or claims.pages or claims.flag or any(map(_names_next, words))
    if isinstance(paging, OneRequest) and page.records and not said:
        claims.token = claims.token or cursor
    return claims


def text_of(node: Node) -> bytes:
    """A short value in lower case and without quotes, as APIs spell numbers and flags both ways."""
    return bytes(node.raw).strip(b'"').lower() if len(node.raw) < 100 else b"..."


def is_entity(node: Node, page: Page) -> bool:
    """Whether it is something with an id, whose fields are its own and not about a list."""
    path = page.reply.url.path
    # At /orders/7, order_id names the reply. At /search, search_id is only part of an envelope.
    return bool(id_keys(node, path if re.search(r"\d[^/]*/?$", path) else ""))


def holders(page: Page) -> list[tuple[Location, Node]]:
    """The objects around the records, the nearest first."""
    places = [page.stem[:depth] for depth in reversed(range(len(page.stem) + 1))]
    if page.is_record and not page.holds_list:
        places = places[1:]
    found = [(place, page.root.at(place)) for place in places] if page.root else []
    return [(place, node) for place, node in found if node and node.type == "object"]


def _in_headers(headers: httpx.Headers) -> Iterator[_Word]:
    for header, given in headers.items():
        name, text = _HEADER_PREFIX.sub("", bare(header)), header_token(given) or ""
        if name == "contentrange" and not text.startswith("bytes"):  # such as `items 0-24/310`
            name, text = "total", text.partition("/")[2]
        values = {name: text}
        if not name:  # X-Pagination is a JSON object
            with suppress(ValueError, TypeError, ArithmeticError, RecursionError):
                values = dict(json.loads(text.encode()))
        for key, value in values.items():
            yield _Word((), bare(key), Node(json.dumps(value)), key != "count", header)


def _in_body(page: Page) -> Iterator[_Word]:
    if page.is_record and not page.holds_list:
        return
    for place, holder in holders(page):
        own = _VAGUE if is_entity(holder, page) else ()
        for word in _members(page, holder, place, counts=True, depth=0):
            if not (word.name in own and word.place[:-1] == place):
                yield word


def _members(page: Page, node: Node, at: Location, *, counts: bool, depth: int) -> Iterator[_Word]:
    words = [
        _Word((*at, key), bare(key), child, counts)
        for key in list(node.members)[:_MAX_KEYS]
        if (*at, key) != page.stem[: len(at) + 1] and (child := node.child(key))
    ]
    yield from (word for word in words if counts or word.name not in ("last", "done"))
    for place, name, child, *_ in words if depth < _MAX_DEPTH else ():
        paging = bool(_ABOUT_PAGING.search(name))
        lists = any(json_type(raw) == "array" for raw in child.members.values())
        if child.type == "object" and (paging or not (lists or is_entity(child, page))):
            yield from _members(page, child, place, counts=counts and paging, depth=depth + 1)
        elif name.endswith(("link", "links")):  # such as [{"rel": "next", "href": URL}]
            for index, link in enumerate(map(Node, child.elements[:_MAX_KEYS])):
                if (rel := link.child("rel") or link.child("relation")) and text_of(rel) == b"next":
                    yield _Word((*place, index), "nextlink", link)


def _find_totals(claims: Claims, words: list[_Word], length: int, size: int | None) -> None:
    # Beside `start`, or equal to the size that was asked for, `count` only echoes the request.
    echoes = any(word.name == "start" for word in words)
    for kind in _TOTALS:
        for word in words:
            echo = word.name == "count" and (echoes or _count(word.node) == size)
            if claims.total is None and kind.fullmatch(word.name) and not echo:
                _take_total(claims, word.where, word.node)
    for word in words:
        count = _count(word.node) if _PAGES.fullmatch(word.name) else None
        # pageCount may also mean the records on this page.
        if count is not None and (word.name, count) != ("pagecount", length):
            claims.pages = claims.pages or Claim(word.where, count)


def _take_total(claims: Claims, where: str, node: Node) -> None:
    # Elasticsearch writes {"value": 10000, "relation": "gte"}.
    value, relation = node.child("value"), node.child("relation")
    if (count := _count(value if value and relation else node)) is not None:
        claims.total = Claim(where, count)
        claims.total_is_floor = relation is not None and relation.value() != "eq"


def _count(node: Node) -> int | None:
    text = text_of(node).removesuffix(b".0")
    return int(text) if text.isdigit() and len(text) < 20 else None


def _names_next(word: _Word) -> bool:
    # Airtable's cursor is called offset.
    opaque = word.name == "offset" and word.node.type == "string" and _count(word.node) is None
    return opaque or bool(_NEXT.fullmatch(word.name))


def _token(word: _Word) -> Claim | None:
    place, node = word.place, word.node
    for key in ("link", "href", "url", "after"):
        if child := node.child(key):
            return _token(word._replace(place=(*place, key), node=child))
    if node.empty or bytes(node.raw) in _NO_TOKEN:
        return None
    # A link's position among the others may differ from page to page.
    path = re.sub(r"\[\d+\]", '[?@.rel=="next" || @.relation=="next"]', spell(place))
    source = f"cursorHeader: {word.header}" if word.header else f"cursorPath: '{path}'"
    is_url = bytes(node.raw).lstrip(b'"\\').startswith((b"http", b"/", b"?"))
    sending = "cursorIsUrl: true" if is_url else "cursorParam: NAME"
    return Claim(word.where, advice=f"{{strategy: cursor, {source}, {sending}}}")


class Stop:
    """What replies say by `stopWhen`, which is believed over anything else that they say."""

    def __init__(self, paging: Pagination) -> None:
        self._when: StopWhen | None = getattr(paging, "stop_when", None)
        self._numbered = isinstance(paging, ByPage)
        self._path_seen = False

    def says(self, page: Page) -> Says:
        if (stop := self._when) is None:
            return Says.NOTHING
        node = page.find(stop.path)
        if node is None:
            # APIs leave a key out to mean null, but a path that never matched may be misspelt.
            return Says.END if self._path_seen and stop.equals is None else Says.NOTHING
        self._path_seen = True
        if not stop.is_empty:
            return Says.END if same(node.value(), stop.equals) else Says.MORE
        # A list, such as the records, promises no next page, and tells no more than an empty page.
        if node.elements or (self._numbered and node.type == "array" and not page.records):
            return Says.NOTHING
        return Says.END if node.empty else Says.MORE
