"""Chooses the network, the recipe and the schedule. It imports no torch."""
