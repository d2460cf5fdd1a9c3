"""Following a service's job, and saying how it stands."""

from typing import TYPE_CHECKING, Annotated

import typer

from offtake_cli import output
from offtake_cli.failure import FAILED

if TYPE_CHECKING:
    from offtake.client import Client
    from offtake.model.status import JobView

RequestId = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Your id for the job. One id starts one job.")
]


async def followed(client: "Client", job: "JobView") -> "JobView":
    output.note(f"Waiting for job {job.job_id}. Ctrl-C leaves it running.")
    return await client.jobs.wait(job.job_id)


def report_started(job: "JobView", waited: bool, as_json: bool) -> None:
    if waited or as_json:
        show_job(job, as_json)
    else:
        output.line(job.job_id)
    if waited and job.status != "completed":
        output.note(f"Error: Job {job.job_id} ended as {job.status}.", *trouble(job))
        raise typer.Exit(FAILED)
    if waited and job.result and job.result.compared and not job.result.compared.is_equal:
        output.note(f"Repaired: the mirrors of {job.source} had {job.result.compared}.")
        raise typer.Exit(FAILED)


def show_job(job: "JobView", as_json: bool) -> None:
    if as_json:
        output.document(job.model_dump(exclude_none=True))
        return
    tasks = [
        (
            f"  {task.config_name}.{task.table}" + f", part {task.part}" * (task.part is not None),
            task.state,
            output.count(task.row_count, "row"),
            output.size(task.size_bytes),
        )
        for task in job.tasks
    ]
    output.line(f"Job {job.job_id}: {job.status}", *output.columns(tasks, right=(2, 3)))
    manifest = getattr(job, "manifest", None)
    for each in getattr(job, "callbacks", None) or ():
        tried = f", after {output.count(each.attempts, 'attempt')}" if each.attempts > 1 else ""
        output.line(f"Callback {each.state}{tried}. {each.error or ''}".strip())
    for change in job.drift or ():
        output.note(f"Drift: {change}")
    if job.result and job.source:
        for warning in manifest.warnings if manifest else ():
            output.note(f"Warning: {warning}")
        landed = output.count(job.result.row_count, "new row")
        output.line(f"{job.source}: {landed}. The manifest is {job.result.path} in the lake.")
    elif job.result:
        fetch = f"Fetch it with `offtake jobs download {job.job_id}`."
        output.line(f"Digest {job.result.digest}", "It has expired." if job.expired else fetch)


def trouble(job: "JobView") -> list[str]:
    error = (job.error.message, *job.failures, job.error.fix) if job.error else ()
    return [f"  {each}" for each in error if each]
