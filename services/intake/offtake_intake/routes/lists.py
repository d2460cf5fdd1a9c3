"""The parameters of every list."""

from typing import Annotated

from fastapi import Query

DEFAULT_LIMIT = 100

Limit = Annotated[int, Query(ge=1, le=500, description="The most items in this page.")]
Cursor = Annotated[str | None, Query(max_length=100, description="The last page's `nextCursor`.")]
