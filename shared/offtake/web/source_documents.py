"""The requests and replies of /v1/sources."""

from typing import Any, Literal

from pydantic import AwareDatetime, Field, StrictBool

from offtake.model.base import Model
from offtake.model.connection import ConfigName
from offtake.model.drift import Drift
from offtake.model.job import Name
from offtake.model.status import JobView
from offtake.model.sync_order import SyncOptions, Tracking


class Origin(Model):
    """Where a source is declared, so that applying a folder can tell which files have gone."""

    project: Name = Field(description="A repository's address, or a machine's name.")
    file: Name = Field(description="The file's path in it.")


class Offered(Model):
    source: dict[str, Any] = Field(
        description="A Source file's document, or the compiled form that `source apply` sends."
    )
    origin: Origin | None = None


class Application(Model):
    """All of it is applied, or none."""

    sources: tuple[Offered, ...] = ()
    retire: tuple[ConfigName, ...] = ()
    rebind_secrets: StrictBool = Field(False, description="Let secrets go to other hosts.")
    dry_run: StrictBool = Field(False, description="Only say what would change.")


class Difference(Model):
    path: str
    before: Any = None
    after: Any = None


class SourceChange(Model):
    name: str
    action: Literal["create", "update", "unchanged", "retire"]
    differences: tuple[Difference, ...] = Field((), description="With secrets masked.")


class Rebinding(Model):
    secret: str
    before: tuple[str, ...]
    after: tuple[str, ...]


class Applied(Model):
    changes: tuple[SourceChange, ...]
    rebindings: tuple[Rebinding, ...] = ()


class SourceView(Model):
    name: str
    type: str
    land: str = Field(description="The schema that it lands in.")
    cron: str | None = None
    every: str | None = None
    time_zone: str | None = None
    origin: Origin | None = None
    applied_at: AwareDatetime
    next_sync_at: AwareDatetime | None = None
    last_sync: JobView | None = None


class SourceDetail(SourceView):
    source: dict[str, Any] = Field(description="The compiled form, with its secrets masked.")
    syncs: tuple[JobView, ...] = Field(description="The latest few, newest first.")
    drift: tuple[Drift, ...] = Field((), description="Of the newest of those that met any.")


class SourcePage(Model):
    sources: tuple[SourceView, ...]
    next_cursor: str | None = Field(None, description="Send it as `cursor` for the next page.")


class SyncBody(Tracking, SyncOptions):
    """With the source's name in the path, this is a SyncOrder."""


class NewCursor(Model):
    cursor: Name = Field(description="A time or a number, as text.")
    tables: tuple[Name, ...] = Field((), description="Left out, every table that has a cursor.")


class SourceState(Model):
    source: str
    tables: tuple[dict[str, Any], ...] = Field(
        description="Each has `table`, `from`, `method`, `field` and `cursor`."
    )
