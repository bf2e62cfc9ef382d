"""Torch modules built from blueprints, and their weights."""
