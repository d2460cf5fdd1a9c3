"""The catalog's tables as they are today. Each change needs a migration.

Times are seconds since 1970. A `due_at` is when the sweeper next looks at the row.
"""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

from offtake.documents import json


class Json(TypeDecorator[Any]):
    """As text, because the databases' own JSON types round numbers or refuse NUL."""

    impl = Text
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: Dialect) -> str | None:
        return None if value is None else json.dumps(value).decode()

    def process_result_value(self, value: str | None, dialect: Dialect) -> Any:
        return None if value is None else json.loads(value)


def required(name: str, kind: Any) -> Column[Any]:
    return Column(name, kind, nullable=False)


metadata = MetaData()

# One row, so that two tenants can never be given the same database.
owner = Table("owner", metadata, Column("id", Integer, primary_key=True), required("tenant", Text))

connections = Table(
    "connections",
    metadata,
    Column("name", Text, primary_key=True),
    required("revision", Text),
    required("key_version", Integer),
    required("sealed", LargeBinary),
)

schemas = Table(
    "schemas",
    metadata,
    Column("name", Text, primary_key=True),
    required("revision", Text),
    required("snapshot", Text),
)

sources = Table(
    "sources",
    metadata,
    Column("name", Text, primary_key=True),
    required("key_version", Integer),
    required("sealed", LargeBinary),
    required("type", Text),
    required("land", Json),
    Column("schedule", Json),
    Column("origin", Json),
    required("destinations", Json),
    required("applied_at", Double),
    Column("due_at", Double),
    Column("job_id", Text),
    Column("retired_job_id", Text),
    Index("sources_by_due", "due_at"),
)

# Secrets that a source replaces, such as refresh tokens.
vault = Table(
    "vault",
    metadata,
    Column("name", Text, primary_key=True),
    required("key_version", Integer),
    required("sealed", LargeBinary),
    required("held_until", Double),
)

# The hosts to which each secretRef may be sent.
bindings = Table(
    "bindings", metadata, Column("secret", Text, primary_key=True), required("hosts", Json)
)

jobs = Table(
    "jobs",
    metadata,
    Column("id", Text, primary_key=True),
    required("status", Text),
    required("mode", Text),
    required("request_hash", Text),
    Column("request_id", Text),
    required("metadata", Json),
    required("key_version", Integer),
    required("encrypted", Boolean),
    required("seq", Integer),
    required("failures", Integer),
    Column("losses", Integer, nullable=False, server_default="0"),
    required("created_at", Double),
    required("spent_seconds", Double),
    required("clock_at", Double),
    Column("progress_at", Double),
    Column("due_at", Double),
    Column("finalising_at", Double),
    Column("finished_at", Double),
    Column("kept_since", Double),
    Column("outcome", Json),
    Column("source", Text),
    Column("drift", Json),
    Column("revisions", Json),
    Column("calls_back", Boolean),
    Index("jobs_by_source", "source", "id"),
    Index("jobs_by_hash", "request_hash", "created_at"),
    Index("jobs_by_request_id", "request_id"),
    Index("jobs_by_status", "status", "id"),
    Index("jobs_by_progress", "progress_at"),
    Index("jobs_by_due", "due_at"),
    Index("jobs_by_kept", "kept_since"),
    Index("jobs_by_finish", "finished_at"),
)

# A job's request and its tasks' steps. They hold filter values, so they are sealed, and they go
# when the job ends.
instructions = Table(
    "instructions",
    metadata,
    Column("id", Text, primary_key=True),
    required("job_id", Text),
    required("key_version", Integer),
    required("sealed", LargeBinary),
    Index("instructions_by_job", "job_id"),
)

# The connections that unfinished jobs use, which may not change meanwhile.
pins = Table(
    "pins",
    metadata,
    Column("job_id", Text, primary_key=True),
    Column("config_name", Text, primary_key=True),
    Index("pins_by_connection", "config_name"),
)

tasks = Table(
    "tasks",
    metadata,
    Column("id", Text, primary_key=True),
    required("job_id", Text),
    required("config_name", Text),
    required("table_name", Text),
    required("state", Text),
    required("attempt", Integer),
    required("failures", Integer),
    Column("losses", Integer, nullable=False, server_default="0"),
    required("offers", Integer),
    required("slots", Integer),
    Column("stream", Text),
    Column("due_at", Double),
    Column("estimated_rows", BigInteger),
    required("row_count", BigInteger),
    required("size_bytes", BigInteger),
    required("chunks_sent", BigInteger),
    required("chunks_received", BigInteger),
    Column("reading", Json),
    Column("stored", Json),
    Column("role", Text),
    Column("snapshot", Text),
    Column("part", Integer),
    Column("cohort", Text),
    Index("tasks_by_job", "job_id"),
    Index("tasks_by_state", "state", "config_name", "id"),
    Index("tasks_by_due", "due_at"),
)

# Every key that a sink may have written and that no completed result names yet.
uploads = Table(
    "uploads",
    metadata,
    Column("key", Text, primary_key=True),
    required("job_id", Text),
    Column("due_at", Double),
    required("swept", Boolean),
    Index("uploads_by_job", "job_id"),
    Index("uploads_by_due", "due_at"),
)

events = Table(
    "events",
    metadata,
    Column("job_id", Text, primary_key=True),
    Column("seq", Integer, primary_key=True),
    required("type", Text),
    required("at", Double),
    required("data", Json),
)

requests = Table(
    "requests",
    metadata,
    Column("job_id", Text, primary_key=True),
    required("key_version", Integer),
    required("sealed", LargeBinary),
)

callbacks = Table(
    "callbacks",
    metadata,
    Column("id", Text, primary_key=True),
    required("job_id", Text),
    required("key_version", Integer),
    required("sealed", LargeBinary),
    required("receiver", Text),
    required("state", Text),
    Column("event", LargeBinary),
    Column("due_at", Double),
    required("attempts", Integer),
    Column("first_failed_at", Double),
    Column("error", Text),
    Column("ended_at", Double),
    Index("callbacks_by_job", "job_id"),
    Index("callbacks_by_due", "due_at"),
    Index("callbacks_by_end", "ended_at"),
)

# One row, made when it is first needed.
callback_secret = Table(
    "callback_secret",
    metadata,
    Column("name", Text, primary_key=True),
    required("key_version", Integer),
    required("sealed", LargeBinary),
)

freshness = Table(
    "freshness",
    metadata,
    Column("source", Text, primary_key=True),
    Column("table_name", Text, primary_key=True),
    required("at", Double),
    required("row_count", BigInteger),
    Column("log_bytes", BigInteger),
)

sign_outs = Table(
    "sign_outs", metadata, Column("id", Text, primary_key=True), required("keep_until", Double)
)

# One row. `head` has the keys that the next link of the chain of events gets.
chain = Table(
    "chain",
    metadata,
    Column("id", Integer, primary_key=True),
    required("head", Json),
    Column("before", Json),
)

key_checks = Table(
    "key_checks",
    metadata,
    Column("version", Integer, primary_key=True, autoincrement=False),
    required("fingerprint", Text),
    required("needed", Boolean),  # something may be sealed under it
)

# The requests that were answered, and the requestIds of jobs that were pruned.
inbox = Table(
    "inbox",
    metadata,
    Column("delivery", Text, primary_key=True),
    Column("at", Double),
    Index("inbox_by_time", "at"),
)

outbox = Table(
    "outbox",
    metadata,
    Column("id", Text, primary_key=True),
    required("topic", Text),
    Column("key", LargeBinary),
    required("value", LargeBinary),
    required("headers", Json),
    required("due_at", Double),
)
