"""Planning a run with `consistency: part`, whose finished parts a later run can go on from."""

import hashlib
import hmac
from typing import Any

from offtake.destinations.checkpoint import ShelfSink
from offtake.destinations.location import Destination
from offtake.engine.watch import OnWait
from offtake.library import Engine
from offtake.model.errors import InvalidInput
from offtake.model.ids import DEFAULT_TENANT
from offtake.model.job import JobRequest
from offtake.model.masks import MaskKey
from offtake.model.plan import Plan


async def plan_resumably(
    engine: Engine, request: JobRequest, place: Destination, resume: bool, say: OnWait
) -> tuple[Plan, ShelfSink | None]:
    job, limits = engine.accept(request)
    whole = (await engine.examine(DEFAULT_TENANT, job, limits)).plan()
    secret = b""
    # The job can be guessed, so it takes a secret to hide bounds that may be of a masked field.
    if job.parts and any(step.masks for step in whole.steps):
        try:
            secret = MaskKey.of(engine.mask_key, DEFAULT_TENANT).derived("parts")
        except InvalidInput as error:
            if resume:
                raise InvalidInput(
                    "Resuming a job that has masks needs the mask key.", fix=error.fix
                ) from None
            return await engine.split(DEFAULT_TENANT, whole, job.parts, limits), None
    key = hmac.digest(secret, await _fingerprint(engine, job, whole), "sha256")
    sink = ShelfSink(place, key, await _files_digest(engine, whole), say)
    await place.reserve(())
    if resume and (plan := await sink.resume(whole.steps)):
        return plan, sink
    plan = await engine.split(DEFAULT_TENANT, whole, job.parts, limits)
    await place.reserve(step.path for step in plan.steps)
    await sink.begin(plan)
    return plan, sink


async def _fingerprint(engine: Engine, job: JobRequest, whole: Plan) -> bytes:
    """Of all that decides which rows are read, and how they are written."""
    facts: list[object] = [job.parts]
    for step in whole.steps:
        connection = await engine.connections.get(DEFAULT_TENANT, step.config_name)
        traits = connection.sync_traits(step.relation)
        facts += [traits.identity, traits.database, traits.request, traits.file_options]
        # Without its secrets, so that a password may change. The user decides which rows show.
        facts += [connection.model_dump(), step.model_dump(exclude={"estimated_rows", "warnings"})]
    return hashlib.sha256(repr(facts).encode()).digest()


async def _files_digest(engine: Engine, whole: Plan) -> str:
    """Of the name, ETag and size of every file that the job reads."""
    digest = hashlib.sha256()
    for step in whole.steps:
        connection = await engine.connections.get(DEFAULT_TENANT, step.config_name)
        if connection.sync_traits(step.relation).file_options is not None:
            connector: Any = engine.connectors.open(DEFAULT_TENANT, connection)
            digest.update(repr(await connector.objects(step.relation)).encode())
    return digest.hexdigest()
