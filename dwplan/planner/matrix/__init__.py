"""Convolution as matrix products of pixels by output channels.

Every strategy here ends in the same register tile, a *strip* of a few pixels by a *panel* of a few
vectors of output channels. They differ in how a pixel's inputs are found.

==============  ==========================================  =========================
module          job                                         loops, in _loops/matrix/
==============  ==========================================  =========================
`panels`        register tiles, and costs that all share    product.pxi, panels.pxi,
                                                            byte_stores.pxi
`dense`         "pointwise", "indirect" and "im2col"        dense.pxi, pairs.pxi,
                                                            input_sums.pxi
`winograd`      "winograd"                                  winograd.pxi,
                                                            winograd_integers.pxi
`weak_taps`     which weights Winograd is accurate with
`packing`       the order in which the loops read weights
`settings`      the fields of a job that only these read    settings.pxd
==============  ==========================================  =========================

A new register tile (another shape, or another multiply-add instruction) goes into panels.pxi,
where `multiply` picks it, and into `panels`, which sizes it. All strategies then use it.

A new algorithm is a module here whose function turns a `Request` into an `Offer`, with a packer in
`packing` and a row in planner/strategies.py. Its loop is a .pxi file in _loops/matrix/ that fills a
`Product` and calls `multiply`; loops.pyx includes it and runs it for a new member of `Algorithm`.
`winograd` is the shortest example.

Costs and thresholds here were tuned together on the listed layers of benchmarks/layers.json, on an
AMD Zen 4, an AMD Zen 5 and an Intel Sapphire Rapids, all with AVX-512. They rank the offers, and
are not timings of single operations.
"""
