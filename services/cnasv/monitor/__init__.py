"""Assigns work to workers, expires the leases of dead ones, and stores the log queue's events."""
