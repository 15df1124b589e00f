"""Decompositions of eigenvalues or matrices that were computed elsewhere."""

from dataclasses import replace
from math import ceil
from typing import Any

from pcr_kernels import Array

from .._data.moments import PRODUCT_ERROR, Moments, degrees_of_freedom
from .._data.reading import read_array
from .._data.table import EPS64, Table
from . import strategy
from .decomposition import Decomposition


def from_eigenvalues(given: Any, n: float, n_features: int | None) -> Decomposition:
    table = read_array(given, "values")
    backend, xp = table.backend, table.backend.xp
    if not table.shape or not table.shape[-1]:
        raise ValueError(f"values has shape {table.shape}, but a list of eigenvalues is needed.")
    *batch, m = table.shape
    p = m if n_features is None else n_features
    if p < m:
        raise ValueError(f"n_features={p} is too few for {m} eigenvalues.")
    with backend.guard():
        values = xp.flip(xp.sort(_finite(table, "values"), axis=-1), axis=-1)
        rounding = min(table.eps * m**0.5, 1e-5) * xp.abs(values[..., :1])
        if xp.any(values < -10 * rounding):
            raise ValueError(
                f"A variance cannot be negative, but values has {float(xp.min(values)):g}."
            )
        values = xp.where(values > rounding, values, 0.0)
        rank = xp.count_nonzero(values, axis=-1)
        _check_rank(int(xp.max(rank)), n)
        size = min(p, ceil(n))
        padded = backend.padded(values, size)
        return Decomposition(
            backend=backend,
            output=replace(table.output, names=None),
            values=padded,
            total=xp.sum(values, axis=-1),
            n=backend.full(tuple(batch), n),
            p=backend.full(tuple(batch), p),
            rank=rank,
            resolved=rank,
            complete=True,
            n_features=p,
            matrix="given",
            solver="given",
        )


def from_covariance(given: Any, n: float, scale: bool) -> Decomposition:
    table = read_array(given, "matrix")
    backend, xp, shape = table.backend, table.backend.xp, table.shape
    if len(shape) < 2 or shape[-1] != shape[-2] or not shape[-1]:
        raise ValueError(f"A covariance matrix is square, but this one has shape {shape}.")
    with backend.guard():
        matrix = _finite(table, "matrix")
        variances = xp.linalg.diagonal(matrix)
        if xp.any(variances < 0):
            raise ValueError("A covariance matrix cannot have a negative variance on its diagonal.")
        spread = xp.sqrt(xp.where(variances > 0, variances, 1.0))
        correlation = matrix / spread[..., :, None] / spread[..., None, :]
        error = max(PRODUCT_ERROR[table.output.dtype], table.eps)
        if xp.any(xp.abs(correlation - correlation.mT) > 100 * error):
            raise ValueError("A covariance matrix is symmetric, but this one is not.")
        values = backend.eigvalsh(correlation)
        slack = (10 * error if table.output.dtype == "float32" else 1e-11) * values[..., :1]
        if xp.any(values < -slack):
            raise ValueError(
                "A covariance matrix is positive semidefinite, but this one has the negative "
                f"eigenvalue {float(xp.min(values)):.3g} on the correlation scale. Rounded entries "
                "or pairwise deletion can cause that: compute it from complete rows."
            )
        _check_rank(int(xp.max(xp.count_nonzero(values > slack, axis=-1))), n)
        count, zeros = backend.full(shape[:-2], n), backend.full(shape[:-1], 0)
        scatter = (matrix + matrix.mT) * (degrees_of_freedom(n) / 2)
        moments = Moments(backend, table.output, count, count, zeros, zeros, scatter, error, EPS64)
        scale = scale or bool(xp.all(xp.abs(variances - 1) <= 4 * table.eps))
        return replace(strategy.complete(strategy.routes(moments, scale)), notes=())


def _finite(table: Table, name: str) -> Array:
    values = table.backend.put(table.data)
    if not table.backend.xp.all(table.backend.xp.isfinite(values)):
        raise ValueError(f"{name} contains NaN or infinity.")
    return values


def _check_rank(rank: int, n: float) -> None:
    if rank > degrees_of_freedom(n):
        raise ValueError(
            f"n_samples={n:g} is too few: {rank} nonzero eigenvalues need at least {rank + 1} rows."
        )
