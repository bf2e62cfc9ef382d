"""Metrics, confidence intervals and model comparison. It imports no torch."""
