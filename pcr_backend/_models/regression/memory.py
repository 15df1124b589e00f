"""Refuse a regression whose matrices cannot fit, before any of them is made."""

from pcr_kernels import Backend

# Beside the folds' moments: a training set's, its analysed matrix, the eigensolver's workspace,
# the paths of the fold and of all the rows, and the products that give the held-out errors.
_WORKSPACE = 10
_USABLE = 0.8  # of the memory: the libraries and the rows need some too


def check_fold_memory(backend: Backend, width: int, n_folds: int, kept: int, held: int = 0) -> None:
    """Check that ``kept`` joint moments of order ``width`` fit, of which ``held`` exist already."""
    size = 8 * width * width
    # Leaving the folds out by halves holds one more matrix for each halving.
    matrices = kept + _WORKSPACE + (n_folds - 1).bit_length()
    if matrices * size < 1 << 26:
        return
    usable = _USABLE * backend.free_bytes()
    if (matrices - held) * size <= usable:
        return
    remedy = (
        f"Use fewer folds than {n_folds}, fewer columns, or PCR with an integer n_components, "
        "which needs no folds."
        if n_folds > 1
        else "Use fewer columns."
    )
    raise MemoryError(
        f"This regression needs about {matrices * size / 1e9:,.1f} GB for {matrices} matrices of "
        f"{width:,} x {width:,}, and {usable / 1e9:,.1f} GB of memory is left for them. " + remedy
    )
