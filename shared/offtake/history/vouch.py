"""Signing for the events and manifests of an Offtake that made only HMACs.

Nothing in an unsigned event shows that it is old: its time is its writer's to choose. So the
holder of the master keys lists the true ones, once, and no other is believed from then on.
"""

import time
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from offtake.bus.port import Bus, Message
from offtake.destinations.service import Lakes, job_prefix
from offtake.history import checks, stored
from offtake.history.spool import open_spool
from offtake.history.timeline import JobEvent
from offtake.keys import Keyring
from offtake.model.event import HistoryVouched, JobCompleted, Subject
from offtake.model.ids import new_id
from offtake.model.paths import MANIFEST
from offtake.model.status import ResultRef
from offtake.pipeline.events import event_message
from offtake.store.port import Store

_DIGESTS_AN_EVENT = 3000


@dataclass
class Vouched:
    events: int = 0
    manifests: int = 0
    newest: datetime | None = None
    passed_over: int = 0


async def vouch(bus: Bus, store: Store, land: Lakes, keys: Keyring, *, doubted: bool) -> Vouched:
    """For each unsigned event that an audit believes; with `doubted`, that has a true HMAC."""

    def admit(message: Message, event: JobEvent | None) -> bool:
        return checks.doubt(keys, message.value, event) is None

    done, subject = Vouched(), new_id()
    with open_spool() as spool:
        await spool.fill(bus, None, admit)
        if not doubted:
            done.passed_over = sum(1 for _ in spool.drop_unsigned(has_hmacs=True))
        waiting, seq = spool.unsigned(), 0
        # Even an empty list is sent, since it closes the past.
        while (batch := list(islice(waiting, _DIGESTS_AN_EVENT // 2))) or not seq:
            digests = []
            for event in batch:
                digests.append(event.digest or "")
                done.events += 1
                done.newest = max(done.newest or event.entry.time, event.entry.time)
                if digest := await _manifest_digest(store, land, keys, event):
                    digests.append(digest)
                    done.manifests += 1
            seq += 1
            about = Subject(job_id=subject, seq=seq, tenant_id="", request_id=None, metadata={})
            payload = HistoryVouched(digests=tuple(digests))
            await bus.publish([event_message(keys, about, payload, time.time())])
    return done


async def _manifest_digest(store: Store, land: Lakes, keys: Keyring, event: JobEvent) -> str | None:
    if event.entry.type != JobCompleted.type:
        return None
    said = ResultRef.model_validate(event.entry.data, extra="ignore")
    if said.source:
        return await stored.proved_digest(land(event.tenant), keys, event.tenant, said.path, said)
    key = f"{job_prefix(event.tenant, event.job_id)}/{MANIFEST}"
    return await stored.proved_digest(store, keys, event.tenant, key, said)
