"""Lost runs apart from failures, the keys' fingerprints, and the times that pruning needs."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"


def upgrade() -> None:
    # With a default, as a process of the version before may still be adding rows.
    for table in ("jobs", "tasks"):
        op.add_column(table, sa.Column("losses", sa.Integer, nullable=False, server_default="0"))
    op.create_index("jobs_by_finish", "jobs", ["finished_at"])
    op.add_column("inbox", sa.Column("at", sa.Double))
    op.create_index("inbox_by_time", "inbox", ["at"])
    op.create_table(
        "key_checks",
        sa.Column("version", sa.Integer, primary_key=True, autoincrement=False),
        sa.Column("fingerprint", sa.Text, nullable=False),
        sa.Column("needed", sa.Boolean, nullable=False),
    )
