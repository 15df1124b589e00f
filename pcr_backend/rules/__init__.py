"""Retention rules, and the one registry of their names."""

from typing import Any

from .base import NotApplicableError, Retention, Rule, Verdict
from .scree import Acceleration, Elbow, Scree
from .thresholds import BrokenStick, Jolliffe, Kaiser, Variance

__all__ = [
    "DEFAULT",
    "RULES",
    "Acceleration",
    "BrokenStick",
    "Elbow",
    "Jolliffe",
    "Kaiser",
    "NotApplicableError",
    "Retention",
    "Rule",
    "Scree",
    "Variance",
    "Verdict",
    "resolve",
]

#: The rule behind `PCA`'s default and a report's recommendation.
DEFAULT = "variance"
RULES: dict[str, Rule] = {
    rule.name: rule
    for rule in (Variance(), Kaiser(), Jolliffe(), BrokenStick(), Elbow(), Acceleration(), Scree())
}


def resolve(rule: Any) -> Rule:
    """Return the rule that a name or a rule object stands for."""
    if isinstance(rule, Rule):
        return rule
    if isinstance(rule, str) and rule in RULES:
        return RULES[rule]
    raise ValueError(f"{rule!r} is not a retention rule. The rules are {', '.join(RULES)}.")
