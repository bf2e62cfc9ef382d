"""Add the `sessions` table, `datasets.waiting` and `jobs.priority_by_admin`."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    """Add browser sessions and the state of queued imports."""
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text(), nullable=False),
        sa.Column("token_id", sa.Text(), nullable=False),
        sa.Column("expires_at", sa.Double(), nullable=False),
        sa.ForeignKeyConstraint(["token_id"], ["tokens.id"], name=op.f("fk_sessions_token_id")),
        sa.PrimaryKeyConstraint("digest", name=op.f("pk_sessions")),
    )
    op.create_index(op.f("ix_sessions_expires_at"), "sessions", ["expires_at"], unique=False)
    op.add_column("datasets", sa.Column("waiting", sa.Text(), nullable=True))
    op.add_column(
        "jobs",
        sa.Column("priority_by_admin", sa.Boolean(), nullable=False, server_default=sa.false()),
    )
    op.execute(
        "UPDATE jobs SET priority_by_admin = TRUE "
        "WHERE owner_id IN (SELECT user_id FROM tokens WHERE admin AND NOT revoked)"
    )
