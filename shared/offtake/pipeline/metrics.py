"""What the services count. No label holds a tenant's or a user's text."""

from prometheus_client import Counter, Gauge, Histogram

from offtake.bus.port import Topic
from offtake.bus.topics import topics
from offtake.model.event import JobFailed, SyncSkipped, TaskRetried

EVENTS = Counter("offtake_events", "Events recorded, by type.", ["type"])
DEAD_LETTERS = Counter("offtake_dead_letters", "Messages that could not be read.", ["topic"])
CALLBACKS = Counter("offtake_callbacks", "Attempts to send a callback, by outcome.", ["outcome"])
ROWS_READ = Counter("offtake_rows_read", "Rows read from sources.")
BYTES_READ = Counter("offtake_bytes_read", "Bytes read from sources, in the output's format.")
BYTES_WRITTEN = Counter("offtake_bytes_written", "Bytes written to the store.")
TASKS_READING = Gauge("offtake_tasks_reading", "Tasks that this extractor is reading.")
OBJECTS_OPEN = Gauge("offtake_objects_open", "Objects that this sink is writing.")
JOB_SECONDS = Histogram(
    "offtake_job_seconds",
    "Time from a job's admission to its end.",
    ["status"],
    buckets=(0.1, 0.5, 1, 5, 15, 60, 300, 900, 3600),
)

# Alerts watch these. Prometheus sees no rise in a series that first appears as 1.
for _type in (JobFailed.type, TaskRetried.type, SyncSkipped.type):
    EVENTS.labels(_type)
for _topic in (Topic.JOBS, Topic.TASKS, Topic.CHUNKS):
    DEAD_LETTERS.labels(topics()[_topic].name)
CALLBACKS.labels("failed")
