"""Retention rules, and the one registry of their names."""

from collections.abc import Callable
from typing import Any, SupportsFloat, TypeAlias

from .._noise.counting import leading_run
from .._noise.verdict import NotApplicableError, Verdict
from .._solvers.decomposition import Decomposition
from .._spectrum import Spectrum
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
    "GOALS",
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
    "NComponents",
    "Neighbors",
    "NotApplicableError",
    "Onatski",
    "OptimalCoordinates",
    "Parallel",
    "ProfileLikelihood",
    "Retention",
    "Rule",
    "RuleLike",
    "Scree",
    "ScreeNot",
    "TracyWidom",
    "Variance",
    "Verdict",
    "leading_run",
    "resolve",
]

# Pickles and `help` then name this package, and not the file that a class happens to be in.
for _public in map(globals().get, __all__):
    if isinstance(_public, type):
        _public.__module__ = __name__

#: A rule, its name, or a function of a `Spectrum` that returns a count.
RuleLike: TypeAlias = Rule | str | Callable[[Spectrum], Any]
#: A count, a share of the variance, a rule, or None for all components.
NComponents: TypeAlias = SupportsFloat | RuleLike | None

#: The rule behind `PCA`'s default and a report's recommendation.
DEFAULT = "auto"
_BY_GOAL: dict[str, tuple[Rule, ...]] = {
    "To detect what stands above the noise": (
        *(Auto(), Parallel(), DeterministicParallel(), TracyWidom(), MarchenkoPastur()),
        *(EmpiricalKaiser(), Minka(), Bartlett(), Map(), BaiNg(), EigenvalueRatio(), Onatski()),
    ),
    "To summarise, by a rule of thumb": (
        *(Kaiser(), Jolliffe(), BrokenStick()),
        *(Elbow(), Acceleration(), Scree(), OptimalCoordinates(), ProfileLikelihood()),
    ),
    "To denoise": (GavishDonoho(), ScreeNot(), Gcv()),
    "To compress, or to search": (Variance(), Neighbors()),
}
#: Each rule with its default options, in the order of a report.
RULES: dict[str, Rule] = {rule.name: rule for rules in _BY_GOAL.values() for rule in rules}
#: The names of the rules that serve each goal.
GOALS = {goal: tuple(rule.name for rule in rules) for goal, rules in _BY_GOAL.items()}
_ALIASES = {"mle": "minka"}


def resolve(rule: RuleLike) -> Rule:
    """Return the rule that a name, a rule object or a function stands for.

    Parameters
    ----------
    rule : str, Rule or function of a `Spectrum`

    Returns
    -------
    Rule

    Examples
    --------
    >>> pcr.rules.resolve("jolliffe")
    Jolliffe(factor=0.7)
    """
    if isinstance(rule, Rule):
        return rule
    if isinstance(rule, str) and _ALIASES.get(rule, rule) in RULES:
        return RULES[_ALIASES.get(rule, rule)]
    if isinstance(rule, type) and issubclass(rule, Rule):
        raise ValueError(f"{rule.__name__} is a class. Call it to make a rule: {rule.__name__}().")
    if callable(rule):
        return Custom(rule)
    raise ValueError(f"{rule!r} is not a retention rule. The rules are {', '.join(RULES)}.")
