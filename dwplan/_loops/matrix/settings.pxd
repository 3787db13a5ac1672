# The part of a job that only matrix products read.

cdef struct MatrixSettings:
    Py_ssize_t panel  # the vectors of output channels computed at once
    Py_ssize_t fold  # the lanes that share the sum of one output
    Py_ssize_t terms  # in dot products: the int8 terms that add up to one weight
