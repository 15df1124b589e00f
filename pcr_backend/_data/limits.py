"""What the machine allows, for callers that choose between a table and a stream."""

from pcr_kernels import host


def memory_limit() -> int:
    """Return the most main memory that this process could hold.

    A fit whose matrices cannot fit in it is refused before it starts.

    Returns
    -------
    int
        In bytes: the least of the machine's memory, its container's and the process's own limit.

    Examples
    --------
    >>> 8 * 1000 * 1000 < pcr.memory_limit()  # a 1,000 x 1,000 table of float64 fits
    True
    """
    return host.free_bytes()
