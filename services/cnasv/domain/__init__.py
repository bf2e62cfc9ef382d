"""The service's business logic, as functions of a database session."""
