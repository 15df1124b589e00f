"""Tests that need a CUDA GPU. ``python -m gpu_tests`` runs them, and then the benchmark."""
