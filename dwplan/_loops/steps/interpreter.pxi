# Runs an elementwise program (planner/steps/compiler.py) on a block of vectors in registers.
# The block is the accumulator. An instruction's other arguments are sources, in memory.

cdef enum:
    BLOCK = 8  # vectors: enough to hide the dispatch, and half of the smallest register file

cdef enum Opcode:
    LOAD, SAVE
    NEGATIVE, ABSOLUTE, FLOOR, CEIL, SQRT, EXP, LOG, ERF, TANH, SIGMOID, SWISH, HARD_SWISH, GELU
    ADD, SUBTRACT, SUBTRACT_FROM, MULTIPLY, DIVIDE, DIVIDE_INTO, MAXIMUM, MINIMUM, PRELU
    MULTIPLY_ADD, ADD_PRODUCT, CLAMP


cdef struct Instruction:
    uint8_t opcode
    uint8_t a  # numbers of sources
    uint8_t b


cdef struct Source:  # vector i of the block at a position is at data + position * pace + i * step
    char* data
    Py_ssize_t pace
    Py_ssize_t step


cdef inline void set_up_sources(
    Source* sources, const double* numbers, int count, int temporaries, char* scratch
) noexcept nogil:
    """The sources that follow the operands: a vector for each number, a block per temporary."""
    cdef int i
    for i in range(count):
        sources[i] = Source(scratch, 0, 0)
        vstore(scratch, vsplat(numbers[i]))
        scratch += VECTOR_BYTES
    for i in range(temporaries):
        sources[count + i] = Source(scratch + i * BLOCK * VECTOR_BYTES, 0, VECTOR_BYTES)


cdef inline vec result_of_opcode(Opcode opcode, vec x, const char* a, const char* b) noexcept nogil:
    if opcode == LOAD:
        return vload(a)
    elif opcode == NEGATIVE:
        return vnegate(x)
    elif opcode == ABSOLUTE:
        return vabs(x)
    elif opcode == FLOOR:
        return vfloor(x)
    elif opcode == CEIL:
        return vnegate(vfloor(vnegate(x)))
    elif opcode == SQRT:
        return vsqrt(x)
    elif opcode == EXP:
        return exponential(x)
    elif opcode == LOG:
        return logarithm(x)
    elif opcode == ERF:
        return error_function(x)
    elif opcode == TANH:
        return hyperbolic_tangent(x)
    elif opcode == SIGMOID:
        return times_sigmoid(vsplat(1), x)
    elif opcode == SWISH:
        return times_sigmoid(x, x)
    elif opcode == HARD_SWISH:
        return hardswish(x)
    elif opcode == GELU:
        return gelu(x)
    elif opcode == ADD:
        return vadd(x, vload(a))
    elif opcode == SUBTRACT:
        return vsub(x, vload(a))
    elif opcode == SUBTRACT_FROM:
        return vsub(vload(a), x)
    elif opcode == MULTIPLY:
        return vmul(x, vload(a))
    elif opcode == DIVIDE:
        return vdiv(x, vload(a))
    elif opcode == DIVIDE_INTO:
        return vdiv(vload(a), x)
    elif opcode == MAXIMUM:
        return vmax(x, vload(a))
    elif opcode == MINIMUM:
        return vmin(x, vload(a))
    elif opcode == PRELU:
        return vif_less(x, vsplat(0), vmul(x, vload(a)), x)
    elif opcode == MULTIPLY_ADD:
        return vfma(x, vload(a), vload(b))
    elif opcode == ADD_PRODUCT:
        return vfma(vload(a), vload(b), x)
    return clamped(x, vload(a), vload(b))


cdef inline void execute(
    Opcode opcode, vec* block, const Source* a, const Source* b, Py_ssize_t position
) noexcept nogil:
    cdef int i
    cdef char* first = a.data + position * a.pace
    cdef char* second = b.data + position * b.pace
    cdef Py_ssize_t step = a.step
    for i in range(BLOCK):
        if opcode == SAVE:
            vstore(first, block[i])
        else:
            block[i] = result_of_opcode(opcode, block[i], first, second)
        first = advance(first, step)
        second = advance(second, b.step)


cdef inline void interpret(
    const Instruction* program, int length, const Source* sources, Py_ssize_t position, vec* block
) noexcept nogil:
    """Each branch names its opcode, so that it is compiled for that one alone."""
    cdef int i
    cdef Opcode opcode
    cdef const Source* a
    cdef const Source* b
    for i in range(length):
        opcode = <Opcode>program[i].opcode
        a, b = sources + program[i].a, sources + program[i].b
        if opcode == LOAD:
            execute(LOAD, block, a, b, position)
        elif opcode == SAVE:
            execute(SAVE, block, a, b, position)
        elif opcode == NEGATIVE:
            execute(NEGATIVE, block, a, b, position)
        elif opcode == ABSOLUTE:
            execute(ABSOLUTE, block, a, b, position)
        elif opcode == FLOOR:
            execute(FLOOR, block, a, b, position)
        elif opcode == CEIL:
            execute(CEIL, block, a, b, position)
        elif opcode == SQRT:
            execute(SQRT, block, a, b, position)
        elif opcode == EXP:
            execute(EXP, block, a, b, position)
        elif opcode == LOG:
            execute(LOG, block, a, b, position)
        elif opcode == ERF:
            execute(ERF, block, a, b, position)
        elif opcode == TANH:
            execute(TANH, block, a, b, position)
        elif opcode == SIGMOID:
            execute(SIGMOID, block, a, b, position)
        elif opcode == SWISH:
            execute(SWISH, block, a, b, position)
        elif opcode == HARD_SWISH:
            execute(HARD_SWISH, block, a, b, position)
        elif opcode == GELU:
            execute(GELU, block, a, b, position)
        elif opcode == ADD:
            execute(ADD, block, a, b, position)
        elif opcode == SUBTRACT:
            execute(SUBTRACT, block, a, b, position)
        elif opcode == SUBTRACT_FROM:
            execute(SUBTRACT_FROM, block, a, b, position)
        elif opcode == MULTIPLY:
            execute(MULTIPLY, block, a, b, position)
        elif opcode == DIVIDE:
            execute(DIVIDE, block, a, b, position)
        elif opcode == DIVIDE_INTO:
            execute(DIVIDE_INTO, block, a, b, position)
        elif opcode == MAXIMUM:
            execute(MAXIMUM, block, a, b, position)
        elif opcode == MINIMUM:
            execute(MINIMUM, block, a, b, position)
        elif opcode == PRELU:
            execute(PRELU, block, a, b, position)
        elif opcode == MULTIPLY_ADD:
            execute(MULTIPLY_ADD, block, a, b, position)
        elif opcode == ADD_PRODUCT:
            execute(ADD_PRODUCT, block, a, b, position)
        elif opcode == CLAMP:
            execute(CLAMP, block, a, b, position)
