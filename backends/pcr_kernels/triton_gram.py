"""The centred Gram matrix of a tensor in one read, by the kernels in `triton_kernels`."""

from dataclasses import dataclass
from typing import Any

import torch

from pcr_kernels.triton_kernels import float64_gram, split_gram

SAMPLE_ROWS = 2048
# The sample's largest deviation is scaled to just under 2 ** 8, which leaves float16 a
# factor of 2 ** 8 for larger values that the sample missed.
PEAK_EXPONENT = 8
# Float16 steps are never finer than 2 ** -24. At this scaled mean square, that costs a
# variance at most 2.4e-7 of itself.
LEAST_MEAN_SQUARE = 1 / 16
# Taking the offset's square away from the mean square magnifies the error of both.
GREATEST_OFFSET_SHARE = 1 / 8
# Programs for each multiprocessor. Diagonal tiles finish early, and several waves even that out.
WAVES = 4


@dataclass(frozen=True)
class Tiling:
    """How a program divides its work.

    The split kernel's accuracy rests on `step`, the rows summed inside a tensor core, and
    `run`, the steps summed in float32: neither may pass 64.
    """

    tile: int
    step: int
    run: int
    warps: int
    stages: int

    @property
    def options(self) -> dict[str, Any]:
        """The keywords of a launch."""
        constants = {"TILE": self.tile, "STEP": self.step, "RUN": self.run}
        return constants | {"num_warps": self.warps, "num_stages": self.stages}

    def upper_tiles(self, p: int) -> int:
        """Count the tiles on and above the diagonal."""
        across = _parts(p, self.tile)
        return across * (across + 1) // 2


# The largest shapes whose inner loops keep to registers on sm_90, and to the 99 KiB of shared
# memory that smaller cards allow. The keys are (split, more than 64 columns).
TILINGS = {
    (True, True): Tiling(tile=128, step=32, run=64, warps=8, stages=3),
    (True, False): Tiling(tile=64, step=32, run=64, warps=4, stages=4),
    (False, True): Tiling(tile=128, step=16, run=32, warps=8, stages=3),
    (False, False): Tiling(tile=64, step=32, run=16, warps=4, stages=3),
}


def fused_centred_gram(
    x: torch.Tensor, /, *, split: bool, multiprocessors: int
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Give the origin, the mean's offset from it and the centred scatter, all float64.

    Nothing here waits for the device. NaN or infinity in a column spoils that column's
    entries only.

    Parameters
    ----------
    x : float32, float16 or bfloat16 tensor of shape (n, p)
        On the current device, with any strides.
    split : bool
        Multiply in split float16, to float32's accuracy, rather than in float64. Columns
        that turn out not to suit float16's range are done again in float64.
    multiprocessors : int
        How many the device has.
    """
    n, p = x.shape
    tiling = TILINGS[split, p > 64]
    tiles = tiling.upper_tiles(p)
    run_rows = tiling.step * tiling.run
    slab = run_rows * _parts(_parts(n, run_rows), max(1, WAVES * multiprocessors // tiles))
    slabs = _parts(n, slab)

    sample = x[:: _parts(n, SAMPLE_ROWS)].double()
    origin = sample.mean(dim=0).float()
    grams = x.new_zeros((slabs, p, p), dtype=torch.float64)
    sums = x.new_zeros((slabs, p), dtype=torch.float64)
    shared = (x, *x.stride(), n, p, slab, origin, grams, sums)

    wanted = x.new_ones(p, dtype=torch.int32)
    if split:
        exponent = torch.frexp((sample - origin).abs().amax(dim=0)).exponent
        scale = torch.exp2((PEAK_EXPONENT - exponent).clamp(-126, 126).double()).float()
        peaks = x.new_zeros((slabs, p), dtype=torch.float32)
        split_gram[tiles, slabs](*shared, scale, peaks, **tiling.options)
        mean_square = grams.diagonal(dim1=1, dim2=2).sum(dim=0) / n
        wanted = (~_suited(mean_square, sums.sum(dim=0) / n, scale, peaks.amax(dim=0))).int()
    # Where no column is wanted every program returns at once, which costs less than asking.
    exact = TILINGS[False, p > 64]
    float64_gram[exact.upper_tiles(p), slabs](*shared, wanted, **exact.options)

    offset = sums.sum(dim=0) / n
    upper = grams.sum(dim=0).addr_(offset, offset, alpha=-n)
    return origin.double(), offset, upper.triu_().add_(upper.triu(1).mT)


def _suited(
    mean_square: torch.Tensor, offset: torch.Tensor, scale: torch.Tensor, peak: torch.Tensor
) -> torch.Tensor:
    """Tell for which columns the sample's origin and scale held for all the rows."""
    in_range = mean_square.isfinite() & (mean_square * scale.double() ** 2 >= LEAST_MEAN_SQUARE)
    centred = offset**2 <= GREATEST_OFFSET_SHARE * mean_square
    return (in_range & centred) | (peak == 0)


def _parts(total: int, size: int) -> int:
    return -(-total // size)
