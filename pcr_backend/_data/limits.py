"""What the machine allows, for callers that choose between a table and a stream."""

from pcr_kernels import host


def memory_limit() -> int:
    return host.free_bytes()
