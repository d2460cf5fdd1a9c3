"""Callbacks, requests kept for retries, each table's last sync, and sessions that were ended."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("calls_back", sa.Boolean))
    op.create_table(
        "requests",
        sa.Column("job_id", sa.Text, primary_key=True),
        sa.Column("key_version", sa.Integer, nullable=False),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "callbacks",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("job_id", sa.Text, nullable=False),
        sa.Column("key_version", sa.Integer, nullable=False),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
        sa.Column("receiver", sa.Text, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("event", sa.LargeBinary),
        sa.Column("due_at", sa.Double),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("first_failed_at", sa.Double),
        sa.Column("error", sa.Text),
        sa.Column("ended_at", sa.Double),
    )
    op.create_index("callbacks_by_job", "callbacks", ["job_id"])
    op.create_index("callbacks_by_due", "callbacks", ["due_at"])
    op.create_index("callbacks_by_end", "callbacks", ["ended_at"])
    op.create_table(
        "callback_secret",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("key_version", sa.Integer, nullable=False),
        sa.Column("sealed", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "freshness",
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("table_name", sa.Text, primary_key=True),
        sa.Column("at", sa.Double, nullable=False),
        sa.Column("row_count", sa.BigInteger, nullable=False),
        sa.Column("log_bytes", sa.BigInteger),
    )
    op.create_table(
        "sign_outs",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("keep_until", sa.Double, nullable=False),
    )
