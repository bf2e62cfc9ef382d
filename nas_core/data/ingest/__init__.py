"""Imports a directory or an archive into a packed dataset."""
