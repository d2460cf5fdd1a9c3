"""What the catalog says of captured tables: their keys' columns, and what cascades to them."""

import re
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from offtake.connectors.mysql.binlog.images import Action
from offtake.connectors.mysql.binlog.keys import KeyColumn, Listed, key_column
from offtake.connectors.mysql.catalog import Name
from offtake.connectors.mysql.errors import DENIED, NO_SUCH_TABLE, StatementFailed
from offtake.connectors.mysql.session import MysqlSession
from offtake.connectors.mysql.types import quote, text

_TABLES = """
    SELECT table_schema, table_name, engine, table_rows, create_time FROM information_schema.tables
"""
_INDEXES = """
    SELECT table_schema, table_name, index_name, column_name FROM information_schema.statistics
"""
_COLUMNS = """
    SELECT table_schema, table_name, column_name, ordinal_position, data_type, column_type,
        character_set_name, collation_name, extra, privileges
    FROM information_schema.columns
"""
# From SHOW CREATE TABLE, since MariaDB's information_schema hides the rules from a mere reader.
_NAME = r"`(?:[^`]|``)*`"
_NAMES = rf"\(((?:{_NAME}(?:, ?)?)+)\)"
_FOREIGN_KEY = re.compile(
    rf"FOREIGN KEY {_NAMES} REFERENCES ((?:{_NAME}\.)?{_NAME}) {_NAMES}([A-Z ]*)"
)
_COUNTER = re.compile(r"^(\).*?) AUTO_INCREMENT=\d+", re.MULTILINE)


class Unfit(Exception):
    """The log cannot serve a table. The message completes "It is copied whole, as"."""


class Cascade(NamedTuple):
    """A change to a table that may reach another's rows."""

    table: Name
    action: Action
    columns: tuple[str, ...] = ()  # of an update


class _TableFacts(NamedTuple):
    engine: str | None
    rows: str | None
    # A script from mysqldump makes a table again with the log switched off, and only this shows it.
    created: str | None


@dataclass(frozen=True)
class BinlogTable:
    name: Name
    key: list[KeyColumn]
    fingerprint: str
    rows: int | None
    cascades: dict[Cascade, list[int]]  # each with its columns' places


class BinlogTables:
    """As they are now. The log has no definitions, so a change to one means a new read."""

    def __init__(self, session: MysqlSession) -> None:
        self._session = session
        self._facts: dict[Name, _TableFacts] = {}
        # The columns of each unique index.
        self._unique: dict[Name, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
        self._columns: dict[Name, dict[str, Listed]] = defaultdict(dict)
        self._definitions: dict[Name, str] = {}

    async def load(self, names: Collection[Name]) -> None:
        databases, tables = (", ".join(map(text, set(each))) for each in zip(*names, strict=True))
        where = f" WHERE table_schema IN ({databases}) AND table_name IN ({tables})"
        for database, table, *rest in await self._session.fetch(_TABLES + where):
            self._facts[database, table] = _TableFacts(*rest)
        unique = f"{_INDEXES}{where} AND non_unique = 0"
        for database, table, index, column in await self._session.fetch(unique):
            self._unique[database, table][index].add((column or "").lower())  # or an expression
        for database, table, name, place, *rest in await self._session.fetch(_COLUMNS + where):
            self._columns[database, table][name.lower()] = Listed(name, int(place) - 1, *rest)

    def has_snapshots(self, name: Name) -> bool:
        return name in self._facts and self._facts[name].engine == "InnoDB"

    async def find(self, name: Name, key: tuple[str, ...]) -> BinlogTable:
        """One that was loaded. Raises Unfit."""
        if not self.has_snapshots(name):
            raise Unfit("it is not stored by InnoDB, and so has no snapshots")
        # Or each batch of keys could scan the table, and find rows that only collate as they do.
        if not any(index <= {*map(str.lower, key)} for index in self._unique[name].values()):
            raise Unfit("no unique index lies within its key")
        listed, columns = self._columns[name], []
        for field in key:
            column = key_column(listed[field.lower()]) if field.lower() in listed else None
            if column is None:
                raise Unfit(f"the binary log does not give its key's field {field!r} exactly")
            columns.append(column)
        cascades = {each: await self._places(each) for each in await self._cascades(name)}
        readable = sorted(each.name for each in listed.values() if "select" in each.privileges)
        definition, (_, rows, created) = await self._definition(name), self._facts[name]
        fingerprint = repr((definition, created, readable, sorted(cascades.items())))
        return BinlogTable(name, columns, fingerprint, int(rows or 0) or None, cascades)

    async def _cascades(self, name: Name) -> set[Cascade]:
        """Every change from which a chain of foreign keys leads to it."""
        own = {Cascade(name, "delete"), Cascade(name, "update", tuple(self._columns[name]))}
        found, waiting = set[Cascade](), list(own)
        while waiting:
            causes = set(await self._causes(waiting.pop())) - found
            found |= causes
            waiting += causes
        return found

    async def _causes(self, effect: Cascade) -> list[Cascade]:
        causes = []
        for match in _FOREIGN_KEY.finditer(await self._definition(effect.table)):
            referring, table, referred = map(_unquoted, match.groups()[:3])
            parent, rules = (table[0] if table[1:] else effect.table[0], table[-1]), match[4]
            if effect.action == "delete":
                if "ON DELETE CASCADE" in rules:
                    causes.append(Cascade(parent, "delete"))
            elif {each.lower() for each in referring} & set(effect.columns):
                if "ON DELETE SET" in rules:
                    causes.append(Cascade(parent, "delete"))
                if "ON UPDATE SET" in rules or "ON UPDATE CASCADE" in rules:
                    causes.append(Cascade(parent, "update", tuple(map(str.lower, referred))))
        return [cause for cause in causes if await self._definition(cause.table)]

    async def _places(self, cascade: Cascade) -> list[int]:
        if cascade.columns and cascade.table not in self._columns:
            await self.load([cascade.table])
        try:
            return [self._columns[cascade.table][name].place for name in cascade.columns]
        except KeyError:
            raise Unfit("a foreign key names a column that its parent lacks") from None

    async def _definition(self, name: Name) -> str:
        """Empty for a parent that was dropped with `foreign_key_checks` off."""
        if name not in self._definitions:
            table = ".".join(map(quote, name))
            try:
                found = await self._session.attempt(f"SHOW CREATE TABLE {table}", NO_SUCH_TABLE)
            except StatementFailed as error:
                if error.number not in DENIED:
                    raise
                raise Unfit(
                    f"this login cannot see which changes cascade through {table}, for which it"
                    f" needs GRANT REFERENCES ON {table}"
                ) from None
            self._definitions[name] = _COUNTER.sub(r"\1", found[0][1]) if found else ""
        return self._definitions[name]


def _unquoted(names: str) -> list[str]:
    return [name[1:-1].replace("``", "`") for name in re.findall(_NAME, names)]
