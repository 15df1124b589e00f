"""Principal component regression: every k from one decomposition, and the choice among them."""
