"""The search strategies, which decide what to train next."""
