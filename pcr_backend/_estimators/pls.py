"""The PLS estimator."""

from pcr_kernels import Array

from .base import fitted
from .explaining import Explainable


class PLS(Explainable):
    """Partial least squares regression, with the folds, choices and diagnostics of `PCR`.

    Its components are chosen to predict the targets, so it needs fewer than `PCR` does. Several
    targets share them, as in scikit-learn's ``PLSRegression``.

    Parameters
    ----------
    n_components : str, int or None
        "min_cv", "one_sigma", "randomization" or "average", a count, or None for all. A count is
        cross-validated too, since the training error of this method says little.
    cv : int, "forward", "shuffle", "loo", splitter, or list of (train, test) indices
    scale : bool
        Standardise the columns and the targets first, inside each fold.
    max_components : int, optional
        Where the path stops. By default that is the count, or else 100 or the rank.
    random_state : int
    missing : {"error", "drop", "impute"}
    device : {None, "auto", "cpu", "cuda"}
        These three, and ``cv``, are as in `PCR`.

    Attributes
    ----------
    components_ : array of shape (k, p)
        The analysed rows times its transpose are the scores: scikit-learn's ``x_rotations_.T``.
    loadings_ : array of shape (k, p)
    n_components_, coef_, intercept_, train_r2_, n_samples_, n_features_in_, feature_names_in_
    cv_rmse_, cv_rmse_se_, cv_r2_, cv_r2_se_, cv_target_rmse_, cv_choices_, cv_predictions_
    spectrum_, retention_
        As in `PCR`. A wide table has no spectrum, and no retention rule applies.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> pcr.PLS("one_sigma").fit(*load_diabetes(return_X_y=True)).n_components_
    2
    """

    __module__ = "pcr_backend"
    _is_pls = True

    @fitted
    def loadings_(self) -> Array:
        """Shape (k, p): the scores times these are the analysed rows' fitted values."""
        return self._to_output(self._subspace().loadings)
