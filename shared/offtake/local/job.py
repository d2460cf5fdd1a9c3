"""A job that comes with its connections: from a file, or from a source and what to read of it."""

import re
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from offtake.connectors.registry import parse_connection
from offtake.destinations.direct import DirectSink
from offtake.destinations.location import open_destination
from offtake.destinations.proof import Pem, Sign, users_signer
from offtake.engine.deadline import Deadline
from offtake.engine.watch import OnWait, Watch, unwatched
from offtake.library import Engine
from offtake.local.inputs import is_source, refuse_declared_source, refuse_login
from offtake.local.limits import engine_from_environment, limits_from_environment
from offtake.model.connection import Connection, with_queries
from offtake.model.errors import InvalidInput, InvalidJob
from offtake.model.ids import DEFAULT_TENANT
from offtake.model.job import ALL_FIELDS, JobRequest
from offtake.model.limits import Limits
from offtake.model.manifest import Manifest
from offtake.model.names import EVERY, join_name

# Files are loaded late, so that a run with --from does not wait for the YAML parser's import.
if TYPE_CHECKING:
    from offtake.documents.document import UserDocument

DEFAULT_OUT = "out"
QUERY = "query"  # the name under which a selection's query lands
_MAX_LISTED = 30


@dataclass(frozen=True)
class JobChoice:
    """What to read of one source. `fields`, `filters` and `types` are for each of its tables.

    Each of `masks` is for the tables that have its field.
    """

    tables: Sequence[str] = ()
    schemas: Sequence[str] = ()
    exclude: Sequence[str] = ()
    query: str | None = None
    fields: Sequence[str] = ()
    filters: Mapping[str, Any] = field(default_factory=dict)
    types: Mapping[str, str] = field(default_factory=dict)
    masks: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class LocalJob:
    engine: Engine  # has the job's connections
    request: JobRequest
    document: "UserDocument | None" = field(default=None, repr=False)

    def changed(self, **keys: object) -> Self:
        """With those of the request's keys that are given."""
        given = {key: value for key, value in keys.items() if value or type(value) is int}
        kept = {key: getattr(self.request, key) for key in self.request.model_fields_set}
        kept.pop("connections", None)
        document = {JobRequest.model_fields[key].alias: it for key, it in (kept | given).items()}
        return replace(self, request=JobRequest.parse(document, "job"))

    @contextmanager
    def locating(self) -> Iterator[None]:
        """Give each of the planner's failures its line in the job's file."""
        try:
            yield
        except InvalidJob as error:
            if self.document is None:
                raise
            from offtake.local.job_file import InvalidJobFile

            raise InvalidJobFile(error, self.document) from None


def local_limits(deadline: float | None = None) -> Limits:
    limits = limits_from_environment().for_large_work()
    return limits.model_copy(update={"deadline_seconds": deadline}) if deadline else limits


async def engine_with(connections: Sequence[Connection], limits: Limits | None = None) -> Engine:
    engine = engine_from_environment(limits)
    for connection in connections:
        await engine.connections.create(DEFAULT_TENANT, with_queries(connection))
    return engine


async def job_of_file(name: str, limits: Limits) -> LocalJob:
    from offtake.documents.document import MAX_FILE_BYTES
    from offtake.local import job_file

    if is_source(name):
        raise InvalidInput("This is data, and not a job file.", fix="Put --from before it.")
    if name.lower().endswith(".sql"):
        raise InvalidInput(
            "This is SQL, and not a job file.",
            fix="To try a model, give `offtake preview` the file or folder of its source.",
        )
    refuse_login(name, Path(name))
    # A file also holds comments, indentation and connections, which the request does not.
    most = max(MAX_FILE_BYTES, 4 * limits.max_request_bytes)
    document = job_file.read(Path(name), "job file", most)
    refuse_declared_source(document.data)
    request, connections = job_file.job_in(document)
    return LocalJob(await engine_with(connections, limits), request, document)


async def job_of_keys(keys: Mapping[str, Any], limits: Limits) -> LocalJob:
    """From what a job file would hold."""
    from offtake.local.job_file import JobFile

    job = JobFile.parse(keys, "job")
    connections = [*map(parse_connection, job.connections)]
    return LocalJob(await engine_with(connections, limits), job)


async def job_of_source(connection: Connection, wanted: JobChoice, limits: Limits) -> LocalJob:
    engine, name = await engine_with([connection], limits), connection.config_name
    tables = [*wanted.tables, *map(_all_of, wanted.schemas)]
    data: dict[str, object] = {}
    if wanted.query is not None:
        tables.append(QUERY)
        data["queries"] = {name: {QUERY: wanted.query}}
    if wanted.exclude:
        data["exclude"] = {name: wanted.exclude}
    if not tables:
        connector = engine.connectors.open(DEFAULT_TENANT, connection)
        if hasattr(connector, "as_one_table") and (whole := await connector.as_one_table()):
            engine, connection = await engine_with([whole], limits), whole
        tables = [await _only_table(engine, connection)]
    settings = {"mappedFields": wanted.fields or [ALL_FIELDS], "filters": wanted.filters}
    for key, setting in (settings | {"types": wanted.types}).items():
        if setting:
            data[key] = {name: dict.fromkeys(tables, setting)}
    if wanted.masks:
        data["masks"] = {name: {tables[0] if len(tables) == 1 else EVERY: wanted.masks}}
    return LocalJob(engine, JobRequest.parse({"dataRequest": data}, "job"))


def _all_of(schema: str) -> str:
    if schema == EVERY:
        return EVERY
    return f"{schema}.*" if re.fullmatch(r'".+"', schema) else f"{join_name(schema)}.*"


async def _only_table(engine: Engine, connection: Connection) -> str:
    """A file is one table. In a database, a script must not depend on there being only one."""
    declared: list[str] = list(getattr(connection, "tables", ()))
    if len(declared) == 1:
        return declared[0]
    snapshot = await engine.discover(DEFAULT_TENANT, connection.config_name)
    names = [table.name for table in snapshot.tables]
    listed = ", ".join(names[:_MAX_LISTED])
    if len(names) > _MAX_LISTED:
        listed += f" and {len(names) - _MAX_LISTED:,} more, which `offtake discover` lists"
    raise InvalidInput(
        "Say what to read, with --table or --all.",
        fix=f"Choose from {listed}." if names else "This source has no table that can be read.",
    )


async def run_local(
    load: Callable[[Limits], Awaitable[LocalJob]],
    limits: Limits,
    out: str | None,
    *,
    sign: Pem | Sign | None = None,
    resume: bool = False,
    on_wait: OnWait = lambda text: None,
    watch: Watch = unwatched,
) -> tuple[Manifest, bytes | None]:
    """The manifest and, in direct mode, the document."""
    deadline = Deadline(limits.deadline_seconds)
    memory = DirectSink(limits.max_result_bytes)
    async with AsyncExitStack() as stack:
        with deadline.enforced():
            # First, so that what a stopped run left there is mended even if the source is down.
            where = DEFAULT_OUT if out is None else out
            opening = open_destination(where, on_wait, sign=users_signer(sign))
            place = await stack.enter_async_context(opening)
            job = await load(limits)
            direct = job.request.mode == "direct"
            if direct and out is not None:
                raise InvalidInput(
                    "A direct result goes to stdout, so --out has no use.",
                    fix="Redirect stdout to a file, or leave out --direct and `mode: direct`.",
                )
            if direct and sign is not None:
                raise InvalidInput(
                    "A direct result has no manifest to sign.",
                    fix="Leave out --sign, or else --direct and `mode: direct`.",
                )
            if direct:
                job.request.check_direct()
            resumable = job.request.consistency == "part" and not direct
            if resume and not resumable:
                raise InvalidInput(
                    "Only a stored result with `consistency: part` can be resumed, as a snapshot"
                    " ends with its run.",
                    fix="Give --consistency part to every run, or leave out --resume.",
                )
            checkpoint = None
            with job.locating():
                if resumable:
                    from offtake.local.resume import plan_resumably

                    plan, checkpoint = await plan_resumably(
                        job.engine, job.request, place, resume, on_wait
                    )
                else:
                    plan = await job.engine.plan(DEFAULT_TENANT, job.request)
            if not direct:
                await place.reserve(step.path for step in plan.steps)
        with watch(len(plan.steps)) as on_progress:
            sink = memory if direct else checkpoint or place
            manifest = await job.engine.run(
                DEFAULT_TENANT,
                plan,
                sink,
                on_progress=on_progress,
                deadline=deadline,
                checkpoint=checkpoint,
            )
    return manifest, memory.data if direct else None
