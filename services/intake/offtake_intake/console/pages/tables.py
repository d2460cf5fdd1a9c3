"""A connection's tables: ticking them, a preview of their rows, and starting a job."""

from dataclasses import dataclass

import msgspec
from starlette.responses import Response

from offtake.documents import json
from offtake.model.errors import InvalidJob, NotFound, OfftakeError, Unavailable
from offtake.model.schema import Snapshot
from offtake_intake.connections import ConnectionDesk
from offtake_intake.console.checklist import Checklist
from offtake_intake.console.site import PAGE_SIZE, Site, Visit, go
from offtake_intake.jobs import JobDesk

PREVIEW_ROWS = 10
PREVIEW_FIELDS = 100
PREVIEW_CHARACTERS = 200

_FORMATS = {
    "ndjson.gz": {"compression": "gzip"},
    "ndjson.zst": {"compression": "zstd"},
    "parquet": {"format": "parquet"},
}


@dataclass(frozen=True)
class FirstRows:
    table: str
    rows: list[dict[str, str | None]]

    @property
    def fields(self) -> list[str]:
        return [*dict.fromkeys(name for row in self.rows for name in row)]


def add(site: Site, connections: ConnectionDesk, jobs: JobDesk) -> None:
    async def tables(visit: Visit) -> Response:
        """Every button sends the whole form, so that no tick is lost."""
        tenant, name, ticks = visit.tenant, visit.part("name"), Checklist.of(visit.form)
        connection = await connections.get(tenant, name)
        snapshot = preview = error = None
        try:
            snapshot = await connections.schema(tenant, name, refresh="refresh" in visit.form)
            if "start" in visit.form:
                ticks.check(snapshot.tables)
                return go(f"/jobs/{await _start(visit, jobs, ticks)}")
            if "preview" in visit.form:
                preview = await _preview(visit, jobs, ticks)
        except (NotFound, Unavailable):
            raise
        except OfftakeError as refusal:
            error = refusal
        return visit.show(
            "tables.html",
            error,
            name=name,
            bound=connection.masks,
            snapshot=snapshot,
            ticks=ticks,
            preview=preview,
            most_fields=PREVIEW_FIELDS,
            **_listing(visit, snapshot, ticks) if snapshot else {},
        )

    site.page("/connections/{name}/tables")(tables)
    site.form("/connections/{name}/tables")(tables)


def _listing(visit: Visit, snapshot: Snapshot, ticks: Checklist) -> dict[str, object]:
    """One page of the tables that match, and apart from them any others that are ticked."""
    find = visit.typed("find") or visit.query("find").strip()
    start = visit.typed("turn") or visit.typed("start_at")
    start_at = int(start) if start.isdecimal() and len(start) < 10 else 0
    ordered = sorted(snapshot.tables, key=lambda table: table.name)
    matching = [each for each in ordered if find.casefold() in each.name.casefold()]
    page = matching[start_at : start_at + PAGE_SIZE]
    listed = {each.name for each in page}
    return {
        "find": find,
        "start_at": start_at,
        "tables": page,
        "others": [each for each in ordered if ticks.mentions(each) and each.name not in listed],
        "previous": max(start_at - PAGE_SIZE, 0) if start_at else None,
        "next": start_at + PAGE_SIZE if len(matching) > start_at + PAGE_SIZE else None,
    }


async def _start(visit: Visit, jobs: JobDesk, ticks: Checklist) -> str:
    request = {
        "dataRequest": ticks.request(visit.part("name")),
        "ordered": bool(visit.typed("ordered")),
        "fresh": True,
        **_FORMATS.get(visit.typed("format"), {}),
    }
    # The planner would find the same, but by then the ticks are gone.
    if failures := (await jobs.validate(visit.tenant, request)).failures:
        raise InvalidJob(failures)
    job, _ = await jobs.submit(visit.tenant, request)
    return job.job_id


async def _preview(visit: Visit, jobs: JobDesk, ticks: Checklist) -> FirstRows:
    table = str(json.parse_document(visit.typed("preview").encode(), "form"))
    request = {"dataRequest": ticks.request(visit.part("name"), only=table)}
    lines = await jobs.preview(visit.tenant, request, PREVIEW_ROWS)
    rows = (msgspec.json.decode(line, type=dict[str, msgspec.Raw]) for line in lines)
    return FirstRows(table, [{name: _cell(raw) for name, raw in row.items()} for row in rows])


def _cell(raw: msgspec.Raw) -> str | None:
    """As NDJSON spells it, so that no digit is rounded, but without a string's outer quotes."""
    text = bytes(raw).decode()
    if text == "null":
        return None
    text = text[1:-1] if text.startswith('"') else text
    return text if len(text) <= PREVIEW_CHARACTERS else f"{text[:PREVIEW_CHARACTERS]}…"
