"""A new job from one that has ended."""

from typing import Any

from offtake.catalog.catalog import CatalogSession
from offtake.catalog.requests import request_owner
from offtake.documents import json
from offtake.keys import Keyring
from offtake.model.errors import Conflict, NotFound
from offtake.model.job import JobRequest
from offtake.model.status import Status
from offtake.model.sync_order import SyncOrder
from offtake.pipeline.admission import Admission, admit
from offtake.pipeline.change import Change
from offtake.pipeline.messages import JobPointer
from offtake.pipeline.syncs import order_sync


async def kept_request(
    session: CatalogSession, keys: Keyring, tenant: str, job_id: str
) -> dict[str, Any] | None:
    """With its secrets. None for a job of 0.1.0, which kept none."""
    sealed = await session.requests.get(job_id)
    return json.loads(keys.unseal(tenant, request_owner(job_id), sealed)) if sealed else None


async def retry(change: Change, job_id: str, request_id: str | None = None) -> Admission:
    """Its request is admitted again, so it meets connections and sources as they are today."""
    job = await change.session.jobs.get(job_id)
    if job is None:
        raise NotFound(
            "There is no job with that id.", fix="If retention has pruned it, submit it again."
        )
    if not job.status.ended:
        raise Conflict(f"The job is still {job.status}.", fix="Wait for it to end, or cancel it.")
    request = await kept_request(change.session, change.platform.keys, change.tenant, job_id)
    if request is None:
        raise Conflict(
            "The job is from a version of Offtake that kept no requests.", fix="Submit it again."
        )
    # A completed job keeps its requestId, so with that id the retry would only find it again.
    inherited = None if job.status is Status.COMPLETED else job.request_id
    request["requestId"] = request_id or inherited
    if job.source:
        # Today's drift may not be the drift that was accepted then.
        request["sync"] |= {"acceptDrift": False, "acceptChanges": []}
        return await order_sync(change, SyncOrder.parse(request, "request"))
    admission = await admit(change, JobRequest.parse(request | {"fresh": True}, "request"))
    if admission.created:
        change.send(JobPointer(tenant=change.tenant, job_id=admission.job.id).outgoing())
    return admission
