"""Make a PyTorch or CuPy backend take the routes that it would on each kind of GPU."""

from pcr_kernels.accelerator import Card

# Compute capabilities: fast float64, slow float64, and Apple's GPUs, which have none.
KINDS = {"datacentre": (9, 0), "desktop": (8, 9), "apple": None}


def pretend(monkeypatch, backend, kind):
    """Blocks become small too, so that small tables have many of them."""
    changes = {"on_gpu": True, "block_bytes": 1 << 20, "staging_bytes": 1 << 18, "card": None}
    if KINDS[kind]:
        changes["card"] = Card(KINDS[kind], multiprocessors=2, memory=backend.free_bytes())
    else:
        changes |= {"has_float64": False, "device": type(backend.device)("cpu")}
    if hasattr(backend, "solves_one_by_one"):
        changes["solves_one_by_one"] = kind == "datacentre"
    for name, value in changes.items():
        monkeypatch.setattr(backend, name, value)
