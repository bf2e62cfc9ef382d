"""Imports datasets and runs jobs, each in a supervised subprocess."""
