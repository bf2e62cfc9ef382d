"""The REST API. It is stateless, and never loads torch."""
