"""Writes a trained network as a bundle, loads it as a torch module, and profiles its latency."""
