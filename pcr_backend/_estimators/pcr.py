"""The PCR estimator."""

from .explaining import Explainable


class PCR(Explainable):
    """Principal component regression, with every k cross-validated for the price of one fit.

    Results have the library, device and floating dtype of ``X``. Those in the units of a float64
    ``y`` are float64 where float32 would spoil them, as it would timestamps.

    Parameters
    ----------
    n_components : str, int, float, rule or None
        "min_cv", "one_sigma" or "randomization" choose by cross-validation. "average" mixes all
        the counts by their held-out errors, and as a rule predicts best. Anything that `PCA` takes
        chooses from ``X`` alone, and runs no cross-validation. Several targets count equally,
        whatever their units.
    cv : int, "forward", "shuffle", "loo", splitter, or list of (train, test) indices
        An integer gives consecutive folds. "forward" predicts later rows from earlier ones alone,
        as a time series needs. "shuffle" gives ten folds of mixed rows. With ``groups``, each
        group stays whole.
    scale : bool
        Standardise the columns first, inside each fold. Turn it off for columns in one unit whose
        sizes matter, such as spectra.
    max_components : int, optional
        Where the path stops. By default it goes on to the rank.
    random_state : int
        The seed of the randomization test and of shuffled folds.
    missing : {"error", "drop", "impute"}
        What to do about NaN in ``X``. Unless "error", rows with NaN in ``y`` are left out.
        The model that fills gaps is refitted inside each fold.
    device : {None, "auto", "cpu", "cuda"}
        Where to compute. Results come back to where ``X`` is.

    Attributes
    ----------
    n_components_ : int
        For "average", the mean count, which `transform` and `diagnose` use.
    coef_ : array of shape (p,) or (targets, p), in the input's units
    intercept_ : array of shape () or (targets,)
    cv_rmse_, cv_r2_ : arrays of shape (K + 1,)
        Index k is the pooled held-out result with k components. K is the least rank of any fold.
    cv_rmse_se_, cv_r2_se_ : arrays of shape (K + 1,)
        The standard deviation of the held-out residuals over root n, and that on the scale of R².
    cv_target_rmse_ : array of shape (K + 1, targets)
    cv_choices_ : dict
        The k of "min_cv", of "one_sigma", and of "randomization" if that was asked for.
    cv_predictions_ : array of shape (n,) or (n, targets)
        Each row's prediction by the fold that held it out, or NaN if none did.
    train_r2_ : array, with index k as above
    components_ : array of shape (k, p)
    spectrum_, retention_, n_samples_, n_features_in_, feature_names_in_
        As in `PCA`.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> x, y = load_diabetes(return_X_y=True)
    >>> model = pcr.PCR().fit(x, y)
    >>> model.n_components_, model.cv_choices_
    (7, {'min_cv': 7, 'one_sigma': 4})
    """

    __module__ = "pcr_backend"
    _is_pls = False
