"""Held-out tables with a known number of components, after designs from many fields.

    for family, k, x in cases(seed=0, per_family=100): ...

Each call draws one cell of a grid at random. The count is that of the centred table's shared
components. Most cells can be solved from the correlation matrix and n, and some cannot, so compare
rules with each other and not with 100%. Where the link is not linear (items, counts, dropouts) the
count is the latent dimension, and the link may add weak components that are not counted.

The models follow the papers from memory and were not checked against them. The grids are our own,
sized to draw quickly, so call them "after" a paper, not its replication. FAMILIES lists related
fields in pairs, so that its odd and its even entries each cover the range.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.signal import lfilter
from scipy.special import expit

from .published_designs import Case, Rng, Table, pick


def varying(x: NDArray[np.generic]) -> Table:
    """The columns that are not constant, as floats."""
    table = x.astype(np.float64)
    return table[:, np.ptp(table, axis=0) > 0]


def frame(rng: Rng, p: int, k: int) -> Table:
    """Random orthonormal columns."""
    return np.linalg.qr(rng.standard_normal((p, k)))[0]


def traits(rng: Rng, n: int, k: int, between: float) -> Table:
    """Unit-variance normal scores with one correlation between all of them."""
    shared = np.sqrt(between) * rng.standard_normal((n, 1))
    return shared + np.sqrt(1 - between) * rng.standard_normal((n, k))


def autoregress(rng: Rng, n: int, k: int, rho: float) -> Table:
    """Unit-variance AR(1) columns."""
    shocks = rng.standard_normal((n + 100, k)) * np.sqrt(1 - rho**2)
    return lfilter([1.0], [1.0, -rho], shocks, axis=0)[100:]


def bumps(p: int, centres: Table, widths: Table | float) -> Table:
    """One Gaussian peak to a row, on p points from 0 to 1."""
    return np.exp(-0.5 * ((np.linspace(0, 1, p)[:, None] - centres) / widths) ** 2).T


def tucker_koopman_linn(rng: Rng) -> Case:
    """After Tucker, Koopman & Linn (1969), Psychometrika 34, and MacCallum et al. (1999).

    Complex loadings, with low, wide or high communalities. Fifty minor factors of falling size
    hold a little of the variance and are not counted.
    """
    k = pick(rng, (2, 3, 5, 7))
    p, n = k * pick(rng, (4, 7, 10)), pick(rng, (100, 200, 400, 800))
    low, high = pick(rng, ((0.2, 0.4), (0.2, 0.8), (0.6, 0.8)))
    communality, misfit = rng.uniform(low, high, (p, 1)), pick(rng, (0.0, 0.04, 0.08))
    major = np.eye(k)[np.arange(p) % k] + rng.normal(0, 0.12, (p, k))
    major[np.arange(p), rng.integers(k, size=p)] += 0.6 * (rng.uniform(size=p) < 0.3)
    minor = rng.standard_normal((p, 50)) * 0.92 ** np.arange(50)
    major *= np.sqrt(communality) / np.linalg.norm(major, axis=1, keepdims=True)
    minor *= np.sqrt(misfit) / np.linalg.norm(minor, axis=1, keepdims=True)
    unique = rng.standard_normal((n, p)) * np.sqrt(1 - communality.T - misfit)
    return rng.standard_normal((n, k + 50)) @ np.c_[major, minor].T + unique, k


def bifactor_battery(rng: Rng) -> Case:
    """After Reise, Scheines, Widaman & Haviland (2013), Educ. Psychol. Meas. 73: a bifactor model.

    Groups are of unequal size, and four to six tests measure only the general factor, which makes
    the rank the number of groups plus one. Specific parts are skewed in half the tables.
    """
    groups, n = pick(rng, (2, 3, 4, 6)), pick(rng, (300, 1000, 3000, 10000))
    sizes = np.r_[rng.integers(4, 10, groups), rng.integers(4, 7)]
    member = np.repeat(np.arange(groups + 1), sizes)
    p, pure = len(member), member == groups
    general = np.where(pure, 0.72, pick(rng, (0.35, 0.45, 0.55))) + rng.uniform(-0.08, 0.08, p)
    group = ~pure * (pick(rng, (0.45, 0.55, 0.6)) + rng.uniform(-0.08, 0.08, p))
    scores = rng.standard_normal((n, groups + 1))
    skewed = pick(rng, (False, True))
    unique = rng.exponential(size=(n, p)) if skewed else rng.standard_normal((n, p))
    x = scores[:, -1:] * general + scores[:, member] * group
    return x + unique * np.sqrt(1 - general**2 - group**2), groups + 1


def irt_guessing(rng: Rng) -> Case:
    """After Reckase (2009), Multidimensional Item Response Theory: compensatory 3PL items."""
    k, n = pick(rng, (1, 2, 3, 4)), pick(rng, (500, 1000, 2000, 8000))
    p = k * pick(rng, (10, 15, 20))
    slopes = np.eye(k)[np.arange(p) % k]
    slopes += rng.uniform(0, 0.5, (p, k)) * (rng.uniform(size=(p, 1)) < pick(rng, (0.0, 0.3)))
    slopes /= np.linalg.norm(slopes, axis=1, keepdims=True)
    ability = traits(rng, n, k, pick(rng, (0.0, 0.3, 0.6))) @ slopes.T
    known = expit(rng.lognormal(0.35, 0.25, p) * (ability - rng.normal(0, 0.8, p)))
    guess = pick(rng, (0.1, 0.2, 0.25))
    return varying(rng.uniform(size=(n, p)) < guess + (1 - guess) * known), k


def irt_response_styles(rng: Rng) -> Case:
    """After Wetzel & Carstensen (2017), Eur. J. Psychol. Assess. 33: partial credit with styles.

    Half the items are reversed. People differ in their taste for extreme answers, which changes
    their spread, and in half the tables also in acquiescence, which counts as a component.
    """
    k, n = pick(rng, (1, 2, 3, 5)), pick(rng, (200, 500, 1500))
    items, levels = pick(rng, (6, 8, 12)), pick(rng, (4, 5, 7))
    p, agree = k * items, pick(rng, (0.0, 0.5))
    keyed = rng.uniform(0.7, 1.4, p) * (-1.0) ** np.arange(p)
    pull = traits(rng, n, k, pick(rng, (0.0, 0.3)))[:, np.arange(p) // items] * keyed
    pull += rng.normal(0, 0.5, p) + agree * rng.standard_normal((n, 1))
    steps = np.linspace(-2, 2, levels)[:, None, None]
    extreme = rng.normal(-0.4, pick(rng, (0.1, 0.25)), (n, 1))
    weights = np.exp(steps * pull + steps**2 * extreme).cumsum(axis=0)
    return varying((weights < rng.uniform(size=(n, p)) * weights[-1]).sum(axis=0)), k + (agree > 0)


def dynamic_factors(rng: Rng) -> Case:
    """After Bai & Ng (2007), J. Bus. Econ. Stat. 25: series load on shocks and on their lags.

    The count is that of the static factors. Each series has its own noise level and MA(1) term.
    """
    shocks, lags = pick(rng, ((1, 1), (1, 2), (2, 1), (2, 2), (3, 1), (4, 1)))
    n, p = pick(rng, ((80, 50), (120, 100), (200, 30), (240, 130), (600, 130)))
    paths = autoregress(rng, n + lags, shocks, pick(rng, (0.0, 0.4, 0.7)))
    static = np.hstack([paths[lag : lag + n] * 0.8**lag for lag in range(lags + 1)])
    common = static @ rng.standard_normal((static.shape[1], p))
    white = rng.standard_normal((n + 1, p))
    noise = (white[1:] + rng.uniform(-0.3, 0.5, p) * white[:-1]) * rng.uniform(0.6, 1.4, p)
    return common + noise * common.std() * pick(rng, (0.5, 0.8, 1.1)), static.shape[1]


def local_factors(rng: Rng) -> Case:
    """After Freyaldenhoven (2022), J. Econometrics 229: factors that reach only p**a series.

    The noise is mildly autoregressive in time and along the series. No factor is left uncounted.
    """
    n, p = pick(rng, ((100, 100), (200, 100), (150, 300), (500, 300), (250, 600)))
    k = pick(rng, (2, 4, 6, 8))
    loadings = np.zeros((k, p))
    for row, power in zip(loadings, np.linspace(1, pick(rng, (0.55, 0.65, 0.8)), k), strict=True):
        reach = round(p**power)
        row[rng.permutation(p)[:reach]] = rng.normal(1, 1, reach)
    along = pick(rng, (0.0, 0.1, 0.2))
    noise = lfilter([1.0], [1.0, -along], autoregress(rng, n, p, pick(rng, (0.0, 0.3))), axis=1)
    return rng.standard_normal((n, k)) @ loadings + noise * pick(rng, (0.8, 1.2)), k


def elliptical_returns(rng: Rng) -> Case:
    """After Yu, He & Zhang (2019), J. Multivar. Anal. 174: factors and noise jointly Student t."""
    n, p = pick(rng, ((60, 50), (125, 125), (250, 25), (250, 400), (1250, 100), (2500, 30)))
    k, freedom = pick(rng, (1, 2, 3, 5)), pick(rng, (3, 4, 6, 10))
    x = rng.standard_normal((n, k)) @ rng.standard_normal((k, p))
    x += rng.standard_normal((n, p)) * np.sqrt(k * pick(rng, (0.5, 1, 2)))
    return x * np.sqrt(freedom / rng.chisquare(freedom, (n, 1))), k


def volatile_sectors(rng: Rng) -> Case:
    """After Chib, Nardari & Shephard (2006), J. Econometrics 134: factor stochastic volatility.

    Our loadings are a market and sectors, and some stocks have no sector. Stocks have fat-tailed
    noise of different sizes, with a volatility that they share.
    """
    n, p = pick(rng, ((250, 60), (500, 100), (500, 400), (1000, 200), (4000, 60)))
    k = 1 + pick(rng, (0, 2, 4, 6) if p < 100 else (2, 4, 7, 10))
    shares = rng.dirichlet(np.full(k, 4.0))
    sector = np.r_[np.repeat(np.arange(k), 5), rng.choice(k, p - 5 * k, p=shares)]
    loadings = np.eye(k)[:, sector] * rng.uniform(0.7, 1.3, p) * pick(rng, (0.7, 1.0))
    loadings[0] = rng.normal(1, 0.3, p)
    volatility = np.exp(pick(rng, (0.2, 0.4)) * autoregress(rng, n, k + 1, 0.97))
    noise = rng.standard_t(5, (n, p)) * rng.lognormal(0, 0.3, p) * volatility[:, -1:]
    return (rng.standard_normal((n, k)) * volatility[:, :k]) @ loadings + noise, k


def allele_frequencies(rng: Rng, populations: int, p: int, fst: float) -> Table:
    """Balding-Nichols frequencies, with a different drift in each population."""
    ancestral = rng.uniform(0.05, 0.95, p)
    size = 1 / (fst * rng.uniform(0.6, 1.4, (populations, 1))) - 1
    return rng.beta(ancestral * size, (1 - ancestral) * size)


def genotypes(rng: Rng, chance: Table) -> Table:
    return varying((rng.uniform(size=(2, *chance.shape)) < chance).sum(axis=0))


def island_genotypes(rng: Rng) -> Case:
    """After Patterson, Price & Reich (2006), PLoS Genetics 2: K populations give K - 1 axes."""
    populations = pick(rng, (2, 3, 4, 6, 9))
    n, p = pick(rng, ((60, 800), (150, 800), (300, 500), (600, 800), (1500, 150)))
    fst = populations / np.sqrt(n * p) * pick(rng, (1.5, 2.5, 5))
    shares = rng.dirichlet(np.full(populations, 6.0))
    home = np.r_[np.arange(4 * populations) // 4, rng.choice(populations, n, p=shares)][:n]
    return genotypes(rng, allele_frequencies(rng, populations, p, fst)[home]), populations - 1


def admixed_genotypes(rng: Rng) -> Case:
    """After Pritchard, Stephens & Donnelly (2000), Genetics 155: Dirichlet ancestry.

    Half the tables have the markers as rows, less their mean genotype, and people as columns.
    """
    populations, flip = pick(rng, (2, 3, 4, 6)), pick(rng, (False, True))
    n, p = pick(rng, ((50, 8000), (200, 2000)) if flip else ((200, 800), (500, 400), (1000, 500)))
    ancestry = rng.dirichlet(np.full(populations, pick(rng, (0.1, 0.3, 1.0))), n)
    frequencies = allele_frequencies(rng, populations, p, pick(rng, (0.05, 0.1, 0.15)))
    x = genotypes(rng, np.clip(ancestry @ frequencies, 0, 1))
    return ((x - x.mean(axis=0)).T if flip else x), populations - 1


def cell_types(rng: Rng) -> Case:
    """After Zappia, Phipson & Oshlack (2017), Genome Biology 18 (Splatter): gamma-Poisson types.

    Counts are scaled to one depth and logged. K types give K - 1 axes. Depths vary less than in
    real cells, so that the trace that the scaling leaves of them stays near or within the noise.
    """
    types = pick(rng, (2, 3, 5, 8, 12))
    n, p = pick(rng, ((200, 800), (400, 500), (700, 300), (1200, 200)))
    changed = rng.uniform(size=(types, p)) < pick(rng, (0.1, 0.2))
    folds = rng.normal(pick(rng, (0.6, 1.0)), 0.3, (types, p)) * rng.choice([-1, 1], (types, p))
    profiles = (0.1 + rng.gamma(0.8, pick(rng, (2.0, 6.0)), p)) * np.exp(changed * folds)
    shares = rng.dirichlet(np.full(types, 4.0))
    kind = np.r_[np.arange(8 * types) // 8, rng.choice(types, n, p=shares)][:n]
    shape = pick(rng, (3.0, 10.0))
    means = profiles[kind] * rng.lognormal(0, 0.15, (n, 1))
    counts = rng.poisson(means * rng.gamma(shape, 1 / shape, (n, p)))
    depth = counts.sum(axis=1, keepdims=True)
    return varying(np.log1p(counts / depth * np.median(depth))), types - 1


def dropout_expression(rng: Rng) -> Case:
    """After Pierson & Yau (2015), Genome Biology 16 (ZIFA): low log expression drops to zero."""
    n, p = pick(rng, ((150, 50), (150, 500), (400, 200), (1000, 96), (3000, 48)))
    k = pick(rng, (2, 3, 5, 10))
    x = rng.uniform(2.7, 3.3, p) + rng.standard_normal((n, k)) @ rng.uniform(-0.5, 0.5, (k, p))
    x += rng.standard_normal((n, p)) * rng.uniform(0.9, 1.1, p) * pick(rng, (0.3, 0.6))
    kept = rng.uniform(size=(n, p)) > np.exp(-pick(rng, (0.1, 0.2, 0.4)) * x**2)
    return varying(np.maximum(x, 0) * kept), k


def antenna_array(rng: Rng) -> Case:
    """After Wax & Kailath (1985), IEEE Trans. ASSP 33: plane waves on a uniform line of sensors.

    Real and imaginary parts are separate columns, so each source counts twice. In half the tables
    the sensors' noise powers differ, after Pesavento & Gershman (2001).
    """
    sensors, n = pick(rng, (7, 10, 16, 32)), pick(rng, (50, 100, 500, 2000, 10000))
    sources = pick(rng, (1, 2, 3) if sensors < 16 else (2, 3, 5))
    sines = rng.uniform(-0.8, 0) + np.arange(sources) * pick(rng, (1.0, 1.5, 2.5)) / sensors
    steering = np.exp(1j * np.pi * np.outer(sines, np.arange(sensors)))
    gains = 10 ** ((pick(rng, (-3, 0, 5, 10)) + rng.uniform(-2, 2, sources)) / 20)
    waves = (rng.standard_normal((n, 2 * sources)).view(np.complex128) * gains) @ steering
    levels = np.tile(10 ** rng.uniform(0, pick(rng, (0.0, 0.35)), sensors), 2)
    noise = rng.standard_normal((n, 2 * sensors)) * levels
    return np.c_[waves.real, waves.imag] + noise, 2 * sources


def embedded_sinusoids(rng: Rng) -> Case:
    """After Badeau, David & Richard (2006), IEEE Trans. Signal Process. 54: a Hankel table.

    Rows are overlapping windows of one noisy record. Each sinusoid counts twice.
    """
    tones, p = pick(rng, (1, 2, 3, 5)), pick(rng, (24, 40, 64, 128))
    n = p * pick(rng, (2, 5, 20))
    time = np.arange(n + p - 1)[:, None]
    pitch = 0.04 + 0.42 * (np.arange(tones) + rng.uniform(0.2, 0.8, tones)) / tones
    waves = np.cos(2 * np.pi * (time * pitch + rng.uniform(size=tones)))
    waves *= np.exp(-time / n * rng.uniform(0, pick(rng, (0.0, 1.0)), tones))
    record = waves @ rng.uniform(0.5, 1.5, tones)
    record += rng.standard_normal(len(time)) * pick(rng, (0.05, 0.3, 0.7))
    return record[np.arange(n)[:, None] + np.arange(p)], 2 * tones


def hyperspectral(rng: Rng) -> Case:
    """After Bioucas-Dias & Nascimento (2008), IEEE Trans. Geosci. Remote Sens. 46 (HySime).

    Abundances sum to one, so K endmembers give K - 1 axes. The spectra are made up. Noise is white
    or has a bell of variance across the bands, above a floor.
    """
    members = pick(rng, (3, 5, 10, 15))
    n, p = pick(rng, ((400, 224), (2500, 224), (5000, 100), (12000, 50)))
    shapes = bumps(p, np.linspace(0, 1, 40), 0.025)
    rough = rng.normal(0, 0.25, (members, 40)) + rng.normal(0, 0.12, (members, 40)).cumsum(axis=1)
    spectra = expit(rough @ shapes / 1.5 + rng.normal(0, 0.5, (members, 1)))
    clean = rng.dirichlet(np.full(members, pick(rng, (0.3, 1.0))), n) @ spectra
    power = 0.05 + bumps(p, np.array([0.5]), pick(rng, (0.1, 100.0)))[0]
    power *= np.mean(clean**2) / power.mean() / 10 ** (pick(rng, (25, 35, 50)) / 10)
    return clean + rng.standard_normal((n, p)) * np.sqrt(power), members - 1


def chromatogram(rng: Rng) -> Case:
    """After Keller & Massart (1991), Anal. Chim. Acta 246: overlapping peaks on a diode array.

    Rows are times. One compound is a minor impurity, noise grows with the absorbance, and in half
    the tables the baseline drifts, which counts as a component.
    """
    compounds, drift = pick(rng, (2, 3, 4, 6)), pick(rng, (0.0, 0.03))
    n, p = pick(rng, ((50, 30), (80, 100), (200, 60), (600, 200)))
    spacing = 0.6 / compounds
    times = 0.2 + spacing * (np.arange(compounds) + rng.uniform(0.35, 0.65, compounds))
    elution = bumps(n, times, spacing * pick(rng, (0.3, 0.45, 0.6))).T
    amounts = rng.uniform(0.4, 1, compounds)
    amounts[rng.integers(compounds)] = pick(rng, (0.02, 0.05, 0.2))
    maxima = rng.permutation(compounds) + rng.uniform(0.2, 0.8, compounds)
    spectra = bumps(p, maxima / compounds, rng.uniform(0.06, 0.14, compounds))
    spectra += bumps(p, np.zeros(compounds), rng.uniform(0.1, 0.3, compounds))
    clean = (elution * amounts) @ spectra
    clean += drift * np.outer(np.linspace(0, 1, n), np.linspace(1, 0.4, p))
    return clean + rng.standard_normal((n, p)) * pick(rng, (1e-4, 5e-4)) * (1 + clean), (
        compounds + (drift > 0)
    )


def species_occurrence(rng: Rng) -> Case:
    """After Hui et al. (2015), Methods Ecol. Evol. 6: a latent variable model of presences.

    A probit link, with many rare species. Those at fewer than three sites are dropped.
    """
    n, p = pick(rng, ((50, 40), (75, 120), (150, 30), (300, 80), (1000, 200)))
    k = pick(rng, (1, 2, 3) if n < 150 else (2, 3, 4, 5))
    loadings = rng.uniform(-1, 1, (k, p)) * pick(rng, (0.9, 1.3))
    suited = rng.standard_normal((n, k)) @ loadings + rng.normal(-0.7, 0.7, p)
    present = suited + rng.standard_normal((n, p)) > 0
    return varying(present[:, present.sum(axis=0) >= 3]), k


def spike_counts(rng: Rng) -> Case:
    """After Yu et al. (2009), J. Neurophysiol. 102: smooth latent paths drive Poisson neurons.

    Rates are a softplus of the paths. Half the tables hold square roots of the counts.
    """
    n, p = pick(rng, ((400, 60), (1000, 100), (1500, 200), (4000, 60), (10000, 30)))
    k = pick(rng, (2, 3, 5) if p < 60 else (3, 5, 8, 12))
    kernel = bumps(41, np.array([0.5]), pick(rng, (0.03, 0.1)))[0]
    paths = lfilter(kernel / np.linalg.norm(kernel), 1, rng.standard_normal((n + 41, k)), axis=0)
    tuning = rng.standard_normal((k, p)) * np.linspace(1, 0.6, k)[:, None] / np.sqrt(k)
    drive = paths[41:] @ tuning * pick(rng, (0.8, 1.2)) + rng.normal(0.8, 0.5, p)
    counts = rng.poisson(np.log1p(np.exp(drive)) * rng.lognormal(pick(rng, (-0.3, 0.7)), 0.6, p))
    return varying(counts ** pick(rng, (0.5, 1.0))), k


def spikes_near_edge(rng: Rng) -> Case:
    """After Passemier & Yao (2014), J. Multivar. Anal. 127: spikes, maybe equal, in white noise.

    The weakest is 1.5 to 4 times the size below which nothing can be seen.
    """
    n, p = pick(rng, ((30, 300), (100, 100), (80, 800), (400, 400), (1000, 100), (20000, 20)))
    k = pick(rng, (0, 1, 2, 3) if min(n, p) < 50 else (0, 1, 2, 4, 7, 10))
    weakest = max(np.sqrt(p / n) * pick(rng, (1.5, 2.5, 4.0)), 0.3)
    spikes = weakest * np.geomspace(1, pick(rng, (1, 2, 5)), k)
    signs = rng.choice([-1.0, 1.0], (p, k))
    signal = (rng.standard_normal((n, k)) * np.sqrt(spikes)) @ np.linalg.qr(signs)[0].T
    return signal + rng.standard_normal((n, p)), k


def shadowed_spikes(rng: Rng) -> Case:
    """After Dobriban & Owen (2019), J. R. Stat. Soc. B 81: one huge factor shadows weak ones.

    Noise variances are gamma, after Ke, Ma & Lin (2023), and the noise is normal, Laplace or
    uniform. Loadings are in units of each column's noise.
    """
    n, p = pick(rng, ((40, 200), (100, 500), (500, 300), (300, 60), (2000, 120)))
    k = pick(rng, (2, 3, 5, 8))
    spikes = np.sqrt(p / n) * pick(rng, (3.0, 5.0, 10.0)) * rng.uniform(1, 2, k)
    spikes[0] = p * pick(rng, (0.3, 1.0, 3.0))
    kinds: tuple[Callable[..., Table], ...] = (rng.standard_normal, rng.laplace, rng.uniform)
    noise = pick(rng, kinds)(size=(n, p))
    signal = (rng.standard_normal((n, k)) * np.sqrt(spikes)) @ frame(rng, p, k).T
    return (signal + noise / noise.std()) * np.sqrt(rng.gamma(3, 1 / 3, p)), k


def noisy_curves(rng: Rng) -> Case:
    """After Li, Wang & Carroll (2013), JASA 108: a few Fourier eigenfunctions, measured with error.

    All curves share one grid. Scores are normal or a skewed mixture of two normals.
    """
    n, p = pick(rng, ((30, 100), (50, 50), (200, 10), (200, 20), (200, 50), (1000, 365)))
    k = pick(rng, (2, 3) if p < 20 else (2, 3, 4, 6))
    grid, order = (np.arange(p) + 0.5) / p, np.arange(k)[:, None]
    basis = np.sqrt(2) * np.cos(2 * np.pi * ((order + 1) // 2) * grid - np.pi / 2 * (order % 2))
    basis[0] = 1
    scores = rng.standard_normal((n, k))
    if pick(rng, (False, True)):
        scores = (scores + 3 * (rng.uniform(size=(n, k)) < 1 / 3) - 1) / np.sqrt(3)
    curves = (scores * np.arange(1, k + 1) ** -pick(rng, (0.5, 1.0))) @ basis
    return 5 * (grid - 0.6) ** 2 + curves + rng.normal(0, pick(rng, (0.2, 0.45)), (n, p)), k


def sparse_ratings(rng: Rng) -> Case:
    """After Keshavan, Montanari & Oh (2010), JMLR 11: a noisy low-rank table, partly observed.

    Ours is rounded to five stars, items and users differ in how often they are seen, and gaps hold
    the item's mean. The users' generosity is one of the components.
    """
    n, p = pick(rng, ((300, 200), (600, 600), (1000, 100), (2000, 200), (6000, 50)))
    k = pick(rng, (2, 3, 5, 8))
    tastes = rng.standard_normal((k, p)) * 0.8 / np.sqrt(k)
    tastes[0] = 0.45
    liking = rng.normal(3.4, 0.4, p) + rng.standard_normal((n, k)) @ tastes
    stars = np.clip(np.rint(liking + rng.normal(0, pick(rng, (0.4, 0.7)), (n, p))), 1, 5)
    chance = pick(rng, (0.15, 0.3, 0.6)) * rng.lognormal(0, 0.3, (n, 1)) * rng.lognormal(0, 0.4, p)
    seen = rng.uniform(size=(n, p)) < chance
    means = (stars * seen).sum(axis=0) / np.maximum(seen.sum(axis=0), 1)
    return varying(np.where(seen, stars, means)), k


def fmri_sources(rng: Rng) -> Case:
    """After Beckmann & Smith (2004), IEEE Trans. Med. Imaging 23: voxels by time points.

    Sparse positive maps with slow time courses, in noise that is white or mildly AR(1) along the
    columns, as after imperfect whitening.
    """
    n, p = pick(rng, ((1000, 180), (2500, 180), (5000, 100), (10000, 60)))
    k = pick(rng, (3, 5, 10, 15) if p < 150 else (5, 10, 20, 30))
    active = rng.uniform(size=(n, k)) < rng.uniform(0.03, 0.1, k)
    maps = active * rng.gamma(4, 0.25, (n, k)) * rng.uniform(0.7, 1.4, k) * pick(rng, (0.7, 1.2, 2))
    rho = pick(rng, (0.0, 0.0, 0.1, 0.2))
    noise = lfilter([1.0], [1.0, -rho], rng.standard_normal((n, p)), axis=1)
    return maps @ autoregress(rng, p, k, 0.5).T + noise, k


def plant_flows(rng: Rng) -> Case:
    """After Valle, Li & Qin (1999), Ind. Eng. Chem. Res. 38, and Narasimhan & Shah (2008).

    A few meters on a flow network. Each free stream has two meters of its own and feeds at least
    one junction. Streams wander slowly, and meters differ in their errors and in their units.
    """
    k, n = pick(rng, (2, 3, 4, 6, 9)), pick(rng, (100, 500, 2000, 20000))
    n, junctions = (n if k < 6 else min(n, 10000)), k * pick(rng, (1, 2, 3))
    feeds = rng.uniform(size=(k, junctions)) < 1.5 / k
    feeds[np.arange(junctions) % k, np.arange(junctions)] = True
    routes = np.c_[np.eye(k), np.eye(k), feeds * rng.uniform(0.3, 1, (k, junctions))]
    flows = (autoregress(rng, n, k, pick(rng, (0.0, 0.8))) * rng.uniform(0.6, 1.6, k)) @ routes
    p = routes.shape[1]
    error = flows.std(axis=0) * pick(rng, (0.05, 0.2, 0.4)) * rng.lognormal(0, 0.35, p)
    return (10 + flows + rng.standard_normal((n, p)) * error) * 10 ** rng.uniform(-1, 3, p), k


FAMILIES: dict[str, Callable[[Rng], Case]] = {
    "tucker_koopman_linn": tucker_koopman_linn,
    "bifactor_battery": bifactor_battery,
    "irt_guessing": irt_guessing,
    "irt_response_styles": irt_response_styles,
    "dynamic_factors": dynamic_factors,
    "local_factors": local_factors,
    "elliptical_returns": elliptical_returns,
    "volatile_sectors": volatile_sectors,
    "island_genotypes": island_genotypes,
    "admixed_genotypes": admixed_genotypes,
    "cell_types": cell_types,
    "dropout_expression": dropout_expression,
    "antenna_array": antenna_array,
    "embedded_sinusoids": embedded_sinusoids,
    "hyperspectral": hyperspectral,
    "chromatogram": chromatogram,
    "species_occurrence": species_occurrence,
    "spike_counts": spike_counts,
    "spikes_near_edge": spikes_near_edge,
    "shadowed_spikes": shadowed_spikes,
    "noisy_curves": noisy_curves,
    "sparse_ratings": sparse_ratings,
    "fmri_sources": fmri_sources,
    "plant_flows": plant_flows,
}


def cases(seed: int = 0, per_family: int = 100) -> Iterator[tuple[str, int, Table]]:
    for index, (family, draw) in enumerate(FAMILIES.items()):
        rng = np.random.default_rng([seed, index])
        for _ in range(per_family):
            x, k = draw(rng)
            yield family, k, x
