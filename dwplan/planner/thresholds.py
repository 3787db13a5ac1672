"""The thresholds that apply to a whole run, whose batch and threads a schedule does not know.

The executor reads them when it is imported. None of them changes a result's bits.
"""

from dwplan.planner.target import CACHE_LINE, KIB

_MIB = 1024 * KIB
PAGE = 4 * KIB  # addresses this far apart share a set of the first cache

# Estimated cycles.
CYCLES_PER_THREAD = 10_000  # less work does not pay for waking a thread (Zen 5)
CYCLES_PER_SHARE = 3_000  # nor for sharing a step, once a program's threads are awake (Zen 5)
CYCLES_PER_SLICE = 200_000_000  # between checks for Ctrl-C: under 0.1 s at 2 GHz or more

# Bytes of output from which streaming stores win, even if the next layer reads them (Zen 5).
LARGE_OUTPUT = 8 * _MIB
LARGE_SHARED_OUTPUT = 16 * _MIB  # on several threads, which together have more cache

# Bytes of input and output from which prefetching pays (Zen 4).
FAR_TRAFFIC = 3 * _MIB  # in one window: it outgrows its core's caches
LARGE_TRAFFIC = 24 * _MIB  # in the whole run: it outgrows the shared cache too

# Bytes from an input's place in a page to that of a new output (Zen 4). It is short of half a
# page, so that stores also trail loads where pixels are half a page apart.
OUTPUT_LEAD = PAGE // 2 - 4 * CACHE_LINE
