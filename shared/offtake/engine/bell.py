"""An event that can happen again."""

import anyio


class Bell:
    """It wakes whoever is waiting, and is not remembered. So look at the state before waiting."""

    def __init__(self) -> None:
        self._rung = anyio.Event()

    async def wait(self) -> None:
        await self._rung.wait()

    def ring(self) -> None:
        self._rung.set()
        self._rung = anyio.Event()
