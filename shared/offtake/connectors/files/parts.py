"""A table's parts, as runs of its files in the order of their keys."""

import json
from collections import defaultdict
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple, Self

from offtake.connectors.files.place import FileObject
from offtake.model.parts import Parts, TablePart, part_count
from offtake.model.schema import Field


class FileRun(NamedTuple):
    # As they were listed, so that one that has changed since is refused.
    files: tuple[FileObject, ...]
    # The columns of all the table's files, which every part has. None for JSON.
    fields: tuple[Field, ...] | None

    @classmethod
    def of(cls, bounds: str) -> Self:
        files, fields = json.loads(bounds)
        columns = None if fields is None else tuple(map(Field.model_validate, fields))
        return cls(tuple(FileObject(*file) for file in files), columns)

    @property
    def bounds(self) -> str:
        """By the standard library, whose JSON alone can carry a file name that is not UTF-8."""
        columns = None if self.fields is None else [field.document() for field in self.fields]
        return json.dumps([self.files, columns])


def runs(
    files: Sequence[FileObject],
    fields: tuple[Field, ...] | None,
    parts: Parts,
    warnings: tuple[str, ...],
) -> list[TablePart]:
    """Near equal in bytes: each file goes to the part in which its middle falls."""
    sizes = [file.size or 1 for file in files]
    total = sum(sizes)
    count = part_count(parts, size_bytes=total)
    by_part = defaultdict(list)
    for file, size, end in zip(files, sizes, accumulate(sizes), strict=True):
        by_part[(2 * end - size) * count // (2 * total)].append(file)
    found = (FileRun(tuple(run), fields) for run in by_part.values())
    return [TablePart(bounds=run.bounds, warnings=warnings) for run in found]
