# The part of a job that only direct convolution reads.

cdef struct DirectSettings:
    Py_ssize_t weights_line  # bytes of weights per line of taps
    Py_ssize_t strip  # the most output vectors in a strip
    Py_ssize_t interleave  # output channels in a row, or 0 where vectors are across channels
    Py_ssize_t turns  # the size of square groups whose sums rotate past their inputs, or 1
    bint realigns  # vectors of channels may start early, to lie within cache lines
