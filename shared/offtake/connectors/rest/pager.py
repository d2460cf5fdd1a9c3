"""The one paging loop. It walks a list and gathers evidence, and `evidence` judges it."""

from collections.abc import Awaitable, Callable
from contextlib import closing
from dataclasses import replace
from functools import partial
from math import ceil

from offtake.connectors.rest.claims import Claims, Says, Stop, claims_of
from offtake.connectors.rest.connection import Defaults
from offtake.connectors.rest.evidence import Evidence, is_whole, progress
from offtake.connectors.rest.gaps import Gaps, Heard
from offtake.connectors.rest.ledger import Ledger
from offtake.connectors.rest.reply import Page, readable, refusal
from offtake.connectors.rest.request import OutgoingRequest, RequestMaker
from offtake.connectors.rest.resource import ByCursor, ByOffset, ByPage, Fetch, OneRequest
from offtake.connectors.rest.rules import Skip, obey, sound_page
from offtake.connectors.rest.session import RestSession
from offtake.connectors.rest.strategies import Position, first_position, next_position, query_at
from offtake.connectors.rest.values import Scope
from offtake.connectors.rest.wire import Reply
from offtake.documents import json
from offtake.model.errors import ReadFailed, TooLarge, Transient

Give = Callable[[list[bytes]], Awaitable[None]]

# Counted pages go on for ever, so a promise that is never kept must not run to maxPages.
MAX_EMPTY_PAGES = 50
# How APIs answer for a page past the end. The second two may as well mean a limit or a mistake.
_NO_PAGE = (404, 416)
_PAST_THE_END = (*_NO_PAGE, 400, 422)


class Pager:
    """One call, which a task may make many times: for each parent, say.

    With `whole`, a reply is one value and not a page of records.
    """

    def __init__(
        self, session: RestSession, defaults: Defaults, fetch: Fetch, *, whole: bool = False
    ) -> None:
        self.session = session
        self.fetch = fetch
        self.whole = whole
        self.warnings: dict[str, None] = {}
        self._maker = RequestMaker(defaults, fetch)
        self.label = f"{fetch.method} {self._maker.place}"
        # What the server has shown of its ways, so that no fetch need ask again.
        self.largest = 0
        self.thins = False
        self.leads_on = False  # whether the paging keys have ever found a next page
        self.may_count_from_zero = (
            isinstance(fetch.paging, ByPage) and "start_page" not in fetch.paging.model_fields_set
        )

    def request(self, scope: Scope, at: Position) -> OutgoingRequest:
        return self._maker.make(
            {**scope, "page": at.names()}, query_at(self.fetch.paging, at), at.link
        )

    async def first_page(self, scope: Scope) -> Heard:
        """For a sample, or a test of the connection."""
        with closing(Ledger(self.fetch)) as ledger:
            return await _Pass(self, scope, ledger, None).ask(first_position(self.fetch.paging))

    async def read(self, scope: Scope, give: Give, *, judge: bool = True) -> Evidence:
        """Give each record once. Returns only if they are the whole list."""
        passes: list[Evidence] = []
        judge = judge and not isinstance(self.fetch.pagination, OneRequest)
        with closing(Ledger(self.fetch)) as ledger:
            while True:
                walk = _Pass(self, scope, ledger, passes[-1] if passes else None)
                passes.append(await walk.run(give))
                if not judge or is_whole(passes, self.fetch, self.label):
                    break
            if self.fetch.extract.id_path and passes[0].filled and not ledger.found_ids:
                self.warn("has no record with a value at idPath, so none could be told apart.")
        return passes[-1]

    def warn(self, what: str) -> None:
        self.warnings[f"{self.label} {what}"] = None


class _Pass:
    """From the first page to the last, once."""

    def __init__(self, pager: Pager, scope: Scope, ledger: Ledger, before: Evidence | None) -> None:
        self._pager = pager
        self._scope = scope
        self._ledger = ledger
        self._label = pager.label
        self._paging = paging = pager.fetch.paging
        self._start = start = first_position(paging)
        self._size = start.size or 0
        # Where the client counts, only a further request can show the end.
        self._counts = isinstance(paging, ByPage | ByOffset)
        self._stop = Stop(paging)
        self._gaps = Gaps(pager.fetch.extract.id_path, self._size, self._peek, self._label)
        skipped_pages = max(0, start.number - 1)
        self._evidence = Evidence(
            skipped_records=start.offset + skipped_pages * self._size,
            skipped_pages=skipped_pages + ceil(start.offset / (self._size or 1)),
            known=before.known if before else 0,
            is_repeat=before is not None,
        )
        self._peeked: dict[tuple[int, int], Heard] = {}  # the first pages, seen before their turn
        self._pages: set[int] = set()  # a hash of each page's records
        self._cursors: set[int] = set()
        self._previous: tuple[Position, list[bytes]] = start, []
        self._first: Heard | None = None
        self._final: list[bytes] = []
        self._empty_run = 0
        self._patience = 1  # how many empty pages in a row are the end

    async def run(self, give: Give) -> Evidence:
        self._ledger.begin_pass()
        at: Position | None
        at, only = await self._opening()
        while at and (heard := await self._turn(at)):
            await give(await self._take(at, heard))
            at = None if only else await self._after(at, heard)
        if self._pager.may_count_from_zero and self._first:
            await self._check_page_zero(self._first)
        return self._evidence

    async def ask(self, at: Position, tolerated: tuple[int, ...] = ()) -> Heard:
        """A status that is tolerated gives a page with nothing in it."""
        label, number = self._label, at.number - self._start.number + 1
        if at.size != self._start.size or number < 1:
            label += f" (a check on paging, page {at.number:,} at size {at.size:,})"
        elif number > 1:
            label += f" (page {number:,})"
        read = partial(self._hear, at, tolerated, label)
        return await self._pager.session.send(self._pager.request(self._scope, at), read)

    def _hear(self, at: Position, tolerated: tuple[int, ...], label: str, reply: Reply) -> Heard:
        fetch = self._pager.fetch
        absent = Heard(Page(reply), Claims(), Says.NOTHING)
        if reply.status in tolerated and reply.status >= 500:  # not worth retrying
            return absent
        try:
            vouched = obey(fetch, reply, label)
        except Skip:
            # A rule for a parent that was deleted also fits the page after its last.
            promised = self._evidence.flag or self._evidence.token or self._evidence.lacking > 0
            if promised or reply.status not in tolerated:
                raise
            return absent
        if reply.status in tolerated:
            return absent
        page = sound_page(reply, fetch, label, whole=self._pager.whole, vouched=vouched)
        with readable(reply, label):
            return Heard(page, claims_of(page, self._paging, at.size), self._stop.says(page))

    async def _peek(self, at: Position, also: tuple[int, ...] = ()) -> Heard | None:
        early = at.size == self._size and not self._evidence.replies
        heard = self._peeked.get((at.number, at.offset)) if early else None
        heard = heard or await self.ask(at, (*_PAST_THE_END, *also))
        if early:
            self._peeked[at.number, at.offset] = heard
        return heard if heard.page.reply.status < 300 else None

    async def _opening(self) -> tuple[Position, bool]:
        """Where to start, at a size that skips nothing, and whether that page is the only one."""
        start = self._start
        if not (isinstance(self._paging, ByPage) and self._sends_size(start)):
            return start, False
        first = self._peeked[start.number, start.offset] = await self.ask(start)
        if len(first.records) < self._pager.largest:  # no cap lies below a page that was given
            return start, False
        if await self._gaps.is_only_page(start, first):
            return start, True
        size = await self._gaps.safe_size(start)
        if size < self._size:
            # A small page is more easily hidden whole. This many span one of the size given.
            self._patience = ceil(2 * self._size / size)
            self._peeked.clear()
            self._start = replace(start, size=size)
        return self._start, False

    def _sends_size(self, at: Position) -> bool:
        request = partial(self._pager.request, self._scope)
        return self._size > 1 and request(at) != request(replace(at, size=1))

    async def _turn(self, at: Position) -> Heard | None:
        """The page, or None if the reply only marks the end."""
        evidence = self._evidence
        tolerated = _PAST_THE_END if self._counts and evidence.replies else ()
        try:
            heard = self._peeked.pop((at.number, at.offset), None) or await self.ask(at, tolerated)
            reply, label = heard.page.reply, f"{self._label} (page {evidence.replies + 1:,})"
            if reply.status >= 300:
                if reply.status in _NO_PAGE or await self._was_last(f"status {reply.status}"):
                    return None
                raise refusal(reply, label)
            if await self._is_stuck(at, heard):
                same = heard.records[-1:] == self._previous[1][-1:]
                may_end = same and (self._counts or evidence.said_end)
                if may_end and await self._was_last("the same page"):
                    return None
                raise ReadFailed(
                    f"{label} repeats the records of an earlier page, so paging is in a cycle.",
                    fix="Check the names of the paging parameters. If this API repeats its last"
                    " page, add stopWhen.",
                )
        except ReadFailed as error:
            error.message += progress(evidence)
            raise
        if heard.records and evidence.replies >= self._paging.max_pages:
            raise self._too_many()
        return heard

    async def _is_stuck(self, at: Position, heard: Heard) -> bool:
        """Whether a page that came before would come for ever. A list that moves can repeat one."""
        if not heard.records or hash(tuple(heard.records)) not in self._pages:
            return False
        evidence, total = self._evidence, heard.claims.total
        if not (evidence.counted and at.counts) or (total and total.count == evidence.distinct):
            return True
        further = next_position(self._paging, at, heard.page, self._label)
        if further is None:
            return False
        if isinstance(self._paging, ByOffset) and await self._hidden_before():
            further = replace(further, offset=at.offset + self._size)
        beyond = await self._peek(further)
        return beyond is not None and beyond.records == heard.records

    async def _hidden_before(self) -> int:
        """An offset advances by the records received, so hidden ones make the next page overlap."""
        at, records = self._previous
        if not isinstance(self._paging, ByOffset) or len(records) >= self._size:
            return 0
        if records and not self._pager.thins:
            self._pager.thins = await self._gaps.thins(at, len(records))
        return self._size - len(records) if self._pager.thins else 0

    async def _was_last(self, answer: str) -> bool:
        """Whether a doubtful answer may be the end. What the server promised is judged later."""
        evidence, (at, records) = self._evidence, self._previous
        if evidence.is_complete or evidence.last < evidence.largest:
            return True
        if evidence.replies > 1 or evidence.last >= (at.size or 0):
            return False
        if self._first and self._first.counts_itself:
            return True
        can_ask = len(records) > 1 and self._sends_size(at)
        if can_ask and (takes := await self._gaps.takes_position(at, records)) is not None:
            return takes
        self._pager.warn(
            f"gave a short first page, and then {answer}. That was taken as the end. If there"
            " are more records, check the names of the paging parameters."
        )
        return True

    async def _take(self, at: Position, heard: Heard) -> list[bytes]:
        """The records that are to be given."""
        evidence, pager, records = self._evidence, self._pager, heard.records
        total_path = self._paging.total_path
        if total_path and records and not (self._first or heard.claims.total):
            raise ReadFailed(
                f"{self._label} has no count at totalPath {total_path}.",
                fix="Check it against a reply.",
            )
        evidence.hear(heard.page, heard.claims, heard.stop)
        evidence.counted = evidence.counted and at.counts
        before = evidence.repeats
        with readable(heard.page.reply, self._label):
            fresh = self._ledger.admit(records, evidence)
        if evidence.repeats > before and evidence.has_ids:
            evidence.repeats = max(before, evidence.repeats - await self._hidden_before())
        # A token that stays the same is a place that the server keeps, and moves with each reply.
        if heard.page.reply.resent and at.cursor is not None:
            following = next_position(self._paging, at, heard.page, self._label)
            around = (self._previous[0].cursor, following and following.cursor)
            evidence.broken = evidence.broken or at.cursor in around
        pager.largest = max(pager.largest, len(records))
        pager.warnings |= dict.fromkeys(heard.page.warnings)
        self._pages.add(hash(tuple(records)))
        self._first, self._final = self._first or heard, records or self._final
        self._previous = at, records
        self._empty_run = 0 if records else self._empty_run + 1
        return fresh

    async def _after(self, at: Position, heard: Heard) -> Position | None:
        evidence, paging = self._evidence, self._paging
        if heard.stop is Says.END:
            largest = max(evidence.largest, 1)
            may_cap = isinstance(paging, ByOffset) and evidence.largest < self._size
            if not (
                may_cap and self._sends_size(at) and await self._gaps.ends_early(at, heard, largest)
            ):
                return None
            evidence.said_end = False
        with readable(heard.page.reply, self._label):
            following = next_position(paging, at, heard.page, self._label)
        if following is None:
            await self._check_only_page(at, heard)
            return None
        self._pager.leads_on = True
        if not heard.records:
            following = self._past_empty(at, following, heard)
        if following and not self._counts:
            self._cursors.add(hash(json.canonical(following.cursor)))
            if evidence.replies >= paging.max_pages:
                raise self._too_many()
        return following

    def _past_empty(self, at: Position, following: Position, heard: Heard) -> Position | None:
        if self._counts:
            more = heard.stop is not Says.NOTHING or heard.claims.says is Says.MORE
            if self._empty_run >= max(MAX_EMPTY_PAGES * more, self._patience):
                return None
            step = max(self._evidence.largest, 1) * isinstance(self._paging, ByOffset)
            return replace(following, offset=at.offset + step)
        if following.cursor == at.cursor:
            return None
        if hash(json.canonical(following.cursor)) in self._cursors:
            raise ReadFailed(
                f"Page {self._evidence.replies:,} of {self._label} leads back to a page already"
                " read, so paging is in a cycle.",
                fix="Check the paging keys. If the API ends this way, add stopWhen.",
            )
        return following

    async def _check_only_page(self, at: Position, heard: Heard) -> None:
        """One page and no way on is also what a mistake in the paging keys looks like."""
        evidence, paging, count = self._evidence, self._paging, len(heard.records)
        path = paging.cursor_path if isinstance(paging, ByCursor) else None
        doubtful = not heard.page.find(path) if path else 0 < self._size <= count
        said = evidence.is_complete or heard.counts_itself or evidence.token or evidence.flag
        if self._pager.leads_on or said or not (count and doubtful):
            return
        key = f"at cursorPath {path}" if path else "in its headers"
        can_ask = count > 1 and self._sends_size(at)
        leads_on = await self._gaps.leads_on(paging, at, count) if can_ask else None
        if leads_on is False:
            raise ReadFailed(
                f"{self._label} names no next page {key}, even when it has one.",
                fix="Check `pagination` against a reply.",
            )
        if leads_on is None:
            self._pager.warn(f"names no next page {key}, so one page was read.")
        self._pager.leads_on = bool(leads_on)

    async def _check_page_zero(self, first: Heard) -> None:
        try:
            zero = await self._peek(replace(self._start, number=0), also=(500,))
        except ReadFailed:
            zero = None  # an API that counts from 1 may refuse it in any way
        except (Transient, TooLarge) as error:
            error.fix = "Try again later, or say where its pages start with pagination.startPage."
            raise
        found = zero.records if zero else []
        ends = first.records + self._final
        unread = found and await self._gaps.is_unread(self._start, found, ends)
        if unread and not self._ledger.knows_any(found):
            raise ReadFailed(
                f"{self._label} counts its pages from 0, and the read started at 1.",
                fix="Set pagination.startPage: 0.",
            )
        self._pager.may_count_from_zero = not first.records

    def _too_many(self) -> ReadFailed:
        return ReadFailed(
            f"{self._label} has more to read after {self._paging.max_pages:,} pages.",
            fix="Raise pagination.maxPages or pageSize.",
        )
