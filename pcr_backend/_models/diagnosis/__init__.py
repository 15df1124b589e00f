"""Whether a row is inside a model: its distances from it, and their limits."""
