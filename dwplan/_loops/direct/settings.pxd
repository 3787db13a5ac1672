# The part of a job that only direct convolution reads.

cdef struct DirectSettings:
    Py_ssize_t weights_line  # bytes of weights per line of taps
    Py_ssize_t strip  # the most outputs in one
    Py_ssize_t period  # along rows: the output channels interleaved in one row
    Py_ssize_t turns  # the size of square groups whose sums go round, or 1
    bint realigns  # vectors of channels may start early, to lie within cache lines
