"""Direct convolution: each output is summed tap by tap, with no matrix in between.

It serves depthwise layers, and groups too small to fill a matrix product. The strategies differ in
what the lanes of a vector hold:

    channels.py   neighbouring channels of one pixel ("channels", and "dot" for 8-bit layers)
    rows.py       neighbouring pixels of one row, of one channel or a few interleaved ("rows")

Each picks a register tile of _loops/direct/, decides what is copied through scratch, cuts the layer
into tiles and estimates the cycles. Most register tiles compute a strip: a line of output vectors
whose sums stay in registers.

    twins.py         "dot" in pairs of int16, without a dot product of bytes or for wider weights
    stencil.py       strips and chunks of taps: their sizes, their costs and the order of the sums
    walks.py         for channels.py, the direction of the strips and how they treat dilation
    cache_lines.py   for channels.py, when reading in place would crowd the first cache
    long_kernels.py  tiles that are mostly halo
    packing.py       the order of the weights
    settings.py      what the loops are told

Costs are in cycles, as in offer.py. They were fitted together so that the cheapest offer is also
the fastest, so one alone is not the timing of a single operation.
"""
