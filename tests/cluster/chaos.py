"""Seeded faults for a running cluster. Each one undoes itself, and they overlap."""

import asyncio
from collections import Counter, defaultdict
from datetime import UTC, datetime
from functools import partial

from tests.cluster.harness import WORKERS
from tests.cluster.process import PATIENCE
from tests.waiting import eventually

PROCESSES = {"intake": 1, **dict.fromkeys(WORKERS, 2)}


class Chaos:
    def __init__(self, cluster, rng, *, catalog, proxies):
        self.done = Counter()
        self._cluster = cluster
        self._rng = rng
        self._killed = set()
        self._frozen = set()
        self._busy = defaultdict(asyncio.Lock)
        self._once_a_round = {
            "kill broker": partial(self._on_broker, self._crash),
            "freeze broker": partial(self._on_broker, self._freeze_broker),
            "restart catalog": partial(self._restart, catalog),
            "kill intake": partial(self._kill, "intake"),
        }
        self._twice_a_round = {
            **{f"kill {role}": partial(self._kill, role) for role in WORKERS},
            **{f"freeze {role}": partial(self._freeze, role) for role in WORKERS},
            **{f"cut {name}": partial(self._cut, it) for name, it in proxies.items()},
        }

    def plan(self, count):
        """It opens with one fault of each kind. Those that are slow to undo then come less."""
        names = [*self._once_a_round, *self._twice_a_round]
        planned = []
        while len(planned) < count:
            planned += self._rng.sample(names, len(names))
            names = [*self._once_a_round, *self._twice_a_round, *self._twice_a_round]
        return [(name, self._rng.random()) for name in planned[:count]]

    async def turn_of(self, name):
        """Wait until `inflict` can begin at once. Only one broker is ever down."""
        await self._lock(name).acquire()

    async def inflict(self, name, severity):
        self._note(f"{name} ({severity:.2f})")
        await (self._once_a_round | self._twice_a_round)[name](severity)
        self._note(f"{name} is over")
        self._lock(name).release()
        self.done[name] += 1

    async def supervise(self):
        """Replace dead processes, as an orchestrator would."""
        while True:
            for role, count in PROCESSES.items():
                for _ in range(count - len(self._cluster.running(role))):
                    self._cluster.spawn(role)
            await asyncio.sleep(0.25)

    def crashes(self):
        """Logs of the processes that died unasked. One may refuse to start during an outage."""
        return [
            process.log.read_text()[-2000:]
            for _, process in self._cluster.processes
            if not process.alive and process not in self._killed
            if process.logged("started") or "Traceback" in process.log.read_text()
        ]

    def _lock(self, name):
        return self._busy["broker" if name.endswith("broker") else name]

    def _note(self, text):
        with (self._cluster.folder / "faults.log").open("a") as log:
            print(datetime.now(UTC).isoformat(), text, file=log)

    async def _victim(self, role, severity):
        """A process that is at work, since one that is still starting has nothing to lose."""

        def at_work():
            running = self._cluster.running(role)
            return [it for it in running if it not in self._frozen and it.logged("started")]

        process = _one_of(await eventually(at_work, PATIENCE, pause=0.2), severity)
        self._note(f"it falls on {process.log.stem}")
        return process

    async def _kill(self, role, severity):
        process = await self._victim(role, severity)
        self._killed.add(process)
        process.kill()

    async def _freeze(self, role, severity):
        process = await self._victim(role, severity)
        self._frozen.add(process)
        process.freeze()
        await asyncio.sleep(2 * severity * self._cluster.settings["OFFTAKE_LEASE_SECONDS"])
        process.thaw()
        self._frozen.remove(process)

    async def _on_broker(self, fault, severity):
        brokers = self._cluster.kafka

        async def is_whole():
            return await asyncio.to_thread(brokers.replicas_in_sync) == len(brokers.nodes)

        await fault(_one_of(brokers.nodes, severity), severity)
        await eventually(is_whole, PATIENCE, pause=0.5)

    async def _freeze_broker(self, broker, severity):
        """Mostly for long enough that its partitions go to the others."""
        with broker.frozen():
            await asyncio.sleep(2 + 6 * severity)

    async def _crash(self, server, severity):
        server.kill()
        await asyncio.to_thread(server.start)

    async def _restart(self, server, severity):
        await asyncio.to_thread(server.kill if severity > 0.3 else server.stop)
        await asyncio.sleep(severity)
        await asyncio.to_thread(server.start)

    async def _cut(self, proxy, severity):
        proxy.refuse()
        proxy.cut()
        await asyncio.sleep(2 * severity)
        proxy.restore()


def _one_of(items, severity):
    return items[int(severity * 1000) % len(items)]
