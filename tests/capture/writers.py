"""An application that writes while syncs run, and knows what any snapshot of its tables may hold.

Each writer has keys of its own in `t`, and each of its transactions also sets its row in `u` to a
new version. So a copy of `u` says which of its states a copy of `t` from the same moment must be.
"""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from offtake.documents import json

WRITERS = 4
_KEYS = 40


class Application:
    def __init__(self, subject, seed):
        self._subject = subject
        self._seed = seed
        self._stop = threading.Event()
        # For each writer, its rows' `n` by key, at each version that it set out to commit.
        self._states = [{0: {}} for _ in range(WRITERS)]
        self.committed = [0] * WRITERS
        subject.create("t")
        subject.create("u")
        subject.insert("u", *((writer, 0, "") for writer in range(WRITERS)))

    @contextmanager
    def running(self):
        with ThreadPoolExecutor(WRITERS) as pool:
            writing = [pool.submit(self._write, writer) for writer in range(WRITERS)]
            try:
                yield
            finally:
                self._stop.set()
            for each in writing:
                each.result()

    def check(self, t, u, at_least=(0,) * WRITERS):
        """Of the two tables' lines. `at_least` was `committed` before their sync began."""
        key = self._subject.key
        versions = {row[key]: row["n"] for row in map(json.loads, u)}
        assert all(versions[writer] >= at_least[writer] for writer in range(WRITERS))
        wanted = {}
        for writer, states in enumerate(self._states):
            wanted |= states[versions[writer]]
        assert sorted((row[key], row["n"]) for row in map(json.loads, t)) == sorted(wanted.items())

    def _write(self, writer):
        chance, rows, version = random.Random(f"{self._seed} {writer}"), {}, 0
        keys = range(writer * _KEYS, (writer + 1) * _KEYS)
        with self._subject.writer() as session:
            while not self._stop.wait(chance.uniform(0, 0.02)):
                version, draft = version + 1, dict(rows)
                session.begin()
                session.update("u", writer, version)
                for _ in range(chance.randint(1, 5)):
                    _change(session, draft, chance, keys, version)
                if chance.random() < 0.03:  # it stays open across a sync
                    self._stop.wait(chance.uniform(0.2, 1))
                    _change(session, draft, chance, keys, version)
                if chance.random() < 0.15:
                    session.rollback()
                    continue
                rows = self._states[writer][version] = draft
                session.commit()
                self.committed[writer] = version


def _change(session, rows, chance, keys, n):
    key, other = chance.sample(keys, 2)
    if key not in rows:
        session.insert("t", (key, n, "x"))
        rows[key] = n
    elif (pick := chance.random()) < 0.3:
        session.delete("t", key)
        del rows[key]
    elif pick < 0.6 and other not in rows:
        session.rekey("t", key, other)
        rows[other] = rows.pop(key)
    else:
        session.update("t", key, n)
        rows[key] = n
