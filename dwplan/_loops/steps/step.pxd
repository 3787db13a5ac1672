# What the executor calls for a step that is not a convolution.

# It computes tiles [first, end) of the step. `job` is the loop's own struct, and `operands` holds
# the address of the first element of each operand.
ctypedef void (*StepLoop)(
    const void* job, char** operands, Py_ssize_t first, Py_ssize_t end, char* scratch
) noexcept nogil
