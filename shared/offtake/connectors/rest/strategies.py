"""The five ways to name the next page. Whether to ask for it is decided in `pager`."""

import re
from dataclasses import dataclass
from typing import Any

import httpx

from offtake.connectors.rest.reply import Page
from offtake.connectors.rest.resource import ByCursor, ByLink, ByOffset, ByPage, Pagination
from offtake.connectors.rest.wire import resolve_link
from offtake.model.errors import ReadFailed

# httpx's own parser cuts a URL at a semicolon, and misses rel="next last".
_LINK = re.compile(r'<([^<>]*)>((?:"(?:[^"\\]|\\.)*+"|[^<"])*+)')
_PARAMETER = re.compile(r';\s*([\w*-]+)\s*=\s*(?:"((?:[^"\\]|\\.)*+)"|([^\s;,]*))')


@dataclass(frozen=True, repr=False)
class Position:
    number: int
    offset: int
    size: int | None
    cursor: Any = None
    link: httpx.URL | None = None

    def names(self) -> dict[str, Any]:
        """What templates know as `page`."""
        return {name: getattr(self, name) for name in ("number", "offset", "size", "cursor")}

    @property
    def counts(self) -> bool:
        """Whether it names a page by counting, as a cursor or a link may do in disguise."""
        if self.cursor is None:
            return True
        counts = (self.number, self.number - 1, self.offset, (self.number - 1) * (self.size or 0))
        given = self.link.params.values() if self.link else [str(self.cursor)]
        return not {str(count) for count in counts if count}.isdisjoint(given)


def first_position(paging: Pagination) -> Position:
    return Position(
        number=paging.start_page if isinstance(paging, ByPage) else 1,
        offset=paging.start_offset if isinstance(paging, ByOffset) else 0,
        size=getattr(paging, "page_size", None),
    )


def query_at(paging: Pagination, at: Position) -> dict[str, Any]:
    pairs: list[tuple[str | None, Any]] = []
    match paging:
        case ByPage():
            pairs = [(paging.page_param, at.number), (paging.size_param, at.size)]
        case ByOffset():
            pairs = [(paging.offset_param, at.offset), (paging.limit_param, at.size)]
        case ByCursor():
            pairs = [(paging.cursor_param, at.cursor), (paging.size_param, at.size)]
        case ByLink():
            pairs = [(paging.size_param, at.size)]
    return {name: value for name, value in pairs if name and value is not None}


def next_position(paging: Pagination, at: Position, page: Page, label: str) -> Position | None:
    """None when the reply names no further page."""
    cursor = None
    match paging:
        case ByPage() | ByOffset():
            return Position(at.number + 1, at.offset + len(page.records), at.size)
        case ByCursor():
            cursor = _cursor_in(page, paging)
        case ByLink():
            cursor = link_in(page.reply.headers, paging.rel)
    if cursor is None or cursor is False:
        return None
    link = None
    if not isinstance(paging, ByCursor) or paging.cursor_is_url:
        if not isinstance(cursor, str):
            raise ReadFailed(f"{label} has no URL at cursorPath.", fix="Check cursorIsUrl.")
        link = resolve_link(page.reply, cursor, label)
        cursor = str(link)
    return Position(at.number + 1, at.offset + len(page.records), at.size, cursor, link)


def _cursor_in(page: Page, paging: ByCursor) -> Any:
    if paging.cursor_path is None:
        return header_token(page.reply.headers.get(paging.cursor_header or "", ""))
    node = page.find(paging.cursor_path)
    return node.value() if node and not node.empty else None


def header_token(text: str) -> str | None:
    """Salesforce ends with the word null."""
    return None if text.strip() in ("", "null") else text.strip()


def link_in(headers: httpx.Headers, rel: str) -> str | None:
    for url, parameters in _LINK.findall(headers.get("link", "")):
        for name, quoted, bare in _PARAMETER.findall(parameters):
            if name.lower() == "rel" and rel.lower() in (quoted or bare).strip("'").lower().split():
                return str(url).strip() or None
    return None
