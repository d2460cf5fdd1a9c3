"""Which part of its table a task is, and whose snapshot it shares."""

import sqlalchemy as sa
from alembic import op

revision = "0010"
down_revision = "0009"


def upgrade() -> None:
    op.add_column("tasks", sa.Column("part", sa.Integer))
    op.add_column("tasks", sa.Column("cohort", sa.Text))
