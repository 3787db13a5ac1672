# The part of a job that only matrix products read. product.pxi defines the words.

cdef struct MatrixSettings:
    Py_ssize_t panel  # vectors of output channels in the register tile
    Py_ssize_t strip  # pixels in it, for describe(): the loops have it as a constant
    bint short_sums  # strips are shorter, so that fewer stores come at once
    Py_ssize_t lanes_per_output  # 1, or the 2 or 4 lanes that share the sum of each output
    bint paired  # a vector holds the outputs of two pixels, for describe()
    Py_ssize_t terms  # in dot products: the int8 terms that add up to one weight
    int weights_shift  # or what was added to every weight, so that one term holds it
