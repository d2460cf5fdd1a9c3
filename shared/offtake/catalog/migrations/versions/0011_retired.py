"""Where a source's own syncs begin, if a retired one had its name."""

import sqlalchemy as sa
from alembic import op

revision = "0011"
down_revision = "0010"


def upgrade() -> None:
    op.add_column("sources", sa.Column("retired_job_id", sa.Text))
