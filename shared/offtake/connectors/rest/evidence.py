"""The one judgement of whether a list was read whole, from all that the server said.

A pass walks a list from its first page to its last. It is whole if nothing contradicts it: no
promise of more is left, no total is unmet, no record came on two pages and the total never fell.
The last two are how a list that moves shows that records have slipped between its pages:

    [1, 2] [2, 4]      3 and 2 changed places, so 3 was missed
    [1, 2] [4, 5]      1 was deleted, and the total fell, so 3 was missed
    [1, 2] [2, 3] [4]  0 was added in front, and nothing was missed

Only another pass can tell these apart. A busy list may never hold still, so a pass also counts
if it finds as many unknown records as the one before had room to miss.
"""

from dataclasses import dataclass, field
from itertools import pairwise

from offtake.connectors.rest.claims import Claim, Claims, Says
from offtake.connectors.rest.reply import Page
from offtake.connectors.rest.resource import ByOffset, ByPage, Fetch
from offtake.model.errors import ReadFailed

MAX_PASSES = 4

_COUNTING = "{strategy: page, pageParam: NAME, sizeParam: NAME, pageSize: N}, or strategy offset"


@dataclass
class Evidence:
    """What one pass has shown."""

    # The records and pages before the first that was asked for.
    skipped_records: int = 0
    skipped_pages: int = 0
    # Records given so far, by this pass and those before it.
    known: int = 0
    is_repeat: bool = False

    replies: int = 0
    filled: int = 0  # replies that had records
    largest: int = 0
    last: int = 0  # the records of the latest reply
    # Whether pages are named by counting. A true cursor keeps its place when the list moves.
    counted: bool = True
    # What still says that there is more: a flag, or a way to a next page.
    flag: Claim | None = None
    token: Claim | None = None
    said_end: bool = False
    pages: Claim | None = None

    has_ids: bool = True
    distinct: int = 0
    repeats: int = 0
    # Records that no earlier pass had: those before some known one, and those between two.
    found: int = 0
    amid: int = 0
    # Whether records were lost in some way that only a flawless pass makes good.
    broken: bool = False

    _totals: list[Claim] = field(default_factory=list)
    _counts_all: bool = False  # whether a total has differed from the length of its page
    _is_floor: bool = False
    _trailing: int = 0
    _anchored: bool = False

    def hear(self, page: Page, claims: Claims, stop: Says) -> None:
        count = len(page.records) + page.passed_over
        # Past the end, many APIs give a total of 0.
        if claims.total and claims.total.count >= count and (count or not self.replies):
            self._totals.append(claims.total)
            self._counts_all = self._counts_all or claims.total.count != count
            self._is_floor = claims.total_is_floor
        if count or not self.replies:
            self.pages = claims.pages or self.pages
        says = claims.says if stop is Says.NOTHING else stop
        self.said_end = says is Says.END
        if says is Says.MORE:
            self.flag = claims.flag if stop is Says.NOTHING else Claim("stopWhen")
        elif self.said_end or count:
            self.flag = None
        # Some APIs name a next page whatever happens, so an empty one withdraws that.
        self.token = None if self.said_end or (self.replies and not count) else claims.token
        self.replies += 1
        self.filled += bool(count)
        self.last = len(page.records)
        self.largest = max(self.largest, self.last)
        self.distinct += page.passed_over
        self.known += 0 if self.is_repeat else page.passed_over

    def met_new(self) -> None:
        self.known += 1
        self._trailing += 1

    def met_known(self, *, unchanged: bool) -> None:
        """An edited record may have moved to the end, where it says nothing of those before it."""
        if unchanged or not self._anchored:
            self.found += self._trailing
            self.amid += self._trailing if self._anchored else 0
            self._trailing = 0
            self._anchored = unchanged

    @property
    def total(self) -> Claim | None:
        """Counted pages span the list as it was at the end. A cursor may not see additions."""
        if not self._counts_all:
            return None
        return self._totals[-1] if self.counted else min(self._totals, key=lambda each: each.count)

    @property
    def fall(self) -> int:
        counts = [each.count for each in self._totals] if self._counts_all else []
        return sum(max(0, before - after) for before, after in pairwise(counts))

    @property
    def gaps(self) -> int:
        """How many records may have slipped between pages."""
        return self.repeats + (self.fall if self.counted or self.has_ids else 0)

    @property
    def lacking(self) -> int:
        return self.total.count - self.skipped_records - self.distinct if self.total else 0

    @property
    def is_complete(self) -> bool:
        """Whether the server has itself shown that nothing follows."""
        exact = self.total is not None and not self._is_floor
        return self.said_end or (exact and self.lacking <= self.repeats)

    def makes_good(self, before: "Evidence", *, last_chance: bool) -> bool:
        """Whether the two passes are whole between them, though the list moved in both."""
        if self.broken or before.broken:
            return False
        at_start = self._totals[0].count - self.skipped_records if self.total else 0
        if not self.counted:
            # Records added behind a cursor leave its total unmet. They are then there to be found.
            if self.lacking > self.repeats and self.found < max(1, before.lacking - before.repeats):
                return False
            explained = not self.amid or (last_chance and self.found >= before.gaps)
            return explained and self.known - (0 if last_chance else self._trailing) >= at_start
        if any(each.lacking > each.repeats for each in (self, before)) or self.found < before.gaps:
            return False
        if last_chance:
            return self.known >= at_start
        # Records in the midst of known ones may be new, and hide the loss of as many others.
        return not (self.amid or self.fall) and self.known - self._trailing >= at_start


def is_whole(passes: list[Evidence], fetch: Fetch, label: str) -> bool:
    """False if the list is to be read again. Raises if that could not help."""
    now, before = passes[-1], passes[-2] if len(passes) > 1 else None
    idle = not now.filled and isinstance(fetch.paging, ByPage | ByOffset)
    # Many APIs name a next page even on their last, and when they have no record at all.
    is_empty_promise = idle or (now.replies > 1 and now.is_complete)
    if promise := (None if is_empty_promise else now.token) or now.flag:
        raise _promised(now, promise, fetch, label)
    if now.pages and now.total is None and now.pages.count > max(1, now.filled + now.skipped_pages):
        raise ReadFailed(
            f"{label} has {now.pages.count:,} pages, by {now.pages.where}, and gave"
            f" {now.filled:,}.",
            fix=_advice(fetch),
        )
    # A queue gives its records once, so its emptiness says nothing of the pass before.
    if before and before.filled and not now.filled:
        raise _doubt(before, fetch, label, len(passes))
    if not (now.lacking > 0 or now.gaps or now.broken):
        return True
    last_chance = len(passes) == MAX_PASSES
    if before and now.makes_good(before, last_chance=last_chance):
        return True
    # One reply cannot have moved, and nor has a list that twice stops at the same place.
    same = before is not None and before.known == now.known and not (now.gaps or now.broken)
    steady = same or fetch.pagination is None
    if now.has_ids and not (last_chance or steady):
        return False
    raise _doubt(now, fetch, label, len(passes))


def progress(evidence: Evidence) -> str:
    """A sentence with both numbers, if the server gave a total that is not met."""
    if (total := evidence.total) is None or evidence.lacking <= 0:
        return ""
    got = evidence.skipped_records + evidence.distinct
    return f" It gave {got:,} of the {total.count:,} records that {total.where} counts."


def _promised(now: Evidence, promise: Claim, fetch: Fetch, label: str) -> ReadFailed:
    gave = progress(now) or f" It gave {now.distinct:,} record{'s' * (now.distinct != 1)}."
    if fetch.pagination is None or now.replies == 1:
        return ReadFailed(
            f"{label} has a next page, by {promise.where}, and `pagination` does not lead to"
            f" it.{gave}",
            fix=_pagination_to_write(promise.advice),
        )
    return ReadFailed(
        f"{label} has a next page, by {promise.where}, but gives no more.{gave}",
        fix="Check the paging keys against a reply. If the API limits how far a list can be read,"
        " ask for less at a time. If it says so wrongly, name its true end in stopWhen.",
    )


def _pagination_to_write(advice: str) -> str:
    return f"Write pagination: {advice or _COUNTING}. To read one reply only, set `strategy: none`."


def _advice(fetch: Fetch) -> str:
    if fetch.pagination is None:
        return _pagination_to_write("")
    zero = " If its pages count from 0, set startPage: 0." * isinstance(fetch.paging, ByPage)
    return (
        f"If the API limits how far a list can be read, ask for less at a time.{zero} If that"
        " number is an estimate, or counts something else, set pagination.totalPath to null or to"
        " the true total."
    )


def _doubt(now: Evidence, fetch: Fetch, label: str, passes: int) -> ReadFailed:
    if now.lacking > 0 and not now.gaps:
        return ReadFailed(f"{label} stopped short.{progress(now)}", fix=_advice(fetch))
    sign = "Records came on two pages" if now.repeats else "Its total fell"
    sign = sign if now.gaps else "A reply was lost"
    if not now.has_ids:
        return ReadFailed(
            f"{label} may have missed or doubled records. {sign}.{progress(now)}",
            fix="Set extract.idPath, so that it can be read again and repeats dropped. If records"
            " can be identical, set it to null.",
        )
    return ReadFailed(
        f"{label} did not hold still in {passes} passes, so records may have been missed."
        f" {sign}.{progress(now)}",
        fix="Sort it by something unique that never changes, such as the id, or page by a cursor."
        " If records can be identical, set extract.idPath to null.",
    )
