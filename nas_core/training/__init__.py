"""The one training loop and its components."""
