"""Fit the default rule's scorer to simulated tables: ``python -m training``."""
