"""The list of sources, and a source's page."""

from datetime import UTC, datetime

from starlette.responses import Response

from offtake.model.drift import Drift
from offtake.model.errors import Conflict, NotFound, OfftakeError, Unavailable
from offtake_intake.console.drift import drift_history
from offtake_intake.console.site import PAGE_SIZE, Site, Visit, go
from offtake_intake.jobs import JobDesk
from offtake_intake.sources import SourceDesk


def add(site: Site, sources: SourceDesk, jobs: JobDesk) -> None:
    @site.page("/sources")
    async def listing(visit: Visit) -> Response:
        page = await sources.page(visit.tenant, limit=PAGE_SIZE, after=visit.query("after"))
        return visit.show("sources.html", page=page)

    @site.page("/sources/{name}")
    async def one(visit: Visit) -> Response:
        source = await sources.get(visit.tenant, visit.part("name"))
        state = unread = None
        try:
            state = await sources.state(visit.tenant, source.name)
        except Unavailable:
            raise
        except OfftakeError as error:
            unread = error
        tables = await sources.freshness(visit.tenant, source.name)
        held = (each.log_bytes for each in tables if each.log_bytes is not None)
        return visit.show(
            "source.html",
            source=source,
            state=state,
            unread=unread,
            synced={each.table_name: datetime.fromtimestamp(each.at, UTC) for each in tables},
            log_bytes=max(held, default=None),
            changes=await drift_history(jobs, visit.tenant, source.syncs),
        )

    @site.form("/sources/{name}/sync")
    async def sync(visit: Visit) -> Response:
        source = await sources.get(visit.tenant, visit.part("name"))
        shown: tuple[Drift, ...] = ()
        if found_by := visit.typed("accept"):
            failed = await jobs.get(visit.tenant, found_by)
            if failed.source != source.name:
                raise NotFound("That is no sync of this source.", fix="Reload its page.")
            shown = failed.drift or ()
        try:
            await sources.sync(
                visit.tenant, source.name, accept_changes=shown, full=bool(visit.typed("full"))
            )
        except Conflict:
            return go(f"/sources/{source.name}", busy="1")
        return go(f"/sources/{source.name}")
