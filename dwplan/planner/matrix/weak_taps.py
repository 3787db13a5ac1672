"""Tell from the weights whether Winograd's algorithm would lose accuracy that a direct sum keeps.

Winograd adds up the taps of a kernel (the weights from one input channel to one output channel).
So each input brings a rounding error in proportion to the kernel's largest tap, even if its own tap
is zero. A tap far below the largest is *weak*. Trained and random weights have a few by chance.
Masked, identity, edge and pruned kernels have more, and they are there to keep inputs out.
"""

from __future__ import annotations

import numpy as np

from dwplan.spec.arguments import Array

WEAK = 2.0**-8  # of the largest tap of the kernel
WEAKEST = 2.0**-22  # below this, a tap may as well have been rounded to zero
# By chance, a share of about 1.4 r of all taps is below r times their kernel's largest. In the 3×3
# layers of trained ResNets and of a face detector, it was 0.6 r to 2.4 r for r from 2**-8 to 2**-6.
CHANCE_SHARE = 4
UNLIKELY = 0.01  # the probability under which a count of weak taps is not put down to chance
_CHUNK = 2**17  # weights looked at together, so that the passes over them stay in cache


def objection(weights: Array) -> str:
    """Why Winograd should not be used with these (rows, columns, depth, outputs), or ""."""
    if abs(weights.strides[3]) > abs(weights.strides[2]):
        weights = weights.swapaxes(2, 3)  # to read memory in order
    dtype = np.result_type(weights.dtype, np.float32)
    taps = weights.shape[0] * weights.shape[1]
    step = max(_CHUNK // weights[:, :, 0].size, 1)
    ratios, live_taps = [], 0
    with np.errstate(under="ignore"):
        for start in range(0, weights.shape[2], step):
            part = weights[:, :, start : start + step]
            sizes = np.abs(part, dtype=dtype, order="C").reshape(taps, -1)
            largest = sizes.max(axis=0)
            if not largest.max() < np.finfo(dtype).max / taps:
                return "the sum of a kernel's taps may not be finite"
            (weak,) = (sizes < WEAK * largest).ravel().nonzero()
            ratios.append(sizes.take(weak) / largest.take(weak % largest.size))
            live_taps += taps * int(np.count_nonzero(largest > 0))
    if _beyond_chance(np.concatenate(ratios), live_taps):
        return "inputs would leak through taps that are zero or tiny"
    return ""


def _beyond_chance(ratios: Array, taps: int) -> bool:
    """Whether for some r, more of so many taps have a ratio of r or less than chance explains."""
    ratios.sort()
    count = np.arange(1.0, len(ratios) + 1)
    expected = np.minimum(CHANCE_SHARE * taps * np.maximum(ratios, WEAKEST), count)
    # Chernoff's bound on the upper tail of a Poisson distribution.
    log_probability = count * (1 + np.log(expected / count)) - expected
    return bool((log_probability < np.log(UNLIKELY)).any())
