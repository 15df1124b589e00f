"""The simulated tables that the scorer is fitted to. No real table is among them."""

from collections.abc import Callable

from benchmarks import known_rank, published_designs

from . import declines, measurements
from .draws import Case, Rng, pick
from .flaws import flawed
from .large import Eigenvalues, graded, large
from .markers import markers
from .questionnaires import battery, faceted, inventory, questionnaire

#: The published designs with the most to learn, which are drawn three times as often.
_HARD = (
    *("auerswald_correlated", "auerswald_minor", "golino_binary", "garrido_ordinal"),
    *("peres_neto", "bai_ng", "poisson_rows"),
)


def _published(rng: Rng) -> Case:
    families = published_designs.FAMILIES
    x, k = families[pick(rng, *families, *2 * _HARD)](rng)
    return Case(x, k, len(x))


def _known_rank(rng: Rng) -> Case:
    k, x = pick(rng, *known_rank.FAMILIES.values())(rng)
    return Case(x, k, len(x))


#: Each family, and its tables for each one that is asked for. These shares are the scorer's prior.
FAMILIES: dict[str, tuple[Callable[[Rng], Case | Eigenvalues], float]] = {
    "questionnaire": (questionnaire, 0.13),
    "inventory": (inventory, 0.09),
    "factors": (measurements.factors, 0.15),
    "many_factors": (measurements.many_factors, 0.025),
    "repeated_rows": (measurements.repeated_rows, 0.05),
    "very_many_rows": (measurements.very_many_rows, 0.015),
    "clusters": (measurements.clusters, 0.035),
    "mixtures": (measurements.mixtures, 0.05),
    "linked": (measurements.linked, 0.02),
    "only_noise": (measurements.only_noise, 0.05),
    "small_noise": (measurements.small_noise, 0.25),
    "noiseless": (measurements.noiseless, 0.04),
    "embeddings": (declines.embeddings, 0.035),
    "activations": (declines.activations, 0.025),
    "fields": (declines.fields, 0.015),
    "published": (_published, 0.22),
    "known_rank": (_known_rank, 0.04),
    "markers": (markers, 0.03),
    "faceted": (faceted, 0.035),
    "battery": (battery, 0.03),
    "tokens": (declines.tokens, 0.015),
    "large": (large, 0.04),
    "graded": (graded, 0.01),
}
#: The families that the benchmarks also draw from, and that keep their own designs unflawed.
BENCHMARKED = ("published", "known_rank")


def draw(rng: Rng, family: str) -> Case | Eigenvalues:
    case = FAMILIES[family][0](rng)
    if isinstance(case, Eigenvalues) or family in (*BENCHMARKED, "noiseless", "repeated_rows"):
        return case
    return flawed(rng, case)
