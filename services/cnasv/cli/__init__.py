"""The `cnasv` command. Commands import their dependencies lazily, so that it starts quickly."""
