"""`offtake jobs`: a service's jobs and their results."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from offtake_cli import options, output
from offtake_cli.job_report import RequestId, followed, report_started, show_job, trouble
from offtake_cli.remote import call

if TYPE_CHECKING:
    from offtake.client import Client
    from offtake.model.manifest import Manifest
    from offtake.model.status import JobView


app = typer.Typer(help="Submit, follow and download the jobs of a running service.")

JobId = Annotated[str, typer.Argument(metavar="ID", help="The job's id.")]


@app.command(epilog=options.examples("offtake jobs submit job.yaml --wait"))
def submit(
    file: Annotated[str, typer.Argument(metavar="FILE", help="A job, as YAML or JSON.")],
    wait: options.Wait = False,
    fresh: Annotated[
        bool, typer.Option("--fresh", help="Read again, even just after the same request.")
    ] = False,
    request_id: RequestId = None,
    as_json: options.Json = False,
) -> None:
    """Submit a job. Without --wait, print only its id."""
    from offtake.local import job_file
    from offtake.model.job import JobRequest

    document = job_file.read(options.local_path(file), "job file")
    if isinstance(document.data, dict) and "connections" in document.data:
        # Passing over them would read whatever the service has under those names instead.
        raise document.invalid(
            document.problem(("connections",), "A service uses only its stored connections."),
            fix=f"Store them with `offtake connections add {file}`, then remove this key.",
        )
    with document.locating():
        request = JobRequest.parse(document.data, "job file")
    given: dict[str, object] = {"fresh": True} if fresh else {}
    given |= {} if request_id is None else {"requestId": request_id}
    body = request.model_dump(exclude_unset=True, context="reveal") | given
    _start(lambda client: client.jobs.submit(body), wait, as_json)


@app.command(epilog=options.examples("offtake jobs retry ID --wait"))
def retry(
    job_id: JobId,
    wait: options.Wait = False,
    request_id: RequestId = None,
    as_json: options.Json = False,
) -> None:
    """Make a new job from one that has ended. Without --wait, print only its id."""
    _start(lambda client: client.jobs.retry(job_id, request_id=request_id), wait, as_json)


@app.command("list", epilog=options.examples("offtake jobs list --status failed"))
def list_(
    status: Annotated[
        Literal["pending", "running", "completed", "failed", "cancelled"] | None,
        typer.Option(help="Only jobs with this status."),
    ] = None,
    request_id: Annotated[
        str | None, typer.Option(metavar="TEXT", help="Only jobs with this requestId.")
    ] = None,
    limit: Annotated[int, typer.Option(min=1, metavar="N", help="The most to list.")] = 50,
    as_json: options.Json = False,
) -> None:
    """List jobs, newest first."""
    from offtake.model.status import Status

    async def fetch(client: "Client") -> "list[JobView]":
        found: list[JobView] = []
        listed = client.jobs.list(Status(status) if status else None, request_id=request_id)
        async with aclosing(listed) as jobs:
            async for job in jobs:
                if len(found) == limit:
                    output.note(f"These are the newest {limit:,}. Raise --limit for more.")
                    break
                found.append(job)
        return found

    found = call(fetch)
    if as_json:
        output.document({"jobs": [job.model_dump(exclude_none=True) for job in found]})
    elif found:
        header = ("ID", "STATUS", "CREATED (UTC)", "ROWS", "REQUEST ID")
        output.table(header, map(_row, found), right=(3,))
    else:
        output.note("There are no such jobs.")


@app.command(epilog=options.examples("offtake jobs show ID"))
def show(job_id: JobId, as_json: options.Json = False) -> None:
    """Show a job's status, the progress of each table, and its digest or its error."""
    job = call(lambda client: client.jobs.get(job_id))
    show_job(job, as_json)
    if job.error and not as_json:
        output.line(*trouble(job))


@app.command(epilog=options.examples("offtake jobs cancel ID"))
def cancel(job_id: JobId, as_json: options.Json = False) -> None:
    """Cancel a job. It leaves no result."""
    show_job(call(lambda client: client.jobs.cancel(job_id)), as_json)


@app.command(
    epilog=options.examples(
        "offtake jobs download ID --out shop",
        "offtake jobs download ID --wait",
    )
)
def download(
    job_id: JobId,
    out: options.Out = None,
    wait: options.Wait = False,
    as_json: options.Json = False,
) -> None:
    """Fetch a result as `offtake run` would have written it, checking every digest.

    A direct job's document goes to stdout, unless --out asks for its tables as files.
    """
    from offtake.destinations.location import open_destination
    from offtake.local.job import DEFAULT_OUT
    from offtake.model.errors import Failed
    from offtake_cli import results

    where = DEFAULT_OUT if out is None else out

    async def fetch(client: "Client") -> "Manifest":
        if wait and (job := await client.jobs.wait(job_id)).status != "completed":
            said = [str(each) for each in (job.error.message, *job.failures)] if job.error else []
            raise Failed(
                " ".join([f"The job's status is {job.status}.", *said]),
                fix=job.error.fix if job.error else None,
            )
        manifest = await client.jobs.manifest(job_id)
        if manifest.direct and out is None:
            output.write(await client.jobs.document(job_id))
            output.note(f"SHA-256 {manifest.direct.sha256}")
            return manifest
        async with open_destination(where, output.note) as sink:
            await sink.reserve(entry.path for entry in manifest.objects)
            await client.jobs.download(job_id, sink)
        if as_json:
            output.write(manifest.render())
        else:
            results.list_objects(manifest, where)
            output.line(f"Verified {results.totals(manifest)}.", f"Digest {manifest.digest}")
        return manifest

    results.warn(call(fetch))


@app.command("callback-secret", epilog=options.examples("offtake jobs callback-secret"))
def callback_secret(
    rotate: Annotated[
        bool, typer.Option("--rotate", help="Make a new one. The old signs too, for a day.")
    ] = False,
    as_json: options.Json = False,
) -> None:
    """Print the secret that signs callbacks."""
    secret = call(lambda client: client.jobs.callback_secret(rotate=rotate))
    if as_json:
        output.document({"secret": secret})
    else:
        output.line(secret)


def _start(
    ask: "Callable[[Client], Awaitable[tuple[JobView, bool]]]", wait: bool, as_json: bool
) -> None:
    async def send(client: "Client") -> "JobView":
        job, created = await ask(client)
        if not created:
            hint = "" if job.request_id else " For a new one, add --fresh."
            output.note(f"The request repeats an earlier one, so this is that job.{hint}")
        return await followed(client, job) if wait else job

    report_started(call(send), wait, as_json)


def _row(job: "JobView") -> tuple[str, ...]:
    rows = f"{job.result.row_count:,}" if job.result else ""
    return job.job_id, job.status, f"{job.created_at:%Y-%m-%d %H:%M:%S}", rows, job.request_id or ""
