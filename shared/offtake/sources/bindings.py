"""What a service checks before it takes a source: its shape, and where its secrets would go."""

import re
from pathlib import Path
from typing import Any

from offtake.connectors.registry import declared_as
from offtake.documents.document import UserDocument
from offtake.model.connection import MASK, Connection
from offtake.model.errors import InvalidInput, Problem
from offtake.sources.declared import compile_declared
from offtake.sources.findings import Linter
from offtake.sources.model import DeclaredSource
from offtake.sources.own_connection import QUOTED, quoted_refs
from offtake.sources.secrets import SECRET_NAME
from offtake.sources.spec import ScheduleKeys


def offered_source(document: dict[str, Any]) -> DeclaredSource:
    """From a Source file's document or the compiled form. Expands nothing, and opens nothing."""
    if "spec" not in document:
        return DeclaredSource.parse(document, "source")
    # With no file for a relative path to start at, it starts at the root.
    linter = Linter(UserDocument(Path("/source"), "source", document, {}))
    source = compile_declared(linter, document)
    if source is None:
        errors = (each for each in linter.findings if each.severity == "error")
        problems = [Problem(each.path, f"{each.detail} {each.fix}") for each in errors]
        raise InvalidInput("The source is not valid.", problems=problems)
    return source


def checked(source: DeclaredSource) -> Connection | None:
    """Lint saw to most of this, but any program may call the API. Returns its own connection."""
    if source.schedule:
        ScheduleKeys.parse(source.schedule.document(), "schedule")
    for model in source.models:
        if variable := model.query().variable:
            raise model.unfilled(variable)
    if source.type == "connection":
        if source.connection is not None or source.secrets:
            raise _invalid("connection", "A source of this type names a stored connection.")
        return None
    try:
        connection = source.connect(lambda name: MASK)
    except (LookupError, TypeError):
        raise _invalid("secrets", "A path leads to no key of the connection.") from None
    if declared_as(connection) != source.type:
        raise _invalid("type", "The connection is of another type.")
    if not source.name == source.config_name == connection.config_name:
        raise _invalid("configName", "A source's own connection goes by the source's name.")
    for slot in source.secrets:
        if slot.ref is not None and not SECRET_NAME.fullmatch(slot.ref):
            raise _invalid("secrets", "A secretRef is not a secret's name.")
    if quoted := quoted_refs(source.connection, source.secrets):
        problems = [Problem(path, QUOTED) for path in quoted]
        raise InvalidInput("The source is not valid.", problems=problems)
    return connection


def destinations(source: DeclaredSource) -> dict[str, list[str]]:
    """Each secret that it names, with every host that could be sent it."""
    names = [slot.ref for slot in source.secrets if slot.ref]
    own = source.connect(lambda name: MASK).secret_hosts() if names else []
    uses = [(name, own) for name in names]
    if (catalog := source.land.catalog) and catalog.secret_ref:
        uses.append((catalog.secret_ref, catalog.secret_hosts()))
    found: dict[str, set[str]] = {}
    for name, hosts in uses:
        # Names that differ only in case or punctuation are one environment variable.
        found.setdefault(re.sub(r"[._]", "-", name).lower(), set()).update(hosts)
    return {name: sorted(found[name]) for name in sorted(found)}


def _invalid(key: str, detail: str) -> InvalidInput:
    return InvalidInput("The source is not valid.", problems=[Problem((key,), detail)])
