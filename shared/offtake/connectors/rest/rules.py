"""Whether a reply is data: by the `on` rules, then by its status, then by what it reports."""

import re
from collections.abc import Iterator

from offtake.connectors.rest.claims import holders, is_entity, text_of
from offtake.connectors.rest.jsonpath import Location, Node, compile_path, same, spell
from offtake.connectors.rest.keys import bare
from offtake.connectors.rest.pace import asked_wait
from offtake.connectors.rest.reply import (
    NoRecords,
    Page,
    describe,
    page_of,
    quoting,
    readable,
    root_if_any,
)
from offtake.connectors.rest.resource import Call, Fetch, Rule
from offtake.connectors.rest.wire import Reply
from offtake.model.errors import ReadFailed

_THROTTLED = re.compile(rb"throttl|rate.?limit|too.?many.?requests|query.?limit", re.IGNORECASE)
# Bare names: of a value that is there only if something went wrong, of a verdict, and of its words.
_ERROR = re.compile("(has|is)?err(ors?)?(code|no|msg|messages?|description)?|exception|fault")
_SUCCESS = re.compile("(is)?success(ful)?|ok")
_STATUS = re.compile("stat(us)?|(status|response)?code|result")
_WORDS = re.compile(f"message|msg|reason|code|{_ERROR.pattern}")
_FINE = (b"false", b"0", b"200", b"ok", b"success", b"none", b"no error")
_FAILED = re.compile(rb"(\w+_)?(error|fail(ed|ure)?|denied|limit)|invalid\w*|[45]\d\d")
# Objects beside the records that hold the verdict.
_VERDICTS = ("meta", "status")
# GitHub and Elasticsearch give what a search found in time, under these keys.
_PARTIAL = (("incomplete_results",), ("timed_out",), ("_shards", "failed"))


class Busy(Exception):
    """The same request may succeed later."""

    def __init__(self, reply: Reply, label: str, what: str = "") -> None:
        self.reply = reply
        self.answered = f"{label} answered {reply.status}{what}"
        self.throttled = reply.status in (403, 429) or "rate limit" in what


class Skip(Exception):
    """A rule says to go on without this reply."""


def check_busy(reply: Reply, label: str) -> None:
    # GitHub and others refuse with 403 when a quota is spent.
    throttled = reply.status == 403 and asked_wait(reply.headers) is not None
    if throttled or reply.status in (408, 429) or reply.status >= 500:
        raise Busy(reply, label)


def obey(call: Call, reply: Reply, label: str) -> bool:
    """Raise unless the reply is to be read. True if a rule vouches for it."""
    root = root_if_any(reply) if any(rule.path for rule in call.on) else None
    with readable(reply, label):
        met = next((n for n, rule in enumerate(call.on) if _meets(rule, reply, root)), None)
    if met is None:
        check_busy(reply, label)
        return False
    match call.on[met].do:
        case "retry":
            raise Busy(reply, label, f", which on[{met}] retries,")
        case "skip":
            raise Skip
        case "fail":
            raise quoting(ReadFailed(f"{describe(reply, label)} It meets on[{met}]."), reply)
    return True


def _meets(rule: Rule, reply: Reply, root: Node | None) -> bool:
    if rule.status and reply.status not in rule.status:
        return False
    if rule.path is None:
        return True
    found = compile_path(rule.path).find(root) if root else []
    return any(same(node.value(), rule.equals) for node in found)


def sound_page(reply: Reply, fetch: Fetch, label: str, *, whole: bool, vouched: bool) -> Page:
    """The reply's records, or with `whole` the reply itself, unless it reports an error."""
    try:
        page = page_of(reply, fetch, label, whole=whole)
    except NoRecords:
        if not vouched:  # the likelier cause
            _check_reports(Page(reply, root_if_any(reply)), label)
        raise
    if not vouched:
        _check_reports(page, label)
        if reply.status == 202 and (page.is_record or not page.records):
            raise Busy(reply, label, ", with no list yet,")
    return page


def _check_reports(page: Page, label: str) -> None:
    reply = page.reply
    with readable(reply, label):
        for at, node, is_record in _speakers(page):
            # A resource may be a list of errors.
            way = page.stem[len(at) :][:1] if at == page.stem[: len(at)] else ()
            reports = _reports(node, page, is_record)
            key = next((key for key in reports if key[:1] != way), None)
            if key or not page.records:
                words = (raw for name, raw in node.members.items() if _is_worded(name, way))
                if any(map(_THROTTLED.search, words)):
                    raise Busy(reply, label, " with word of a rate limit")
            if key:
                raise quoting(
                    ReadFailed(
                        f"{describe(reply, label)} It reports an error at {spell((*at, *key))}.",
                        fix="`offtake preview` shows its words. To retry, skip or accept such"
                        " replies, add a rule to `on`.",
                    ),
                    reply,
                )


def _speakers(page: Page) -> Iterator[tuple[Location, Node, bool]]:
    """The objects that may report an error, and whether each would otherwise be a record."""
    if (root := page.root) is None:
        return
    around = holders(page)
    for at, node in around:
        # An order that failed, or a build with errors, still has a whole list of lines.
        if not ((at or page.is_record) and is_entity(node, page)):
            yield at, node, False
            for key in () if is_entity(node, page) else _VERDICTS:
                if (*at, key) != page.stem[: len(at) + 1] and (verdict := node.child(key)):
                    yield (*at, key), verdict, False
    # An error may take the place of the one record, or end a stream of them.
    last = root.child(-1) if root.from_lines else root if page.is_record and not around else None
    first = Node(root.elements[0]).members if len(root.elements) > 1 else {}
    # A last line with mostly the first one's keys is one more record.
    unlike = last and len(last.members.keys() - first) * 2 > len(last.members)
    if last and unlike and not is_entity(last, page):
        yield ((-1,) if root.from_lines else ()), last, True


def _is_worded(key: str, way: Location) -> bool:
    return (key,) != way and bool(_WORDS.fullmatch(bare(key)) or _STATUS.fullmatch(bare(key)))


def _reports(node: Node, page: Page, is_record: bool) -> Iterator[Location]:
    yield from (at for at in _PARTIAL if not _is_fine(node.at(at)))
    names = {key: bare(key) for key in node.members}
    for key, name in names.items():
        value = Node(node.members[key])
        if _ERROR.fullmatch(name):
            yield from () if _is_fine(value) else [(key,)]
        elif _SUCCESS.fullmatch(name) or _STATUS.fullmatch(name):
            # Verdicts are also fields of ordinary things, which have no words to explain them.
            others = [other for other in names.values() if other != name]
            explained = "data" in others or any(map(_WORDS.fullmatch, others))
            text, has_data = text_of(value), bool(page.records) and not is_record
            if _SUCCESS.fullmatch(name):
                failed = text == b"false" or (text == b"0" and explained and not has_data)
            else:  # it may echo a filter
                asked = [each.lower().encode() for each in page.reply.url.params.values()]
                failed = not has_data and bool(_FAILED.fullmatch(text)) and text not in asked
            if failed and (explained or not (is_record or is_entity(node, page))):
                yield (key,)


def _is_fine(node: Node | None) -> bool:
    """Whether a place for an error holds none, as in {"code": 0, "message": "OK"}."""
    if node is None or node.empty:
        return True
    parts = [Node(raw) for raw in node.members.values()] or [node]
    return all(part.empty or text_of(part) in _FINE for part in parts)
