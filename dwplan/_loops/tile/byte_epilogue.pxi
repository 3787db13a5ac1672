# The epilogue of an 8-bit layer: a pass over the tile's outputs, while they are in cache.
# It works on the stored bytes, so it has the bits of separate steps in every module.

cdef enum:
    GATHERED = 1024  # bytes of short or strided lines that are finished together


cdef struct Adder:
    Scaling result
    Scaling addend
    Scaling total
    int low
    int high


cdef inline Adder adder_of(const ByteSum* terms, Kind result, Kind addend) noexcept nogil:
    return Adder(
        Scaling(result, terms.zeros[0], terms.scales[0]),
        Scaling(addend, terms.zeros[1], terms.scales[1]),
        Scaling(result, terms.zeros[2], terms.scales[2]),
        terms.low,
        terms.high,
    )


cdef inline vec sum_of_bytes(const Adder* adder, const char* y, const char* addend) noexcept nogil:
    """Of 4 * LANES bytes each."""
    cdef vec[4] x, other
    cdef int i
    dequantize(4, x, y, adder.result)
    dequantize(4, other, addend, adder.addend)
    for i in range(4):
        x[i] = vdiv(vround_to_float32(vadd(x[i], other[i])), vsplat(adder.total.scale))
        x[i] = vat_least(vround_to_float32(x[i]), vsplat(adder.low - adder.total.zero))
    return rounded_bytes(x, adder.total.kind, adder.total.zero, adder.high)


cdef void finish_byte_run(
    const Epilogue* epilogue, const Adder* adder, char* y, const char* addend, Py_ssize_t count
) noexcept nogil:
    """At least a vector of adjacent bytes."""
    cdef Py_ssize_t k, last = count - 4 * LANES
    cdef Adder local = adder[0]  # which stores cannot change, so it stays in registers
    cdef vec tail
    if epilogue.on_bytes.looks_up[0]:
        look_up(epilogue.on_bytes.tables[0], y, y, count)
    if epilogue.operands:
        tail = sum_of_bytes(&local, y + last, addend + last)  # before the stores that overlap it
        for k from 0 <= k < last by 4 * LANES:
            vcopy_out(y + k, sum_of_bytes(&local, y + k, addend + k), 4 * LANES)
        vcopy_out(y + last, tail, 4 * LANES)
    if epilogue.on_bytes.looks_up[1]:
        look_up(epilogue.on_bytes.tables[1], y, y, count)


cdef void finish_gathered(
    const Epilogue* epilogue, const Adder* adder, char* y, char* addend, Box box
) noexcept nogil:
    """One plane of the box, in pieces that are copied to the stack and back."""
    cdef char[GATHERED] results, addends
    cdef Py_ssize_t j, k, lines, length
    cdef ByteLines outputs, operand
    memset(results, 0, VECTOR_BYTES)
    memset(addends, 0, VECTOR_BYTES)
    for k from 0 <= k < box.inner.count by GATHERED:
        length = min(box.inner.count - k, GATHERED)
        for j from 0 <= j < box.middle.count by GATHERED // length:
            lines = min(box.middle.count - j, GATHERED // length)
            outputs = ByteLines(y, box.middle.scratch_step, box.inner.scratch_step)
            outputs.data += j * outputs.line + k * outputs.element
            copy_lines(ByteLines(&results[0], length, 1), outputs, lines, length)
            if epilogue.operands:
                operand = ByteLines(addend, box.middle.array_step, box.inner.array_step)
                operand.data += j * operand.line + k * operand.element
                copy_lines(ByteLines(&addends[0], length, 1), operand, lines, length)
            finish_byte_run(epilogue, adder, results, addends, max(lines * length, VECTOR_BYTES))
            copy_lines(outputs, ByteLines(&results[0], length, 1), lines, length)


cdef void apply_byte_epilogue(const Tile* tile, const Tensor* outputs) noexcept nogil:
    """The outputs are the box's scratch, and any operand is its array."""
    cdef const Epilogue* epilogue = tile.epilogue
    cdef Tensor operand = operand_of(tile, 0) if epilogue.operands else outputs[0]
    cdef Adder adder = adder_of(&epilogue.on_bytes.sum, outputs.kind, operand.kind)
    cdef Box box = output_box(tile, &operand, outputs)
    cdef Py_ssize_t i, _
    cdef char* y
    cdef char* addend
    for i in range(box.outer.count):
        y, addend = box.scratch + i * box.outer.scratch_step, box.array + i * box.outer.array_step
        if box.inner.array_step == box.inner.scratch_step == 1 and box.inner.count >= VECTOR_BYTES:
            for _ in range(box.middle.count):
                finish_byte_run(epilogue, &adder, y, addend, box.inner.count)
                y += box.middle.scratch_step
                addend += box.middle.array_step
        else:
            finish_gathered(epilogue, &adder, y, addend, box)
