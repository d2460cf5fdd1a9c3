"""What the arguments of `run` and `preview` stand for."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from offtake.local.inputs import connection_of, with_options
from offtake.local.job import JobChoice, LocalJob, job_of_file, job_of_source
from offtake.model.errors import InvalidInput
from offtake.model.limits import Limits
from offtake.model.names import EVERY, schema_asked


@dataclass(frozen=True)
class Arguments:
    file: str | None
    source: str | None  # --from
    tables: Sequence[str] | None
    all: bool
    schemas: Sequence[str] | None
    exclude: Sequence[str] | None
    query: str | None
    fields: Sequence[str] | None
    types: Sequence[str] | None
    masks: Sequence[str] | None
    options: Sequence[str] | None

    @property
    def chooses(self) -> bool:
        """Whether a flag says what to read, which is only for --from."""
        return bool(self.options) or self._selection() != JobChoice()

    async def job(self, limits: Limits) -> LocalJob:
        if self.source is not None and self.file is None:
            wanted = self._selection()
            connection = with_options(connection_of(self.source, wanted.tables), self.options or ())
            return await job_of_source(connection, wanted, limits)
        if self.file is None or self.source is not None:
            raise InvalidInput(
                "Give a job file or --from, and only one of them.",
                fix="For example: --from postgresql://reader@localhost/shop --table orders",
            )
        if self.chooses:
            raise InvalidInput(
                "--table, --all, --query, --fields, --mask and the like go with --from.",
                fix="A job file has them in dataRequest and in its connections.",
            )
        return await job_of_file(self.file, limits)

    def _selection(self) -> JobChoice:
        tables, schemas, exclude = (
            tuple(each or ()) for each in (self.tables, self.schemas, self.exclude)
        )
        # A comma between double quotes is part of a name.
        parts = (re.findall(r'(?:"[^"]*"|[^,])+', each) for each in self.fields or ())
        fields = tuple(name.strip() for part in parts for name in part if name.strip())
        if not all(tables) or (self.fields and not fields):
            raise _empty("--table and --fields")
        if not all(schemas + exclude) or (self.query is not None and not self.query.strip()):
            raise _empty("--schema, --exclude and --query")
        schemas += (EVERY,) * self.all
        if exclude and not (schemas or any(map(schema_asked, tables))):
            raise InvalidInput("--exclude goes with --all or --schema.", fix="Add one of them.")
        types, masks = _types(self.types), _masks(self.masks)
        return JobChoice(tables, schemas, exclude, self.query, fields, types=types, masks=masks)


def _empty(flags: str) -> InvalidInput:
    return InvalidInput(f"{flags} cannot be empty.", fix="Is a shell variable unset?")


def _masks(flags: Sequence[str] | None) -> dict[str, str]:
    masks: dict[str, str] = {}
    for flag in flags or ():
        field, _, rule = flag.replace("=keepLast=", "=keepLast:").rpartition("=")
        if not field or masks.setdefault(field, rule) != rule:
            raise InvalidInput(
                "--mask takes FIELD=RULE, once for each field.",
                fix="For example: --mask email=hash --mask card=keepLast:4",
            )
    return masks


def _types(flags: Sequence[str] | None) -> dict[str, str]:
    parts = [flag.rpartition("=") for flag in flags or ()]
    if not all(field for field, _, _ in parts):
        raise InvalidInput("--type takes FIELD=TYPE.", fix="For example: --type valid_until=TEXT")
    return {field: word for field, _, word in parts}
