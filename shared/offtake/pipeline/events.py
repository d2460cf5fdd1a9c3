"""Signing events, and checking them.

The signature covers all but itself and `hmac`. The HMAC covers all but itself, the signature too,
so a checker that knows only of HMACs still passes the event.
"""

from datetime import UTC, datetime
from typing import Any

from offtake.bus.port import Outgoing, Topic
from offtake.documents import json
from offtake.keys import Keyring
from offtake.model.errors import UnknownKey
from offtake.model.event import Event, Payload, Subject
from offtake.signatures import PublicKeys, from_text, to_text

_HEADERS = {"content-type": b"application/cloudevents+json"}


def event_message(keys: Keyring, subject: Subject, payload: Payload, at: float) -> Outgoing:
    # Through JSON once, so that what is signed is what a reader will parse.
    data = json.loads(json.dumps(subject.model_dump() | payload.document()))
    version = keys.current
    event = Event(
        id=subject.event_id,
        type=payload.type,
        subject=subject.job_id,
        time=datetime.fromtimestamp(at, UTC),
        keyversion=version,
        data={},
        hmac="",
    )
    document = event.document() | {"data": data}
    sign = keys.signing_key(version, None)
    document["signature"] = to_text(sign(_without(document, "hmac", "signature")))
    document["hmac"] = keys.sign(version, subject.tenant_id, _without(document, "hmac"))
    return Outgoing(Topic.OUTCOMES, subject.job_id.encode(), json.dumps(document), _HEADERS)


def parse_event(value: bytes) -> Event:
    """Raises ValueError."""
    return Event.model_validate(json.loads(value))


def is_authentic(keys: Keyring | PublicKeys, value: bytes) -> bool:
    """Whether it fails no check that these keys allow, which for an unsigned one may be none.

    For a value that `parse_event` accepts. Raises UnknownKey.
    """
    document = json.loads(value)
    version, signature = document["keyversion"], document.get("signature")
    if isinstance(keys, Keyring):
        tenant = str(document["data"].get("tenantId"))
        if not keys.verifies(version, tenant, _without(document, "hmac"), document["hmac"]):
            return False
        keys = PublicKeys([keys.signing_key(version, None).public()])
    if signature is None:
        return True
    if not keys.has(version):
        raise UnknownKey(f"There is no public key of version {version}.")
    return keys.verifies(_without(document, "hmac", "signature"), from_text(signature), version)


def _without(document: dict[str, Any], *names: str) -> bytes:
    return json.canonical({key: value for key, value in document.items() if key not in names})
