"""An `apiVersion` and `kind` file: every rule, and then the Source that it means."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from offtake.connectors.registry import BUILT_IN, url_as_keys
from offtake.documents.yaml import KeyPath
from offtake.model.filter import Condition, InvalidFilter, check_shape
from offtake.model.names import EVERY, split_name, suggest
from offtake.sources.durations import seconds_in
from offtake.sources.findings import Linter
from offtake.sources.model import (
    MAX_TABLES,
    DeclaredSource,
    Incremental,
    Land,
    Lookback,
    Schedule,
    SourceKind,
    SourceLines,
    landing_name,
)
from offtake.sources.own_connection import OwnConnection
from offtake.sources.spec import Common, Credentials, Envelope, Stored, TableEntry

ENGINES = {"postgres": "POSTGRESQL", "mysql": "MYSQL"}
CONNECTION_TYPES = {
    each.declared_as: name
    for name, each in BUILT_IN.items()
    if each.declared_as and name not in ENGINES.values()
}

_TYPE_RULE = "source-type-field"
_COMMON = {field.alias for field in Common.model_fields.values()}
_JDBC_KEYS = ("engine", "host", "port", "database", "credentials", "ssl", "options", "url")
_JDBC_PLACES: dict[str | int, KeyPath] = {
    "databaseName": ("database",),
    "userName": ("credentials", "user"),
    "password": ("credentials", "secretRef"),
}
_VARIABLE = re.compile(r"(?<!\$)\$\{")
_URL_SECRET = re.compile(r"://[^/:]*:(.+)@|(?:password|pwd)\s*=\s*([^&;\s]+)", re.IGNORECASE)
_USER = re.compile(r"\w[\w.@$+-]{0,127}")


def compile_declared(linter: Linter, written: Any) -> DeclaredSource | None:
    """`written` is the document before ${NAME} was expanded."""
    data, envelope = linter.document.data, None
    with linter.checking(lambda path: path):
        envelope = Envelope.parse(data, "source")
    if not isinstance(data.get("spec"), dict):
        return None
    spec = {key: value for key, value in data["spec"].items() if value is not None}
    kind = spec.pop("type", None)
    if kind not in get_args(SourceKind):
        known = get_args(SourceKind)
        fix = suggest(str(kind), known).strip() or f"Use one of {', '.join(known)}."
        detail = "Unknown type." if kind else "A source needs a type."
        linter.add(("spec", "type"), _TYPE_RULE, detail, fix)
        return None
    _check_mode_and_schedule(linter, spec)
    _check_tables(linter, kind, spec)
    lookback = _check_incremental(linter, kind, spec)
    common = None
    with linter.checking(_in_spec):
        common = Common.parse({key: spec[key] for key in spec if key in _COMMON}, "source")
    if common and common.read:
        _check_entries(linter, kind, common.read.tables)
    name = envelope.metadata.name if envelope else "source"
    keys = {key: spec[key] for key in spec if key not in _COMMON}
    own, config_name = None, name
    if kind == "connection":
        with linter.checking(_in_spec):
            config_name = Stored.parse(keys, "source").connection
    else:
        own = _jdbc(linter, name, keys) if kind == "jdbc" else _other(linter, name, kind, keys)
        _check_no_secrets(linter, own, written)
    if linter.failed or common is None:
        return None
    schedule, incremental = common.schedule, common.incremental
    source = DeclaredSource(
        name=name,
        type=kind,
        config_name=config_name,
        connection=own.document if own else None,
        secrets=tuple(own.slots) if own else (),
        tables=(common.read.names or None) if common.read else None,
        schemas=common.read.schemas if common.read else (),
        exclude=common.read.exclude if common.read else (),
        settings=common.read.settings if common.read else {},
        land=common.land or default_land(name),
        incremental=Incremental(
            cursor=incremental.cursor,
            lookback_seconds=lookback,
            deletes="ignore" if incremental.deletes == "ignore" else None,
            method="cdc" if incremental.method == "cdc" else None,
        )
        if incremental
        else None,
        schedule=Schedule(cron=schedule.cron, time_zone=schedule.time_zone, every=schedule.every)
        if schedule
        else None,
        drift=common.drift,
        callback_url=common.callback_url,
    )
    lines = {path[1:]: at for path, at in linter.document.lines.items() if path[:1] == ("spec",)}
    return source.written_at(SourceLines(str(linter.document.file), lines))


def default_land(name: str) -> Land:
    return Land.model_validate({"schema": f"bronze.{name.lstrip('_-') or 'source'}"})


def _in_spec(path: KeyPath) -> KeyPath:
    return ("spec", *path)


def _part(spec: dict[str, Any], key: str) -> dict[str, Any]:
    """Empty for a part of the wrong shape, which its model reports."""
    return spec[key] if isinstance(spec.get(key), dict) else {}


def _jdbc(linter: Linter, name: str, keys: dict[str, Any]) -> OwnConnection:
    by_url = "url" in keys
    for key in () if by_url else _JDBC_KEYS[:5]:
        if key not in keys:
            linter.add(
                ("spec", key), _TYPE_RULE, f"A jdbc source needs {key}.", "Add it, or `url`."
            )
    for key in keys:
        if key == "password":
            _refuse_secret(linter, ("spec", key))
        elif key not in _JDBC_KEYS:
            hint = suggest(key, [*_JDBC_KEYS, *map(str, _COMMON)])
            fix = "Remove it, or correct its spelling."
            linter.add(("spec", key), "unknown-key", f"Unknown key.{hint}", fix)
    engine = ENGINES.get(str(keys.get("engine")))
    if by_url and "engine" not in keys:
        engine = _engine_of(linter, name, keys["url"])
    elif engine is None:
        fix = "Use postgres or mysql. Sync any other database with `type: connection`."
        linter.add(("spec", "engine"), _TYPE_RULE, "A jdbc source cannot use this engine.", fix)
    login = _part(keys, "credentials")
    if "password" in login:
        _refuse_secret(linter, ("spec", "credentials", "password"))
    if "user" in login and not _USER.fullmatch(str(login["user"])):
        fix = "Give only the login's name, in letters, digits and _ . @ $ + -."
        linter.add(("spec", "credentials", "user"), "source-user", "This is not a user name.", fix)
    with linter.checking(lambda path: ("spec", "credentials", *path)):
        Credentials.parse(keys.get("credentials", {} if by_url else None), "source")
    if login and not (by_url or "user" in login):
        linter.add(
            ("spec", "credentials", "user"), "required-key", "This key is required.", "Add it."
        )
    document = {
        key: keys[key] for key in ("url", "host", "port", "ssl", "options") if key in keys
    } | {
        "configName": name,
        "type": engine or "POSTGRESQL",
        "databaseName": keys.get("database"),
        "userName": login.get("user"),
    }
    if by_url:
        document = {key: value for key, value in document.items() if value is not None}
    if "secretRef" in login:
        document["password"] = {"secretRef": login["secretRef"]}
    elif engine == "MYSQL" and login and not by_url and "password" not in login:
        place = ("spec", "credentials", "secretRef")
        linter.add(place, _TYPE_RULE, "A mysql source needs a secretRef.", "Add it.")
    return OwnConnection(
        linter, document, lambda path: ("spec", *_JDBC_PLACES.get(path[0], path[:1]), *path[1:])
    )


def _engine_of(linter: Linter, name: str, url: object) -> str | None:
    with linter.checking(_in_spec):
        engine: str = url_as_keys({"configName": name, "url": url})["type"]
        if engine in ENGINES.values():
            return engine
        fix = "Use PostgreSQL or MySQL. Sync any other with `type: connection`."
        linter.add(("spec", "url"), _TYPE_RULE, "A jdbc source cannot use this URL.", fix)
    return None


def _other(linter: Linter, name: str, kind: str, keys: dict[str, Any]) -> OwnConnection:
    if "configName" in keys:
        detail = "A source's connection goes by metadata.name."
        linter.add(("spec", "configName"), "unknown-key", detail, "Remove it.")
    document = keys | {"configName": name, "type": CONNECTION_TYPES[kind]}
    return OwnConnection(linter, beside(linter.document.file, document), _in_spec)


def beside(file: Path, connection: dict[str, Any]) -> dict[str, Any]:
    """With a relative `path` taken to start at the file that gives it."""
    path = connection.get("path")
    if isinstance(path, str) and path and not path.startswith("~"):
        return connection | {"path": str(file.absolute().parent / path)}
    return connection


def _check_no_secrets(linter: Linter, own: OwnConnection, written: Any) -> None:
    for path in own.inline():
        value = written
        for key in path:
            value = value[key]
        # A variable elsewhere in a URL must not excuse a password that is written out.
        parts = _URL_SECRET.findall(str(value)) if path[-1] == "url" else []
        if not all(_VARIABLE.search(part) for part in [*map("".join, parts)] or [str(value)]):
            _refuse_secret(linter, path)


def _refuse_secret(linter: Linter, path: KeyPath) -> None:
    is_login = path[-1] == "password" and path[-2] != "auth"
    if path[-1] == "url":
        fix = "Take it out of the URL, and name it with a secretRef."
        linter.add(path, "inline-secret", "A source holds no secret.", fix)
        return
    form = "credentials.secretRef" if is_login else "{secretRef: NAME}"
    linter.add(path, "inline-secret", "A source holds no secret.", f"Name it, with {form}.")


def _check_mode_and_schedule(linter: Linter, spec: dict[str, Any]) -> None:
    if spec.get("mode", "batch") != "batch":
        fix = "Write `mode: batch`, with `incremental` to land only what changed."
        linter.add(("spec", "mode"), "source-mode", "batch is the only mode.", fix)
    schedule = _part(spec, "schedule")
    for key, wrong, detail in (
        ("overlap", schedule.get("overlap", "skip") != "skip", "The only overlap is skip."),
        (
            "maxConcurrentRuns",
            schedule.get("maxConcurrentRuns", 1) != 1,
            "A source runs one sync at a time.",
        ),
        ("maxQueuedRuns", "maxQueuedRuns" in schedule, "A tick during a sync is never queued."),
    ):
        if wrong:
            linter.add(("spec", "schedule", key), "schedule-overlap", detail, "Remove this key.")


def _check_incremental(linter: Linter, kind: str, spec: dict[str, Any]) -> Lookback:
    at: KeyPath = ("spec", "incremental")
    if "incremental" not in linter.document.data["spec"]:
        return None
    if kind not in ("jdbc", "connection"):
        other = "updatedAtPath" if kind == "rest" else "each file's key and ETag"
        fix = f"Remove it. A {kind} source finds what changed by {other}."
        linter.add(at, _TYPE_RULE, "Only jdbc and connection sources take incremental.", fix)
        spec.pop("incremental", None)
        return None
    keys = _part(spec, "incremental")
    entries = _part(spec, "read").get("tables")
    own = isinstance(entries, list) and any(
        isinstance(e, dict) and e.get("cursor") for e in entries
    )
    if keys.get("method") == "cdc":
        if keys.get("cursor"):
            fix = "Remove it. A table that is not to be captured can have a `cursor` of its own."
            linter.add((*at, "cursor"), "incremental-cursor", "cdc needs no cursor.", fix)
    elif not (keys.get("cursor") or own):
        fix = "Name the field that grows whenever a row changes, such as `cursor: updated_at`."
        linter.add((*at, "cursor"), "incremental-cursor", "incremental needs a cursor.", fix)
    if "deletes" in keys and _part(spec, "land").get("format") != "iceberg":
        fix = "Remove it, or set `land.format: iceberg`."
        linter.add((*at, "deletes"), "incremental-cursor", "Only a mirror takes `deletes`.", fix)
    if keys.get("lookback") is None:
        return None
    seconds = seconds_in(str(keys["lookback"]))
    if seconds is None:
        detail = "This cannot be read as a length of time, so each sync reads every row."
        fix = "Write a number and a unit from seconds to weeks, such as 90s, 1h30m or 2 days."
        linter.add((*at, "lookback"), "incremental-lookback", detail, fix, "warning")
        return "all"
    return seconds


def _check_tables(linter: Linter, kind: str, spec: dict[str, Any]) -> None:
    at: KeyPath = ("spec", "read", "tables")
    read, of_database = _part(spec, "read"), kind in ("jdbc", "connection")
    tables = read.get("tables")
    # Any other key is misspelt, and is reported as that.
    if (of_database or "read" in spec) and read.keys() <= {"exclude"}:
        fix = "List them, as in `read: {tables: [public.orders]}` or `read: {schemas: [public]}`."
        linter.add(at, "source-tables", f"A {kind} source needs its tables.", fix)
    if read.get("exclude") and "schemas" not in read:
        detail, fix = "exclude narrows read.schemas.", 'Add `schemas: ["*"]`, or remove it.'
        linter.add(("spec", "read", "exclude"), "source-tables", detail, fix)
    if not isinstance(tables, list):
        return
    if len(tables) > MAX_TABLES:
        detail = f"{len(tables):,} tables; the limit is {MAX_TABLES:,}."
        linter.add(at, "source-tables", detail, "Split them among several sources.")
        return
    landed: dict[str, str] = {}
    seen: set[str] = set()
    for position, written in enumerate(tables):
        entry = written if isinstance(written, dict) else {"name": written}
        table, alias = entry.get("name"), entry.get("as")
        if not isinstance(spelling := table or alias, str) or not spelling:
            continue
        parts, here = split_name(spelling) if table else (), (*at, position)
        name = landing_name(str(alias or table), qualified=of_database and not alias)
        if read.get("schemas") and not alias:
            name = spelling  # only the server can say which schemas' names go into a folder's
        if any(re.search(r"[*?%\[]", part.text) for part in parts if not part.quoted):
            fix = (
                f'Type out each table, or use read.schemas, where "{EVERY}" is all of them.'
                " If this is a table's name, put it in double quotes."
            )
            linter.add(here, "table-pattern", "Patterns are refused.", fix)
        elif kind == "jdbc" and table and len(parts) != 2:
            holder = "database" if spec.get("engine") == "mysql" else "schema"
            fix = f"Write {holder}.table, with double quotes round a part that holds a dot."
            linter.add(here, "table-name", f"A table is named with its {holder}.", fix)
        elif spelling in seen:
            fix = "List it once. To land a table twice, make the second a query."
            linter.add(here, "table-collision", f"{spelling!r} is listed twice.", fix)
        elif name in landed:
            detail = f"This and {landed[name]!r} would both land as {name!r}."
            linter.add(here, "table-collision", detail, "Give one another name, with `as`.")
        landed.setdefault(name, spelling)
        seen.add(spelling)


def _check_entries(linter: Linter, kind: str, entries: Sequence[TableEntry]) -> None:
    for position, entry in enumerate(entries):
        at = ("spec", "read", "tables", position)
        for key in ("query", "cursor") if kind not in ("jdbc", "connection") else ():
            if getattr(entry, key):
                detail = f"Only the tables of jdbc and connection sources take a {key}."
                linter.add((*at, key), _TYPE_RULE, detail, "Remove it.")
        for field, operators in entry.filters.items():
            for operator, values in operators.items():
                try:
                    check_shape(Condition(field=field, operator=operator, values=values))
                except InvalidFilter as error:
                    place = (*at, "filters", field, operator)
                    linter.add(place, "invalid-value", error.message, "Correct the filter.")
