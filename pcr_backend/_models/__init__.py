"""Fitted projections and regressions, free of any framework."""
