"""Ranges and small files that are fetched before a parser asks for them."""

import anyio
import pytest

from offtake.connectors.files.ahead import LARGEST_RANGE, reading_ahead
from offtake.connectors.files.place import FileObject, changed
from offtake.model.errors import ReadInterrupted
from tests.files.reading import TENANT, engine_with, folder, job, rows

FILE = FileObject("a.csv", "etag", 5 * LARGEST_RANGE + 7)


class Recording:
    """Each range is its own number. `broken` ones fail, and `stuck` ones never come."""

    def __init__(self, broken=(), stuck=()):
        self.asked, self.broken, self.stuck = [], broken, stuck

    async def fetch(self, file, start, length):
        self.asked.append(number := start // LARGEST_RANGE)
        if number in self.broken:
            raise changed(file)
        if number in self.stuck:
            await anyio.sleep_forever()
        return b"%d:%d" % (number, length)


async def take(place, *numbers):
    starts = [number * LARGEST_RANGE for number in numbers]
    found = [await place.fetch(FILE, at, min(LARGEST_RANGE, FILE.size - at)) for at in starts]
    await anyio.wait_all_tasks_blocked()
    return found


async def test_each_range_is_fetched_once_and_two_are_early():
    async with reading_ahead(source := Recording()) as place:
        await take(place, 0, 1)
        assert sorted(source.asked) == [0, 1, 2, 3]
        rest = await take(place, 2, 3, 4, 5)
    assert rest == [*(b"%d:%d" % (n, LARGEST_RANGE) for n in (2, 3, 4)), b"5:7"]
    assert sorted(source.asked) == [0, 1, 2, 3, 4, 5]


async def test_a_reader_that_jumps_about_gets_only_what_it_asks_for():
    async with reading_ahead(source := Recording()) as place:
        await take(place, 3, 0, 2)
    assert source.asked == [3, 0, 2]


async def test_an_early_fetch_fails_only_the_reader_that_gets_there():
    async with reading_ahead(Recording(broken=[2], stuck=[3])) as place:
        await take(place, 0, 1)
        with pytest.raises(ReadInterrupted, match="was changed"):
            await take(place, 2)


async def test_a_long_file_comes_whole_and_in_order(tmp_path):
    lines = "".join(f'{{"n":{n},"pad":"{"x" * 4000}"}}\n' for n in range(6000))
    engine = await engine_with(folder(tmp_path, {"a.ndjson": lines}))
    batches = [batch async for batch in engine.arrow(TENANT, job(fields=["n"]))]
    assert [n for batch in batches for n in batch["n"].to_pylist()] == [*range(6000)]


async def test_small_files_are_fetched_once_while_there_is_room(monkeypatch):
    monkeypatch.setattr("offtake.connectors.files.ahead._KEPT_BYTES", len(b"0:3"))
    kept, other = FileObject("a.csv", "etag", 3), FileObject("b.csv", "etag", 3)
    async with reading_ahead(source := Recording()) as place:
        found = [await place.fetch(file, 0, 3) for file in (kept, other, kept, other)]
    assert (found, len(source.asked)) == ([b"0:3"] * 4, 3)


@pytest.mark.parametrize("ending", ["csv", "ndjson"])
async def test_many_small_files_come_in_order_among_large_ones(tmp_path, ending):
    line = "{0},{1}\n" if ending == "csv" else '{{"n":"{0}","pad":"{1}"}}\n'
    files = {
        f"{n:03}.{ending}": "n,pad\n" * (ending == "csv")
        + line.format(n, "x" * (n % 40 or 300_000))
        for n in range(100)
    }
    found = await rows(folder(tmp_path, files), fields=["n"])
    assert found == [{"n": str(n)} for n in range(100)]
