"""Retention rules, and the one registry of their names."""

from typing import Any

from .._noise.counting import leading_run
from .._noise.verdict import NotApplicableError, Verdict
from .._solvers.decomposition import Decomposition
from .auto import Auto
from .base import Retention, Rule
from .custom import Custom
from .factor_models import BaiNg, EigenvalueRatio, Onatski
from .likelihood import Bartlett, Minka
from .neighbors import Neighbors
from .parallel import DeterministicParallel, Parallel
from .random_matrix import GavishDonoho, MarchenkoPastur, ScreeNot, TracyWidom
from .residuals import Gcv, Map
from .scree import Acceleration, Elbow, OptimalCoordinates, ProfileLikelihood, Scree
from .thresholds import BrokenStick, EmpiricalKaiser, Jolliffe, Kaiser, Variance

__all__ = [
    "DEFAULT",
    "RULES",
    "Acceleration",
    "Auto",
    "BaiNg",
    "Bartlett",
    "BrokenStick",
    "Custom",
    "Decomposition",
    "DeterministicParallel",
    "EigenvalueRatio",
    "Elbow",
    "EmpiricalKaiser",
    "GavishDonoho",
    "Gcv",
    "Jolliffe",
    "Kaiser",
    "Map",
    "MarchenkoPastur",
    "Minka",
    "Neighbors",
    "NotApplicableError",
    "Onatski",
    "OptimalCoordinates",
    "Parallel",
    "ProfileLikelihood",
    "Retention",
    "Rule",
    "Scree",
    "ScreeNot",
    "TracyWidom",
    "Variance",
    "Verdict",
    "leading_run",
    "resolve",
]

#: The rule behind `PCA`'s default and a report's recommendation.
DEFAULT = "auto"
#: Each rule with its default options, in the order of a report.
RULES: dict[str, Rule] = {
    rule.name: rule
    for rule in (
        *(Auto(), Parallel(), DeterministicParallel(), TracyWidom(), MarchenkoPastur()),
        *(Kaiser(), EmpiricalKaiser(), Jolliffe(), BrokenStick()),
        *(Elbow(), Acceleration(), Scree(), OptimalCoordinates(), ProfileLikelihood()),
        *(Minka(), Bartlett(), Map(), BaiNg(), EigenvalueRatio(), Onatski()),
        *(GavishDonoho(), ScreeNot(), Gcv(), Variance(), Neighbors()),
    )
}
_ALIASES = {"mle": "minka"}


def resolve(rule: Any) -> Rule:
    """Return the rule that a name, a rule object or a function of a `Spectrum` stands for."""
    if isinstance(rule, Rule):
        return rule
    if isinstance(rule, str) and _ALIASES.get(rule, rule) in RULES:
        return RULES[_ALIASES.get(rule, rule)]
    if isinstance(rule, type) and issubclass(rule, Rule):
        raise ValueError(f"{rule.__name__} is a class. Call it to make a rule: {rule.__name__}().")
    if callable(rule):
        return Custom(rule)
    raise ValueError(f"{rule!r} is not a retention rule. The rules are {', '.join(RULES)}.")
