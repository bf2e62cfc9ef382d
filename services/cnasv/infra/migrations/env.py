"""Alembic's entry point. It runs on the connection that `database.migrate` provides."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], render_as_batch=True)
context.run_migrations()
