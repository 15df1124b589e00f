"""The libraries and devices that this run tests, from ``TEST_BACKENDS``, and their stand-ins.

| Entry                                        | Arrays                                            |
|----------------------------------------------|---------------------------------------------------|
| ``numpy``, ``torch``, ``array_api_strict``   | on the CPU                                        |
| ``torch:cuda``, ``torch:mps``, ``cupy:cuda`` | on a real GPU                                     |
| ``torch:h100``, ``torch:rtx4090``            | on a simulated card, with fast or slow float64    |
| ``torch:apple``                              | on a simulated MPS, with no float64               |
| ``cupy:h100``, ``cupy:rtx4090``              | CuPy's names and signatures, computed by NumPy    |
| ``numpy:h100``, ``numpy:rtx4090``            | NumPy's, as if every call had ``device="auto"``   |

A stand-in cannot be removed from its process, so a run has at most one device.
"""

import os

BACKENDS = os.getenv("TEST_BACKENDS", "numpy,torch,array_api_strict").split(",")
SIMULATED = ("h100", "rtx4090", "apple")
_ON_DEVICE = [spec.split(":") for spec in BACKENDS if ":" in spec and "strict" not in spec]
#: The device's name in ``TEST_BACKENDS``, or None.
KIND = _ON_DEVICE[0][1] if _ON_DEVICE else None


def _install():
    """Set up the stand-in, if any, and return the device that this run's tensors are on."""
    if KIND not in SIMULATED:
        return KIND or "cpu"
    if _ON_DEVICE[0][0] == "cupy":
        from . import fake_cupy

        fake_cupy.install(KIND)
        return "cpu"
    from . import strict_device

    return strict_device.install("mps" if KIND == "apple" else KIND).type


DEVICE = _install()
#: A simulated CUDA card has no autograd engine.
HAS_BACKWARD = not (KIND in SIMULATED and DEVICE == "cuda")
HAS_FLOAT64 = KIND not in ("mps", "apple")
