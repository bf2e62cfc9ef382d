"""Blueprints, which describe networks without torch, and the functions that build them."""
