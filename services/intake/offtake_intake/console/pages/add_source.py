"""Writing a source's file. Nothing is stored: sources are committed, and then applied."""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import anyio
import yaml as pyyaml
from starlette.responses import Response

from offtake.documents import yaml
from offtake.documents.document import UserDocument
from offtake.model.capture import Prerequisite
from offtake.model.connection import MASK
from offtake.model.errors import InvalidInput, NotFound, Refused
from offtake.model.names import schema_asked
from offtake.sources.declared import ENGINES, compile_declared
from offtake.sources.findings import Linter, LintFinding
from offtake.sources.model import DeclaredSource
from offtake.sources.prereqs import prerequisites
from offtake.sources.secrets import SECRET_NAME, variable_of
from offtake.sync.checks import Check
from offtake.web.source_documents import Application, Offered
from offtake_intake.connections import ConnectionDesk
from offtake_intake.console.site import Site, Visit
from offtake_intake.sources import SourceDesk

CHECK_SECONDS = 45


@dataclass
class Draft:
    text: str
    findings: list[LintFinding]
    source: DeclaredSource | None  # None if any finding is an error
    steps: list[Prerequisite] = field(default_factory=list)
    refusal: Refused | None = None  # what applying it would meet
    replaces: bool = False
    checks: list[Check] = field(default_factory=list)
    checked: bool = False  # whether `checks` are all of them


def add(site: Site, connections: ConnectionDesk, sources: SourceDesk) -> None:
    @site.page("/add-source")
    async def ask(visit: Visit) -> Response:
        return visit.show("add_source.html", chosen=visit.query("from"), draft=None, secret="")

    @site.form("/add-source")
    async def write(visit: Visit) -> Response:
        draft = _draft(visit)
        if source := draft.source:
            await _rehearse(visit, draft, source, sources)
            await _check(visit, draft, source, sources)
            # Only a database has steps. Any other fault here is a finding already.
            with suppress(InvalidInput, NotFound):
                own = source.connection is not None
                stored = None if own else await connections.get(visit.tenant, source.config_name)
                draft.steps = prerequisites(source, stored)
        return visit.show(
            "add_source.html",
            chosen=visit.typed("from"),
            draft=draft,
            secret=_secret_name(visit),
            variable_of=variable_of,
        )


def _draft(visit: Visit) -> Draft:
    document = {
        "apiVersion": "offtake/v1",
        "kind": "Source",
        "metadata": {"name": visit.typed("name")},
        "spec": _filled(_spec(visit)),
    }
    text = pyyaml.safe_dump(document, sort_keys=False, allow_unicode=True)
    text = text.replace("${", "$${")  # or the command line would take it for a variable
    # Read back, so that lint sees what `offtake source lint` will see.
    data, lines = yaml.parse(text.encode())
    linter = Linter(UserDocument(Path(), "source file", data, lines).expanded({}))
    source = compile_declared(linter, data)
    return Draft(text, sorted(linter.findings, key=lambda each: each.line or 0), source)


async def _rehearse(
    visit: Visit, draft: Draft, source: DeclaredSource, sources: SourceDesk
) -> None:
    application = Application(sources=(Offered(source=source.reveal()),), dry_run=True)
    try:
        (change,) = (await sources.apply(visit.tenant, application)).changes
        draft.replaces = change.action != "create"
    except Refused as error:
        draft.refusal = error


async def _check(visit: Visit, draft: Draft, source: DeclaredSource, sources: SourceDesk) -> None:
    password = str(visit.form.get("password", ""))
    if draft.refusal or (source.secrets and not password):
        return
    with anyio.move_on_after(CHECK_SECONDS):
        async for check in sources.checks(visit.tenant, source, password):
            draft.checks.append(check)
        draft.checked = True


def _spec(visit: Visit) -> dict[str, Any]:
    typed = visit.typed
    reach: dict[str, Any] = {"type": "connection", "connection": typed("connection")}
    if typed("from") in ENGINES:
        port = typed("port")
        reach = {
            "type": "jdbc",
            "engine": typed("from"),
            "host": visit.host(),
            "port": int(port) if port.isdecimal() and len(port) < 6 else port,
            "database": typed("database"),
            "credentials": {"user": typed("user"), "secretRef": _secret_name(visit)},
        }
    lines = [line.strip() for line in typed("tables").splitlines() if line.strip()]
    schemas = {line: schema_asked(line) for line in lines}
    land = {"schema": typed("land") or f"bronze.{typed('name')}", "format": typed("format")}
    when = "cron" if len(typed("schedule").split()) > 2 else "every"
    return reach | {
        "read": {
            "schemas": [*filter(None, schemas.values())],
            "tables": [line for line, schema in schemas.items() if not schema],
        },
        "land": land,
        "incremental": {key: typed(key) for key in ("method", "cursor", "lookback")},
        "schedule": {when: typed("schedule"), "timeZone": typed("timeZone")},
        "drift": typed("drift"),
    }


def _filled(keys: dict[str, Any]) -> dict[str, Any]:
    """Without what was left empty."""
    inner = {key: _filled(each) if isinstance(each, dict) else each for key, each in keys.items()}
    return {key: value for key, value in inner.items() if value}


def _secret_name(visit: Visit) -> str:
    """What cannot be a name may be the password itself. Lint refuses the mask too."""
    name = visit.typed("secretRef")
    return name if not name or SECRET_NAME.fullmatch(name) else MASK
