# The commonest epilogues, applied to sums that are still in their registers. That spares the
# interpreter's pass over the tile. Each stage is the arithmetic of one opcode, so the bits agree.

cdef inline const Shortcut* shortcut_of(const Tile* tile, bint reading) noexcept nogil:
    """The tile's epilogue if that is a shortcut, or NULL. It has operands only if `reading`."""
    if INTEGER_SUMS or tile.epilogue == NULL or not tile.epilogue.has_shortcut:
        return NULL
    return &tile.epilogue.shortcut if reading or tile.epilogue.operands == 0 else NULL


cdef inline void activate(const Shortcut* shortcut, vec* sums, int count) noexcept nogil:
    """The stages that read no operand."""
    cdef int i
    cdef vec a, b
    if INTEGER_SUMS or likely(shortcut == NULL):
        return
    if shortcut.hardswish:
        for i in range(count):
            sums[i] = hardswish(sums[i])
    if shortcut.leaky:
        a = vsplat(shortcut.slope)
        for i in range(count):
            sums[i] = prelu(sums[i], a)
    if shortcut.affine:
        a, b = vsplat(shortcut.scale), vsplat(shortcut.shift)
        for i in range(count):
            sums[i] = vfma(sums[i], a, b)


cdef inline bint adds(const Shortcut* shortcut) noexcept nogil:
    return not INTEGER_SUMS and unlikely(shortcut != NULL) and shortcut.adds != 0


cdef inline bint has_slopes(const Shortcut* shortcut) noexcept nogil:
    return not INTEGER_SUMS and unlikely(shortcut != NULL) and shortcut.slopes != 0


cdef inline vec added(vec x, vec addend, vec floor) noexcept nogil:
    """The last stage."""
    return vmax(vadd(x, addend), floor)
