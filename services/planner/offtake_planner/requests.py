"""Answering the requests that other systems publish on the jobs topic."""

import hashlib
from contextlib import suppress
from typing import Any
from uuid import NAMESPACE_URL, uuid5

from pydantic import SecretStr, TypeAdapter, ValidationError

from offtake.bus.port import Message
from offtake.documents.json import NotJson, parse_document
from offtake.model.callback import CallbackUrl
from offtake.model.errors import Corrupt, InvalidInput, Refused, TenantRefused, UnknownKey
from offtake.model.event import JobRejected, Subject
from offtake.model.ids import check_tenant_id
from offtake.model.job import JobRequest, Metadata, RequestId
from offtake.model.sync_order import SyncOrder
from offtake.pipeline.admission import admit, read_request
from offtake.pipeline.callbacks import expect_callbacks
from offtake.pipeline.change import Change, changing
from offtake.pipeline.events import event_message
from offtake.pipeline.lifecycle import ending
from offtake.pipeline.messages import TENANT_HEADER, JobPointer, Unreadable
from offtake.pipeline.platform import Platform
from offtake.pipeline.syncs import order_sync

_REQUEST_ID: TypeAdapter[str] = TypeAdapter(RequestId)
_METADATA: TypeAdapter[dict[str, Any]] = TypeAdapter(Metadata)
_CALLBACK_URL: TypeAdapter[SecretStr] = TypeAdapter(CallbackUrl)


async def answer(platform: Platform, message: Message) -> JobPointer | None:
    """Admit or reject a request, once however often it is delivered. Returns any new job."""
    try:
        tenant = await _tenant(platform, message)
    except TenantRefused as error:
        # With no tenant there is no inbox, so a redelivery sends the very same event again.
        subject, event = _subject(message, ""), ending(JobRejected, error)
        sent = event_message(platform.keys, subject, event, message.timestamp_ms / 1000)
        await platform.bus.publish([sent])
        return None
    try:
        return await _admit(platform, tenant, message)
    except (Refused, Corrupt, UnknownKey) as error:  # the last two for a source that will not open
        subject = _subject(message, tenant)
        async with changing(platform, tenant) as change:
            if await _is_new(change, message):
                change.announce(subject, ending(JobRejected, error))
                if await expect_callbacks(change, subject.job_id, _callback_url(message)):
                    change.call_back(subject.job_id)
        return None


async def _admit(platform: Platform, tenant: str, message: Message) -> JobPointer | None:
    document = read_request(message.value, platform.engine.limits)
    is_sync = isinstance(document, dict) and "sync" in document
    request = (SyncOrder if is_sync else JobRequest).parse(document, "job")
    async with changing(platform, tenant) as change:
        if not await _is_new(change, message):
            return None
        if isinstance(request, SyncOrder):
            await order_sync(change, request)  # which sends its own pointer
            return None
        admission = await admit(change, request)
    return JobPointer(tenant=tenant, job_id=admission.job.id) if admission.created else None


async def _tenant(platform: Platform, message: Message) -> str:
    header = message.headers.get(TENANT_HEADER)
    tenant = header.decode(errors="replace") if header else platform.catalogs.sole_tenant
    if tenant is None:
        raise TenantRefused("The request names no tenant.", fix="Send a `tenant` header.")
    check_tenant_id(tenant)
    await platform.catalogs.of(tenant)
    return tenant


async def _is_new(change: Change, message: Message) -> bool:
    # Its publisher may have dated it ahead, and Kafka then keeps it for that much longer.
    at = max(change.now, message.timestamp_ms / 1000)
    return await change.session.mailbox.first_delivery(_delivery(message), at)


def _delivery(message: Message) -> str:
    # The time and the body tell this message from one at the same offset of a recreated topic.
    body = hashlib.sha256(message.value).hexdigest()[:16]
    return f"{message.topic}/{message.partition}/{message.offset}/{message.timestamp_ms}/{body}"


def _document(message: Message) -> dict[str, Any]:
    try:
        document = parse_document(message.value, "request")
    except NotJson as error:
        raise Unreadable(error.message) from None
    except InvalidInput:
        document = {}
    if not isinstance(document, dict):
        raise Unreadable("The request is not a JSON object.")
    return document


def _callback_url(message: Message) -> SecretStr | None:
    with suppress(ValidationError):
        return _CALLBACK_URL.validate_python(_document(message).get("callbackUrl"))
    return None


def _subject(message: Message, tenant: str) -> Subject:
    """Echo whatever of the request lets its sender recognise the rejection."""
    document, request_id, metadata = _document(message), None, {}
    with suppress(ValidationError):
        request_id = _REQUEST_ID.validate_python(document.get("requestId"))
    with suppress(ValidationError):
        metadata = _METADATA.validate_python(document.get("metadata"))
    job_id = str(uuid5(NAMESPACE_URL, _delivery(message)))
    return Subject(job_id=job_id, seq=1, tenant_id=tenant, request_id=request_id, metadata=metadata)
