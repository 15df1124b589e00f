"""Counts and lists as they stand in a sentence."""

from collections.abc import Sequence


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def listing(items: Sequence[object], limit: int = 8) -> str:
    """Join items, the first few only when there are many."""
    more = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(map(str, items[:limit])) + more


def rows_named(rows: Sequence[object]) -> str:
    return f"row{'s' * (len(rows) > 1)} {listing(rows)}"


def figure(value: float) -> str:
    """Give four digits, or nothing for NaN."""
    return f"{value:.4g}" if value == value else ""
