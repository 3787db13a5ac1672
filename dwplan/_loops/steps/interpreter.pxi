# Runs an elementwise program (planner/steps/compiler.py) on the accumulator: a few vectors in
# registers. An instruction's other arguments are sources, in memory.

cdef enum:
    ACCUMULATOR = 8  # vectors: enough to hide the dispatch, and half of the smallest register file

# The planner's names, with a prefix. cpdef lets Python list them.
cpdef enum Opcode:
    OP_LOAD, OP_SAVE
    OP_NEGATIVE, OP_ABSOLUTE, OP_FLOOR, OP_CEIL, OP_SQRT, OP_EXP, OP_LOG, OP_ERF, OP_TANH
    OP_SIGMOID, OP_SILU, OP_HARDSWISH, OP_GELU
    OP_ADD, OP_SUBTRACT, OP_SUBTRACT_FROM, OP_MULTIPLY, OP_DIVIDE, OP_DIVIDE_INTO
    OP_MAXIMUM, OP_MINIMUM, OP_PRELU
    OP_MULTIPLY_ADD, OP_ADD_PRODUCT, OP_CLAMP
    OP_ROUND, OP_NAN_TO_ZERO

OPCODES = {opcode.name.removeprefix("OP_").lower(): opcode.value for opcode in Opcode}


cdef struct Vectors:  # of a source: vector i at a position is at data + position * pace + i * step
    char* data
    Py_ssize_t pace
    Py_ssize_t step


cdef struct Reader:  # goes through a source's vectors at one position
    const Vectors* source
    Py_ssize_t position
    int vector
    char* address
    Py_ssize_t step


cdef inline void set_up_sources(
    Vectors* sources, const double* numbers, int count, int temporaries, char* scratch
) noexcept nogil:
    """The sources that follow the operands: the numbers, and then the temporaries."""
    cdef int i
    for i in range(count):
        sources[i] = Vectors(scratch, 0, 0)
        vstore(scratch, vsplat(numbers[i]))
        scratch += VECTOR_BYTES
    for i in range(temporaries):
        sources[count + i] = Vectors(scratch + i * ACCUMULATOR * VECTOR_BYTES, 0, VECTOR_BYTES)


cdef inline Reader reader_of(const Vectors* source, Py_ssize_t position) noexcept nogil:
    return Reader(source, position, 0, NULL, 0)


cdef inline char* seek(Reader* reader, int i) noexcept nogil:
    """The address of vector i, for rising i. An i may repeat, as it does in a macro's argument.

    The source is first read here, so that an opcode pays only for the arguments that it has.
    """
    if i == 0:
        reader.address = reader.source.data + reader.position * reader.source.pace
        reader.step = reader.source.step
    elif i > reader.vector:
        reader.address = advance(reader.address, reader.step)
    reader.vector = i
    return reader.address


cdef inline vec read(Reader* reader, int i) noexcept nogil:
    return vload(seek(reader, i))


cdef inline void execute(Opcode opcode, vec* x, Reader a, Reader b) noexcept nogil:
    """Each branch has its own loop, so that one dispatch serves the whole accumulator x."""
    cdef int i
    if opcode == OP_LOAD:
        for i in range(ACCUMULATOR):
            x[i] = read(&a, i)
    elif opcode == OP_SAVE:
        for i in range(ACCUMULATOR):
            vstore(seek(&a, i), x[i])
    elif opcode == OP_NEGATIVE:
        for i in range(ACCUMULATOR):
            x[i] = vnegate(x[i])
    elif opcode == OP_ABSOLUTE:
        for i in range(ACCUMULATOR):
            x[i] = vabs(x[i])
    elif opcode == OP_FLOOR:
        for i in range(ACCUMULATOR):
            x[i] = vfloor(x[i])
    elif opcode == OP_CEIL:
        for i in range(ACCUMULATOR):
            x[i] = vnegate(vfloor(vnegate(x[i])))
    elif opcode == OP_ROUND:
        for i in range(ACCUMULATOR):
            x[i] = vnearest(x[i])
    elif opcode == OP_NAN_TO_ZERO:
        for i in range(ACCUMULATOR):
            x[i] = vnan_to_zero(x[i])
    elif opcode == OP_SQRT:
        for i in range(ACCUMULATOR):
            x[i] = vsqrt(x[i])
    elif opcode == OP_EXP:
        for i in range(ACCUMULATOR):
            x[i] = exponential(x[i])
    elif opcode == OP_LOG:
        for i in range(ACCUMULATOR):
            x[i] = logarithm(x[i])
    elif opcode == OP_ERF:
        for i in range(ACCUMULATOR):
            x[i] = error_function(x[i])
    elif opcode == OP_TANH:
        for i in range(ACCUMULATOR):
            x[i] = hyperbolic_tangent(x[i])
    elif opcode == OP_SIGMOID:
        for i in range(ACCUMULATOR):
            x[i] = times_sigmoid(vsplat(1), x[i])
    elif opcode == OP_SILU:
        for i in range(ACCUMULATOR):
            x[i] = times_sigmoid(x[i], x[i])
    elif opcode == OP_HARDSWISH:
        for i in range(ACCUMULATOR):
            x[i] = hardswish(x[i])
    elif opcode == OP_GELU:
        for i in range(ACCUMULATOR):
            x[i] = gelu(x[i])
    elif opcode == OP_ADD:
        for i in range(ACCUMULATOR):
            x[i] = vadd(x[i], read(&a, i))
    elif opcode == OP_SUBTRACT:
        for i in range(ACCUMULATOR):
            x[i] = vsub(x[i], read(&a, i))
    elif opcode == OP_SUBTRACT_FROM:
        for i in range(ACCUMULATOR):
            x[i] = vsub(read(&a, i), x[i])
    elif opcode == OP_MULTIPLY:
        for i in range(ACCUMULATOR):
            x[i] = vmul(x[i], read(&a, i))
    elif opcode == OP_DIVIDE:
        for i in range(ACCUMULATOR):
            x[i] = vdiv(x[i], read(&a, i))
    elif opcode == OP_DIVIDE_INTO:
        for i in range(ACCUMULATOR):
            x[i] = vdiv(read(&a, i), x[i])
    elif opcode == OP_MAXIMUM:
        for i in range(ACCUMULATOR):
            x[i] = vmax(x[i], read(&a, i))
    elif opcode == OP_MINIMUM:
        for i in range(ACCUMULATOR):
            x[i] = vmin(x[i], read(&a, i))
    elif opcode == OP_PRELU:
        for i in range(ACCUMULATOR):
            x[i] = prelu(x[i], read(&a, i))
    elif opcode == OP_MULTIPLY_ADD:
        for i in range(ACCUMULATOR):
            x[i] = vfma(x[i], read(&a, i), read(&b, i))
    elif opcode == OP_ADD_PRODUCT:
        for i in range(ACCUMULATOR):
            x[i] = vfma(read(&a, i), read(&b, i), x[i])
    elif opcode == OP_CLAMP:
        for i in range(ACCUMULATOR):
            x[i] = clamped(x[i], read(&a, i), read(&b, i))
    else:  # an opcode that lacks its branch must not pass for another function
        for i in range(ACCUMULATOR):
            x[i] = vsplat(NAN)


cdef inline void interpret(
    const Instruction* program, int length, const Vectors* sources, Py_ssize_t position, vec* x
) noexcept nogil:
    cdef int i
    cdef Reader a, b
    for i in range(length):
        a = reader_of(sources + program[i].a, position)
        b = reader_of(sources + program[i].b, position)
        execute(<Opcode>program[i].opcode, x, a, b)
