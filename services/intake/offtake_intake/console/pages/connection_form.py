"""Adding and editing a connection: by fields for a database, and as YAML or JSON for any type."""

from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from starlette.responses import Response

from offtake.documents import json, yaml
from offtake.documents.document import FileProblem, UserDocument
from offtake.engine.connections import leaves
from offtake.model.connection import Connection
from offtake.model.errors import Conflict, InvalidInput, Refused
from offtake_intake.connections import ConnectionDesk, Unworkable, masked
from offtake_intake.console.site import Site, Visit, go

# The form's fields, but for the password, which is never shown.
_FIELDS = ("path", "host", "port", "databaseName", "userName", "ssl.mode", "ssl.ca")


def add(site: Site, connections: ConnectionDesk) -> None:
    @site.page("/add-connection")
    async def ask(visit: Visit) -> Response:
        return _form(visit, None)

    @site.form("/add-connection")
    async def create(visit: Visit) -> Response:
        return await _saving(visit, None, partial(_create, visit, connections))

    @site.page("/connections/{name}/edit")
    async def edit(visit: Visit) -> Response:
        return _form(visit, await connections.get(visit.tenant, visit.part("name")))

    @site.form("/connections/{name}/edit")
    async def update(visit: Visit) -> Response:
        stored = await connections.get(visit.tenant, visit.part("name"))
        return await _saving(visit, stored, partial(_update, visit, connections, stored))


async def _saving(
    visit: Visit, stored: Connection | None, save: Callable[[bool], Awaitable[Connection]]
) -> Response:
    test = not visit.typed("untested")
    try:
        saved = await save(test)
    except Refused as error:
        return _form(visit, stored, error)
    return go(f"/connections/{saved.config_name}", saved="tested" if test else "untested")


def _form(visit: Visit, stored: Connection | None, error: Refused | None = None) -> Response:
    values = _fields_of(stored) if stored and not error else _typed(visit) | {"host": visit.host()}
    return visit.show(
        "connection_form.html",
        error,
        stored=stored and masked(stored),
        chosen=visit.typed("type") or visit.query("type"),
        values=values | {"ssl.ca": _public(values["ssl.ca"])},
        failed_test=isinstance(error, Unworkable),
    )


async def _create(visit: Visit, connections: ConnectionDesk, test: bool) -> Connection:
    typed = _typed(visit) | {key: visit.typed(key) for key in ("type", "configName")}
    with _document(visit, {key: value for key, value in typed.items() if value}) as document:
        wanted = connections.parse(document)
        try:
            return await connections.create(visit.tenant, document, test=test)
        except Conflict:
            if await connections.get(visit.tenant, wanted.config_name) != wanted:
                raise
    return wanted  # a double click: the first request has saved the same connection


async def _update(
    visit: Visit, connections: ConnectionDesk, stored: Connection, test: bool
) -> Connection:
    shown = _fields_of(stored)
    changed = {key: value or None for key, value in _typed(visit).items() if value != shown[key]}
    with _document(visit, changed) as changes:
        if visit.typed("document"):
            changes = _edit_as_patch(stored, changes)
        update = partial(connections.update, visit.tenant, stored.config_name, changes, test=test)
        try:
            return await update()
        except Conflict:  # a double click races with itself; any other conflict is raised again
            return await update()


def _typed(visit: Visit) -> dict[str, str]:
    return {key: visit.typed(key).replace("\r\n", "\n") for key in _FIELDS}


def _fields_of(stored: Connection) -> dict[str, str]:
    """As `_typed` gives them if the form comes back untouched."""
    keys = {".".join(map(str, path)): value for path, value in leaves(stored.model_dump())}
    fields = {key: str(keys.get(key) or "").strip().replace("\r\n", "\n") for key in _FIELDS}
    return fields | {"ssl.ca": _public(fields["ssl.ca"])}


def _public(pem: str) -> str:
    return "" if "PRIVATE KEY" in pem else pem


@contextmanager
def _document(visit: Visit, fields: Mapping[str, str | None]) -> Iterator[dict[str, Any]]:
    """The form's text or, where it has none, these fields. A mistake in YAML gets its line."""
    text = str(visit.form.get("document", ""))
    if not text.strip():
        keys: dict[str, Any] = {}
        # A password's spaces are part of it.
        password = {"password": visit.form["password"]} if visit.form.get("password") else {}
        for name, value in {**fields, **password}.items():
            outer, _, key = name.rpartition(".")
            (keys.setdefault(outer, {}) if outer else keys)[key] = value
        yield keys
        return
    data, lines = _parsed(text)
    if not isinstance(data, dict):
        raise InvalidInput("The connection is not valid.", fix="Give keys and values.")
    with UserDocument(Path(), "connection", data, lines).locating():
        yield data


def _parsed(text: str) -> tuple[object, Mapping[yaml.KeyPath, int]]:
    if text.lstrip().startswith("{"):
        return json.parse_document(text.encode(), "connection"), {}
    try:
        data, lines = yaml.parse(text.encode())
    except yaml.BadYaml as error:
        problem = FileProblem(error.path, error.detail, "", error.line)
        raise InvalidInput("The connection is not valid.", problems=[problem]) from None
    json.check_depth(data, "connection")
    return data, lines


def _edit_as_patch(stored: Connection, edited: Mapping[str, Any]) -> dict[str, Any]:
    """Only a null for a field lifts its mask. In YAML, a key whose lines were cut is null too."""
    masks = edited.get("masks") or {}
    if isinstance(masks, Mapping):
        masks = {table: rules for table, rules in masks.items() if rules is not None}
    changes = _patch(json.loads(json.dumps(masked(stored))), edited)
    changes.pop("masks", None)
    return changes | ({"masks": masks} if masks else {})


def _patch(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """The JSON merge patch that makes one into the other."""
    changes = dict.fromkeys(before.keys() - after.keys())
    for key, value in after.items():
        if isinstance(value, Mapping) and isinstance(before.get(key), Mapping):
            changes[key] = _patch(before[key], value)
        elif value is not None or before.get(key, True) is not None:  # a kept null removes nothing
            changes[key] = value
    return changes
