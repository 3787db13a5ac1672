# The vector vocabulary. simd/portable.h says what each primitive does.

cdef extern from "simd/portable.h" nogil:
    ctypedef double real  # float or double, as the module is built
    ctypedef long lane_int
    ctypedef struct vec:
        pass
    ctypedef struct ivec:
        pass
    ctypedef struct addresses:
        pass
    ctypedef struct lane_mask:
        pass
    ctypedef struct byte_slot:
        pass
    ctypedef struct byte_vec:
        pass

    enum:
        ADDRESSES
        CACHE_LINE
        BYTE_LANES
        LANES
        REGISTERS
        REAL_BYTES
        VECTOR_BYTES
        CONVERTS_HALF
        INTEGER_SUMS  # lanes hold int32, and not floating point
        OPERAND_BYTES  # of an input or a weight
        BYTE_OPERANDS  # that is 1
        PRODUCTS_PER_LANE  # that one multiply-add sums
        QUADS  # that is 4
        WIDENS  # that is 2: matrix products multiply bytes as int16
        FACTOR_BYTES  # of an input or a weight, as a matrix product multiplies it
        OCTETS  # matrix products use idot_octets
        DOT_INPUT_SIGNED
        HAS_DOT_INSTRUCTION
        STREAMS
        MASKS
        LOOKS_UP
        BROADCASTS_RUNS
    const real ROUNDER

    vec vload(const void* p)
    void vstore(void* p, vec v)
    lane_mask lanes_between(Py_ssize_t first, Py_ssize_t end)
    lane_mask lanes_within(ivec positions, lane_int length)
    vec vload_masked(const char* p, lane_mask mask, vec rest)
    void vstream(void* p, vec v)
    vec vbroadcast(const void* p)
    vec vbroadcast_run(const void* p, int count)
    vec vload_bytes(const void* p, size_t n)
    void vstore_bytes(void* p, vec v, size_t n)
    void vcopy_out(void* p, vec v, size_t n)
    void prefetch(const void* p)
    void prefetch_far(const void* p)
    addresses addresses_from(const char* first, Py_ssize_t step)
    addresses addresses_add(addresses a, Py_ssize_t bytes)
    void store_addresses(void* p, addresses a)
    char* advance(const char* p, Py_ssize_t step)
    void keep_order()
    vec vkeep(vec v)
    ivec ikeep(ivec i)
    unsigned opaque(unsigned mask)
    bint likely(bint condition)
    bint unlikely(bint condition)

    vec vsplat(real value)
    vec vadd(vec a, vec b)
    vec vsub(vec a, vec b)
    vec vmul(vec a, vec b)
    vec vdiv(vec a, vec b)
    vec vfma(vec a, vec b, vec sum)
    vec vat_least(vec v, vec low)
    vec vat_most(vec v, vec high)
    vec vpower_of_two(vec rounded)
    vec vexponent(vec v)
    vec vnegate(vec v)
    vec vabs(vec v)
    vec vcopysign(vec v, vec sign)
    vec vif_less(vec a, vec b, vec then, vec otherwise)
    vec vadd_adjacent(vec a, vec b)
    vec vmax(vec a, vec b)
    vec vmin(vec a, vec b)
    vec vnan_to_zero(vec v)
    vec vnearest(vec v)
    vec vfloor(vec v)
    vec vsqrt(vec v)
    vec vscale(vec v, vec n)
    ivec isplat(lane_int value)
    ivec iadd(ivec a, ivec b)
    ivec isub(ivec a, ivec b)
    ivec ihalve(ivec i)
    vec add_sums(vec a, vec b)
    vec add_factors(vec a, vec b)
    vec sub_factors(vec a, vec b)
    ivec iwrap(ivec i, lane_int length)
    ivec icount_from(ivec count, Py_ssize_t first)
    ivec imul(ivec a, ivec b)
    ivec idiv(ivec i, lane_int divisor)
    ivec ixor(ivec a, ivec b)
    ivec idot(ivec x, ivec w, ivec sum)
    ivec iload_widened(const void* p)
    ivec isplat_int16(int value)
    ivec iadd_bytes(ivec a, ivec b)
    ivec vnarrow_above(vec a, vec b, vec c, vec d, int low)
    ivec imin_bytes(ivec a, ivec b)
    ivec vweave_above(vec a, vec b, vec c, vec d, int low)
    ivec idot_pairs(ivec x, ivec w, ivec sum)
    ivec izip_low(ivec a, ivec b)
    ivec izip_high(ivec a, ivec b)
    ivec ieven_bytes(ivec i, bint is_signed)
    ivec iodd_bytes(ivec i, bint is_signed)
    void istore_quarter(void* p, ivec i, int which)
    ivec idot_octets(ivec x, ivec w, ivec sum)
    ivec iload_octets(const void* a, const void* b)
    ivec isplat_bytes(int value)
    ivec iload_spread(const void* p)
    ivec iinsert_bytes(ivec quads, ivec spread, byte_slot slot)
    byte_slot byte_slot_of(int byte)

    ivec as_integers(vec v)
    vec as_reals(ivec i)
    vec vconvert(ivec i)
    ivec vround(vec v)
    vec vround_to_float32(vec v)
    vec vload_float32(const void* p)
    vec vload_half(const void* p)
    ivec iload_uint8(const void* p)
    ivec iload_int8(const void* p)
    vec vpack_half(vec v)
    vec vpack_int32(vec v)
    vec ipack_bytes(ivec i)

    vec vshuffle(vec a, vec b, ivec index)
    vec vshuffle_four(vec a, vec b, vec c, vec d, ivec index)
    vec vpermute(vec v, ivec index)
    vec vshift_in(vec a, vec b)
    ivec next_in_group(Py_ssize_t size)
    ivec lane_numbers()
    ivec even_lanes()
    vec veven_blocks(vec a, vec b, int block)
    vec vodd_blocks(vec a, vec b, int block)

    byte_vec bload(const void* p)
    void bstore(void* p, byte_vec c)
    byte_vec bzip_low(byte_vec a, byte_vec b)
    byte_vec bzip_high(byte_vec a, byte_vec b)
    byte_vec beven(byte_vec a, byte_vec b)
    byte_vec bodd(byte_vec a, byte_vec b)
    byte_vec bflip(byte_vec c, int bits)
    byte_vec bmax(byte_vec a, byte_vec b)
    ivec ilookup(const unsigned char* table, ivec i)
    ivec inarrow(ivec a, ivec b, ivec c, ivec d)
