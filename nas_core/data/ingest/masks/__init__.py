"""Interprets, aligns and tiles segmentation masks."""
