"""Making the catalog's sources match an application. A dry run takes the same steps."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from offtake.catalog.database import lock
from offtake.catalog.sources import AppliedSource, source_owner
from offtake.documents import json
from offtake.engine.connections import KeyPath, leaves
from offtake.model.connection import MASK
from offtake.model.errors import Conflict, Corrupt, InvalidInput, UnknownKey
from offtake.pipeline import lifecycle
from offtake.pipeline.change import Change
from offtake.pipeline.syncs import no_such_source, running_sync, unsealed
from offtake.sources.bindings import destinations
from offtake.sources.ingest import shared_folders
from offtake.sources.model import DeclaredSource
from offtake.sources.ticks import next_tick
from offtake.web.source_documents import Applied, Difference, Origin, Rebinding, SourceChange


@dataclass(frozen=True)
class Wanted:
    source: DeclaredSource
    origin: Origin | None


class Reconciler:
    def __init__(self, change: Change, *, dry_run: bool) -> None:
        self._change = change
        self._sources = change.session.sources
        self._writes = not dry_run
        self.retired: list[AppliedSource] = []
        # As they were, those that now land in another schema.
        self.moved: list[AppliedSource] = []

    async def apply(self, wanted: Sequence[Wanted], retire: Sequence[str], rebind: bool) -> Applied:
        await lock(self._change.session.sql, "sources")
        known = await self._sources.names()
        _check_names([each.source.name for each in wanted], retire, known)
        # Every source before any job, as the scheduler takes them.
        names = sorted({*retire, *(each.source.name for each in wanted)})
        stored = {name: await self._sources.get(name, lock=True) for name in names}
        await self._check_folders(wanted, [name for name in known if name not in stored])
        rebindings = await self._bind(wanted, retire, rebind)
        changes = [await self._put(each, stored[each.source.name]) for each in wanted]
        for name in dict.fromkeys(retire):
            applied = stored[name]
            if applied is None:
                raise no_such_source(name, known)
            changes.append(await self._retire(applied))
        return Applied(changes=tuple(changes), rebindings=tuple(rebindings))

    async def _check_folders(self, wanted: Sequence[Wanted], staying: Sequence[str]) -> None:
        """Tables that only a connection can name are left to the lake, which has their owners."""
        change, sources = self._change, [each.source for each in wanted]
        schemas = {source.land.schema_name.lower() for source in sources}
        others = []
        for name in staying if schemas else ():
            applied = await self._sources.get(name)
            if applied and applied.land["schema"].lower() in schemas:
                with suppress(UnknownKey, Corrupt):
                    others.append(unsealed(change.platform.keys, change.tenant, applied))
        for first, second, folder in shared_folders([*others, *sources]):
            if second not in staying:
                raise Conflict(
                    f"{first} and {second} would both land in {folder}.",
                    fix=f"Give {second} another land.schema, or retire {first}.",
                )

    async def _bind(
        self, wanted: Sequence[Wanted], retire: Sequence[str], rebind: bool
    ) -> list[Rebinding]:
        """A binding outlives its sources, or retiring one would free its secret for any host."""
        bound = await self._sources.bindings()
        asked = {each.source.name: destinations(each.source) for each in wanted}
        standing = await self._sources.destinations() | asked
        after, moved = dict(bound), {}
        for name, secrets in asked.items():
            for secret, hosts in secrets.items():
                first = after.setdefault(secret, hosts)
                if set(hosts) <= set(first):
                    continue
                if not rebind:
                    raise Conflict(
                        f"The secret {secret!r} is bound to {', '.join(first)}, and the source"
                        f" {name} would send it to {', '.join(sorted(set(hosts) - set(first)))}.",
                        fix="If that is meant, apply with --rebind-secrets.",
                    )
                users = (each for other, each in standing.items() if other not in retire)
                after[secret] = sorted({host for each in users for host in each.get(secret, ())})
                moved[secret] = Rebinding(
                    secret=secret, before=tuple(first), after=tuple(after[secret])
                )
        for secret, hosts in after.items():
            if self._writes and hosts != bound.get(secret):
                await self._sources.bind(secret, hosts)
        return list(moved.values())

    async def _put(self, wanted: Wanted, old: AppliedSource | None) -> SourceChange:
        change, source = self._change, wanted.source
        keys, before = change.platform.keys, None
        if old:
            # Applying it again is the way to mend a source whose key is lost.
            with suppress(UnknownKey, Corrupt):
                origin = Origin.model_validate(old.origin) if old.origin else None
                before = Wanted(unsealed(keys, change.tenant, old), origin)
        differences = tuple(_differences(before, wanted))
        if not differences:
            return SourceChange(name=source.name, action="unchanged")
        sealed = keys.seal(change.tenant, source_owner(source.name), json.dumps(source.reveal()))
        new = AppliedSource(
            name=source.name,
            key_version=sealed.key_version,
            sealed=sealed.data,
            type=source.type,
            land=source.land.document(),
            schedule=source.schedule.document() if source.schedule else None,
            origin=wanted.origin.document() if wanted.origin else None,
            destinations=destinations(source),
            applied_at=change.now,
            due_at=next_tick(source.schedule, change.now),
        )
        if old:
            new.job_id, new.retired_job_id = old.job_id, old.retired_job_id
        elif earlier := await change.session.jobs.syncs_of(source.name, 1):
            new.retired_job_id = earlier[0].id
        if old and old.schedule == new.schedule:
            new.due_at = old.due_at  # so that a tick that is due just now is not lost
        if self._writes:
            await (self._sources.save(new) if old else self._sources.add(new))
            self.moved += [old] if old and old.land["schema"] != new.land["schema"] else []
        action = "update" if old else "create"
        return SourceChange(name=source.name, action=action, differences=differences)

    async def _retire(self, applied: AppliedSource) -> SourceChange:
        job = await running_sync(self._change, applied)
        if job and job.finalising_at is not None:
            raise Conflict(f"A sync of {applied.name} is committing.", fix="Try again shortly.")
        if self._writes:
            if job:
                await lifecycle.cancel(self._change, job)
                await self._change.session.jobs.save(job)
            await self._sources.remove(applied.name)
            await self._change.session.freshness.forget(applied.name)
            self.retired.append(applied)
        return SourceChange(name=applied.name, action="retire")


def _check_names(applied: Sequence[str], retire: Sequence[str], known: Sequence[str]) -> None:
    if len({*applied, *retire}) < len(applied) + len(set(retire)):
        raise InvalidInput("A source is given twice.", fix="Apply or retire each one once.")
    # Names become folders, and some file systems ignore case.
    taken = {name.lower(): name for name in known}
    for name in applied:
        if (other := taken.setdefault(name.lower(), name)) != name:
            raise Conflict(
                f"The names {name!r} and {other!r} differ only in case.",
                fix=f"Rename it, or first retire {other}.",
            )


def _differences(old: Wanted | None, new: Wanted) -> Iterator[Difference]:
    """Compared with their secrets, and shown without."""
    (was, was_shown), (now, now_shown) = _values(old), _values(new)
    for path in was | now:
        if json.dumps(was.get(path)) != json.dumps(now.get(path)):
            yield Difference(
                path=".".join(map(str, path)),
                before=was_shown.get(path, MASK) if path in was else None,
                after=now_shown.get(path, MASK) if path in now else None,
            )


def _values(wanted: Wanted | None) -> tuple[dict[KeyPath, Any], dict[KeyPath, Any]]:
    if wanted is None:
        return {}, {}
    source, origin = wanted.source, wanted.origin and wanted.origin.document()

    def flat(document: Mapping[str, Any]) -> dict[KeyPath, Any]:
        # Under their own names, so that adding one does not seem to change all that follow it.
        named = {
            "origin": origin,
            "models": {each["name"]: each for each in document.get("models", ())},
            "secrets": {
                ".".join(map(str, each["path"])): each | {"path": ()}
                for each in document["secrets"]
            },
        }
        return {path: value for path, value in leaves({**document, **named}) if value is not None}

    return flat(source.reveal()), flat(source.model_dump())
