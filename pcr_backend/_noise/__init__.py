"""What noise looks like in a spectrum, and how to count what stands above it."""
