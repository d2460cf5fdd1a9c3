"""The client's calls on declared sources."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any

from offtake.client.wire import ApiWire, segment
from offtake.model.status import JobView
from offtake.web.source_documents import (
    Application,
    Applied,
    SourceDetail,
    SourcePage,
    SourceState,
    SourceView,
)


class RemoteSources:
    def __init__(self, wire: ApiWire) -> None:
        self._wire = wire

    async def apply(self, application: Application) -> Applied:
        return await self._wire.fetch(Applied, "POST", "/v1/sources", application.model_dump())

    async def list(self) -> AsyncIterator[SourceView]:
        """All of them, by name."""
        async for page in self._wire.pages(SourcePage, "/v1/sources"):
            for source in page.sources:
                yield source

    async def get(self, name: str) -> SourceDetail:
        return await self._wire.fetch(SourceDetail, "GET", _path(name))

    async def retire(self, name: str) -> None:
        async with self._wire.open("DELETE", _path(name)):
            pass

    async def sync(
        self,
        name: str,
        *,
        full: bool = False,
        accept_drift: bool = False,
        compare: bool = False,
        tables: Sequence[str] = (),
        request_id: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        callback_url: str | None = None,
    ) -> JobView:
        """Start a sync, or find the one with this `request_id`. Raises Conflict during another."""
        options = {
            "full": full,
            "acceptDrift": accept_drift,
            "compare": compare,
            "tables": tables,
            "metadata": metadata,
        }
        body = {key: value for key, value in options.items() if value}
        body |= {"requestId": request_id, "callbackUrl": callback_url}
        return await self._wire.fetch(JobView, "POST", f"{_path(name)}/sync", body)

    async def state(self, name: str) -> SourceState:
        return await self._wire.fetch(SourceState, "GET", f"{_path(name)}/state")

    async def set_cursor(self, name: str, cursor: str, tables: Sequence[str] = ()) -> SourceState:
        body = {"cursor": cursor, "tables": tables}
        return await self._wire.fetch(SourceState, "PUT", f"{_path(name)}/state", body)

    async def reset(self, name: str, tables: Sequence[str] = ()) -> SourceState:
        path = f"{_path(name)}/state"
        return await self._wire.fetch(SourceState, "DELETE", path, table=tuple(tables))


def _path(name: str) -> str:
    return f"/v1/sources/{segment(name, 'source')}"
