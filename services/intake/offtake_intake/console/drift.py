"""What became of each change that a source's latest syncs found."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from offtake.model.drift import Drift
from offtake.model.status import JobView, Status
from offtake.model.sync_order import SyncOrder
from offtake_intake.jobs import JobDesk

Fate = Literal["blocking", "accepted", "undone", "landed"]


@dataclass(frozen=True)
class FoundChange:
    change: Drift
    sync: JobView  # the last to find it
    fate: Fate


async def drift_history(jobs: JobDesk, tenant: str, syncs: Sequence[JobView]) -> list[FoundChange]:
    """Newest first, as `syncs` are."""
    history: list[FoundChange] = []
    blocking: dict[Drift, JobView] = {}
    for sync in reversed(syncs):
        found, completed = sync.drift or (), sync.status is Status.COMPLETED
        if not (completed or found):
            continue  # it did not get far enough to tell
        order = await jobs.request(tenant, sync.job_id) if blocking else None
        asked = order.sync if isinstance(order, SyncOrder) else None
        for change, finder in [*blocking.items()]:
            if change not in found and asked and asked.tables:
                continue  # it may not have looked at that table
            del blocking[change]
            # A lifted mask, or another server, is in the `drift` only of the syncs that it stops.
            waved = asked and (asked.accept_drift or asked.full or change in asked.accept_changes)
            if completed and (change in found or waved):
                history.append(FoundChange(change, finder, "accepted"))
                found = tuple(each for each in found if each != change)
            elif change not in found:
                history.append(FoundChange(change, finder, "undone"))
        if completed:
            history += (FoundChange(change, sync, "landed") for change in found)
        else:
            blocking |= dict.fromkeys(found, sync)
    still = [FoundChange(change, sync, "blocking") for change, sync in blocking.items()]
    return still + history[::-1]
