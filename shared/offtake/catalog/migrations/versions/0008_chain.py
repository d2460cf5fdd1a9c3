"""The head of the chain of events."""

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    chain = op.create_table(
        "chain",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("head", sa.Text, nullable=False),
        sa.Column("before", sa.Text),
    )
    # A catalog gets its owner once it is migrated, so one that has none is new.
    is_new = op.get_bind().scalar(sa.text("SELECT count(*) FROM owner")) == 0
    op.bulk_insert(chain, [{"id": 1, "head": '{"first":true}' if is_new else "{}"}])
