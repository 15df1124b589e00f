"""``python -m tests.answers``: ask the other programs about the simulated tables again."""

from importlib.metadata import version

import numpy as np
from optht import optht
from screenot.ScreeNOT import adaptiveHardThresholding
from sklearn.decomposition import PCA
from statsmodels.multivariate.pca import PCA as FactorPCA

from . import rotations_and_pls, tables
from .asking import HERE, folds, layout, run_r


def ask_r(x, y, matrices):
    given = {"x": x.tolist(), "y": y if y is None else y.tolist()}
    return run_r("ask.R", given | {"folds": folds(x), "matrices": matrices})


def ask_python(z):
    def answer(package, k, status="ok", **details):
        source = {"program": f"Python {package}", "version": version(package)}
        return {"status": status, **source, "k": int(k)} | ({"details": details} if details else {})

    def kept(n_components):
        return answer("scikit-learn", PCA(n_components, svd_solver="full").fit(z).n_components_)

    (n, p), singular = z.shape, np.linalg.svd(z, compute_uv=False)
    bounds = [adaptiveHardThresholding(z, b, strategy="i") for b in range(1, min(n, p) // 2)]
    rules = {
        "variance_90": kept(0.9),
        "minka_mle": kept("mle") if n > p else {"status": "not_run"},
        "gavish_donoho": answer("optht", optht(z, sv=singular, sigma=None)),
        "screenot": answer(
            "screenot",
            bounds[-1][2],
            singular_value_threshold=bounds[-1][1],
            k_by_upper_bound_from_1=[int(each[2]) for each in bounds],
        ),
    }
    most = min(8, n - 2, p - 1)
    curves = FactorPCA(z, ncomp=most, standardize=False, demean=True).ic.T
    for i, curve in enumerate(curves, 1):
        k = curve.argmin()
        status = "ok" if k < most else "unusable"  # the bound set it, though the curve holds
        rules[f"bai_ng_ic{i}"] = answer("statsmodels", k, status, criterion_from_k0=curve.tolist())
    return rules


def main():
    for name, table in tables.SIMULATED.items():
        given = table is tables.battery_matrix
        x, y = tables.battery() if given else table()
        (n, p), matrices = x.shape, ["correlation"] if given else ["correlation", "covariance"]
        answers = {
            "kind": "correlation_matrix" if given else "observations",
            "n": n,
            "p": p,
            "rank": min(n - 1, p),
            "checksum": tables.checksum(*table()),
            **ask_r(x, y, matrices),
        }
        for matrix in matrices:
            z = (x - x.mean(0)) / (x.std(0, ddof=1) if matrix == "correlation" else 1)
            answers["rules"][matrix] |= ask_python(z)
        (HERE / f"{name}.json").write_text(layout(answers) + "\n")
    rotations_and_pls.main()


if __name__ == "__main__":
    main()
