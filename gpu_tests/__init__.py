"""Tests that need a GPU, real or simulated. ``python -m gpu_tests`` runs them on a real one."""
