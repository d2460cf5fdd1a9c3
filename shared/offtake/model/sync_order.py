"""Asking a service for a sync of a source that it has."""

from pydantic import Field, StrictBool

from offtake.model.base import Model
from offtake.model.callback import CallbackUrl
from offtake.model.connection import ConfigName
from offtake.model.drift import Drift
from offtake.model.job import Metadata, Name, RequestId


class SyncOptions(Model):
    full: StrictBool = Field(False, description="Land every row again.")
    accept_drift: StrictBool = Field(False, description="Land a new shape despite `drift: fail`.")
    accept_changes: tuple[Drift, ...] = Field(
        (), description="As acceptDrift, but only these, from the `drift` of a sync that failed."
    )
    compare: StrictBool = Field(
        False, description="Compare each mirror with its source's rows, and repair what differs."
    )
    tables: tuple[Name, ...] = Field((), description="Only these. The others keep their cursors.")


class NamedSync(SyncOptions):
    source: ConfigName


class Tracking(Model):
    """What a caller gives to recognise its sync, as it would any job."""

    request_id: RequestId | None = Field(None, description="The caller's idempotency key.")
    metadata: Metadata = Field(
        default={}, description="Up to 8 KiB, echoed in every event with `source` and `trigger`."
    )
    callback_url: CallbackUrl | None = Field(
        None, description="Gets the final event by POST, as does the source's own."
    )


class SyncOrder(Tracking):
    """A request for a sync of a source that the service has."""

    sync: NamedSync
