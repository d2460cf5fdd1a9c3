"""Parents and their children, and a writer that adds both in one transaction."""

import asyncio
import json
from contextlib import asynccontextmanager

import asyncpg

FAMILY = """
CREATE TABLE parent (id int PRIMARY KEY);
CREATE TABLE sprog (id int PRIMARY KEY);
INSERT INTO parent VALUES (0); INSERT INTO sprog VALUES (0);
"""


def ids(data):
    return sorted(json.loads(line)["id"] for line in data.splitlines())


def births(number):
    return f"INSERT INTO parent VALUES ({number}); INSERT INTO sprog VALUES ({number});"


def growing(database):
    """A child has its parent's id, so the two tables are equal at every moment."""
    return repeating(database, births("(SELECT max(id) + 1 FROM sprog)"), pause=0.001)


@asynccontextmanager
async def repeating(database, statement, pause):
    writer = await asyncpg.connect(database.url)
    await writer.execute("SET synchronous_commit = off")
    stop = False

    async def write():
        while not stop:
            await writer.execute(statement)
            await asyncio.sleep(pause)

    task = asyncio.create_task(write())
    try:
        yield
    finally:
        stop = True
        await task
        await writer.close()
