"""Reading files of columns: one thread cuts them into work, and others parse it, in order.

A fault keeps its place among the rows, so the first in the files is the one that is reported.
"""

from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from functools import partial
from typing import NamedTuple, NoReturn

from anyio import CapacityLimiter, to_thread

from offtake.connectors.files.columns import ColumnChoice, Work, merged, with_constants
from offtake.connectors.files.partitions import Partitions
from offtake.connectors.files.place import FileObject
from offtake.connectors.files.stream import FileStream
from offtake.engine.batch import Batch
from offtake.engine.ports import Outlet
from offtake.engine.workers import in_order, on_loop
from offtake.model.errors import OfftakeError

# Small files go together, as each hand-over to a thread costs more than they do.
_BUNDLED_FILES = 32

# What one thread does at a time: each piece of work, with the key of its file.
Bundle = list[tuple[str, Work]]


class _Parsed(NamedTuple):
    batches: list[Batch]
    rows: Counter[str]
    error: OfftakeError | None = None  # which follows those rows


async def write_columns(
    files: Iterable[tuple[FileObject, FileStream]],
    works_of: Callable[[FileStream], Iterator[Work]],
    partitions: Partitions,
    choice: ColumnChoice,
    out: Outlet,
) -> Counter[str]:
    """Returns how many rows were written, by each file's key."""
    rows = Counter[str]()

    async def write(parsed: _Parsed) -> None:
        rows.update(parsed.rows)
        for batch in parsed.batches:
            await out.write(batch)
        if parsed.error:
            raise parsed.error

    def put_all() -> None:
        """In one thread from start to end, since each that reads keeps a heap of that size."""
        with closing(_bundles(files, works_of, partitions)) as waiting:
            for bundle in filter(None, waiting):
                on_loop(partial(put, bundle))

    async with in_order(partial(_parse, choice), write) as put:
        # It waits on the consumer, so it must not use up a thread that the consumer needs.
        await to_thread.run_sync(put_all, limiter=CapacityLimiter(1))
    return rows


def _bundles(
    files: Iterable[tuple[FileObject, FileStream]],
    works_of: Callable[[FileStream], Iterator[Work]],
    partitions: Partitions,
) -> Generator[Bundle]:
    bundle: Bundle = []
    try:
        for file, source in files:
            values = partitions.values(file)
            is_small = source.format in ("csv", "tsv") and source.is_small()
            for work in works_of(source):
                bundle.append((file.key, partial(with_constants, values, work)))
                if not is_small or len(bundle) == _BUNDLED_FILES:
                    yield bundle
                    bundle = []
    except OfftakeError as error:
        bundle.append(("", partial(_fail, error)))
    yield bundle


def _parse(choice: ColumnChoice, bundle: Bundle) -> _Parsed:
    batches, rows = [], Counter[str]()
    try:
        for key, work in bundle:
            batches.append(choice.apply(work()))
            rows[key] += batches[-1].rows
    except OfftakeError as error:
        return _Parsed(batches, rows, error)
    return _Parsed(merged(batches), rows)


def _fail(error: OfftakeError) -> NoReturn:
    raise error
