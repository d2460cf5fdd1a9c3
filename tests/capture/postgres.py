import asyncio
from contextlib import contextmanager

import asyncpg

from offtake.documents import json
from tests.capture.subject import Subject, Writer
from tests.cli.commandline import offtake


class PostgresWriter(Writer):
    def __init__(self, run, connection):
        self.execute = lambda sql: run(connection.execute(sql))


class PostgresSubject(Subject):
    writers = 0

    @contextmanager
    def writer(self):
        with asyncio.Runner() as runner:
            connection = runner.run(asyncpg.connect(self.database.url))
            writer = PostgresWriter(runner.run, connection)
            self.writers += 1
            if self.writers % 2:  # so that a snapshot sees commits that are not yet flushed
                writer.execute("SET synchronous_commit = off")
            try:
                yield writer
            finally:
                runner.run(connection.close())

    def prerequisites(self):
        printed = offtake("source", "prereqs", self.project.folder, "--json").stdout
        steps = json.loads(printed)["sources"][0]["steps"]
        return {step["step"]: "\n".join(step.get("sql", ())) for step in steps}

    def prepare(self):
        self.execute(self.prerequisites()["publication"])

    def lose_log(self):
        (slot,) = self.slots()
        self.execute(f"""
            SELECT pg_drop_replication_slot('{slot}');
            SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')""")

    def slots(self):
        own = "SELECT slot_name FROM pg_replication_slots WHERE database = current_database()"
        return self.execute(own).split()

    def confirmed_since(self, lsn):
        return self.execute(f"""
            SELECT confirmed_flush_lsn >= '{lsn}' FROM pg_replication_slots
            WHERE database = current_database()""").split() == ["t"]
