"""From a location, as a user writes it, to a store."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from offtake.extras import needs_extra
from offtake.model.errors import InvalidInput
from offtake.store.disk import local_path
from offtake.store.local import LocalStore
from offtake.store.port import Store

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)", re.DOTALL)


def is_url(location: str) -> bool:
    return bool(_URL.fullmatch(location))


@asynccontextmanager
async def open_store(location: str) -> AsyncIterator[Store]:
    """Open a folder, or `s3://bucket/prefix` with the usual AWS_* variables."""
    url = _URL.fullmatch(location)
    if url is None:
        yield LocalStore(local_path(location))
    elif url[1].lower() == "s3":
        with needs_extra("s3"):
            from offtake.store.s3 import open_s3_store

        bucket, _, prefix = url[2].partition("/")
        async with open_s3_store(bucket, prefix) as store:
            yield store
    else:
        raise InvalidInput(
            f"Offtake cannot store objects at {url[1]}:// locations.",
            fix="Give a folder, or s3://bucket/prefix.",
        )
