"""The list of jobs, and a job's page."""

from urllib.parse import quote

from starlette.responses import Response

from offtake.model.errors import Conflict, Corrupt, NotFound, ResultGone, UnknownKey
from offtake.model.job import JobRequest
from offtake.model.status import Status
from offtake_intake.console.archive import Archive, folder_of
from offtake_intake.console.site import PAGE_SIZE, Site, Visit, go
from offtake_intake.jobs import JobDesk
from offtake_intake.routes.results import object_reply

TIMELINE_SIZE = 200


def add(site: Site, jobs: JobDesk) -> None:
    @site.page("/")
    async def listing(visit: Visit) -> Response:
        status = next((each for each in Status if each == visit.query("status")), None)
        found = await jobs.page(
            visit.tenant,
            limit=PAGE_SIZE + 1,
            before=visit.query("before") or None,
            status=status,
            find=visit.query("find").strip() or None,
        )
        shown = found[:PAGE_SIZE]
        return visit.show(
            "jobs.html",
            jobs=shown,
            requests=await jobs.first_events(visit.tenant, [job.job_id for job in shown]),
            statuses=Status,
            status=status,
            older=shown[-1].job_id if len(found) > PAGE_SIZE else None,
        )

    @site.page("/jobs/{id}")
    async def one(visit: Visit) -> Response:
        tenant, job_id = visit.tenant, visit.part("id")
        job = await jobs.get(tenant, job_id)
        manifest = damage = None
        try:
            if job.result and not job.expired:
                _, manifest = await jobs.result(tenant, job_id)
        except ResultGone:
            job = job.model_copy(update={"expired": True})
        except (Corrupt, NotFound, UnknownKey) as error:  # the job's story is then worth the most
            damage = error
        before = visit.query("before")
        events = await jobs.events(
            tenant,
            job_id,
            limit=TIMELINE_SIZE,
            before=int(before) if before.isdecimal() and len(before) < 10 else None,
        )
        request = await jobs.request(tenant, job_id)
        return visit.show(
            "job.html",
            job=job,
            asked=request.data_request if isinstance(request, JobRequest) else None,
            manifest=manifest,
            written={(it.config_name, it.table): it for it in manifest.objects} if manifest else {},
            folder=folder_of(job_id),
            damage=damage,
            events=events,
        )

    @site.form("/jobs/{id}/cancel")
    async def cancel(visit: Visit) -> Response:
        job = await jobs.get(visit.tenant, visit.part("id"))
        try:
            await jobs.cancel(visit.tenant, job.job_id)
        except Conflict:
            return go(f"/jobs/{job.job_id}", late="1")
        return go(f"/jobs/{job.job_id}")

    @site.form("/jobs/{id}/retry")
    async def retry(visit: Visit) -> Response:
        job, _ = await jobs.retry(visit.tenant, visit.part("id"))
        return go(f"/jobs/{job.job_id}")

    @site.page("/jobs/{id}/result/{path:path}")
    async def download(visit: Visit) -> Response:
        path = visit.part("path")
        response = await object_reply(jobs, visit.tenant, visit.part("id"), path)
        # With its folders, since every table of a sync has a file of the same name.
        return _saved_as(path.replace("/", "-"), response)

    @site.page("/jobs/{id}/archive")
    async def archive(visit: Visit) -> Response:
        job_id = visit.part("id")
        return _saved_as(f"{folder_of(job_id)}.tar", await Archive.of(jobs, visit.tenant, job_id))

    @site.page("/public-key")
    async def public_key(visit: Visit) -> Response:
        pem = Response(jobs.public_keys(visit.tenant), media_type="application/x-pem-file")
        return _saved_as("offtake.pub.pem", pem)


def _saved_as(name: str, response: Response) -> Response:
    response.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(name)}"
    return response
