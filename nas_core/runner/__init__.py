"""Runs a job: set-up, phases, previews and finalization."""
