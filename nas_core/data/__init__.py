"""Datasets, from files on disk to shuffled batches. Nothing here imports torch."""
