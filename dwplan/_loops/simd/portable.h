/* The vector vocabulary, in the vector extensions of GCC and Clang.
 * The instruction set's header comes first and replaces what its CPU does better. */
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include ISA_HEADER

#if REAL_BYTES == 8
typedef double real;
typedef int64_t lane_int;
#define FRACTION_BITS 52
#define EXPONENT_BIAS 1023
#else
typedef float real;
typedef int32_t lane_int;
#define FRACTION_BITS 23
#define EXPONENT_BIAS 127
#endif

#define CACHE_LINE 64
#define LANES (VECTOR_BYTES / REAL_BYTES)
#define BYTE_OPERANDS (OPERAND_BYTES == 1)
#define QUADS (PRODUCTS_PER_LANE == 4)
#define WIDENS (PRODUCTS_PER_LANE == 2)
#define FACTOR_BYTES (REAL_BYTES / PRODUCTS_PER_LANE)
#define VECTOR(type, lanes) type __attribute__((vector_size(sizeof(type) * (lanes))))
#define PRIMITIVE static inline __attribute__((always_inline, unused))

typedef VECTOR(real, LANES) vec;
typedef VECTOR(lane_int, LANES) ivec;
typedef VECTOR(uint32_t, VECTOR_BYTES / 4) words;
typedef VECTOR(uint16_t, VECTOR_BYTES / 2) halves;
typedef VECTOR(int16_t, VECTOR_BYTES / 2) signed_halves;
typedef VECTOR(int32_t, LANES) int32_lanes;
typedef VECTOR(float, LANES) float_lanes;
typedef VECTOR(uint8_t, LANES) uint8_lanes;
typedef VECTOR(int8_t, LANES) int8_lanes;
typedef vec loose_vec __attribute__((aligned(1), may_alias));
typedef uint32_t loose_word __attribute__((aligned(1), may_alias));

/* Memory. No address needs alignment, and nothing beyond the stated bytes is touched. */
#define vload(p) ((vec)*(const loose_vec *)(p))
#define vstore(p, v) (*(loose_vec *)(p) = (v))
#define vbroadcast(p) (INTEGER_SUMS ? (vec)isplat(load_as(int32_t, p)) : vsplat(load_as(real, p)))
#ifdef vbroadcast_run /* two or four reals, over and over */
#define BROADCASTS_RUNS 1
#else
#define BROADCASTS_RUNS 0
#define vbroadcast_run(p, count) (__builtin_trap(), vsplat(0))
#endif
#define load_as(type, p) ({ type loaded; memcpy(&loaded, p, sizeof loaded); loaded; })
#define as_low_bytes(value) ({ __auto_type low = (value); vcopy_in(&low, sizeof low); })
PRIMITIVE vec vcopy_in(const void *p, size_t n) { vec v = {0}; memcpy(&v, p, n); return v; }
PRIMITIVE void vcopy_out(void *p, vec v, size_t n) { memcpy(p, &v, n); }
#ifndef vload_bytes /* the first n bytes of a vector, where n is known only at run time */
#define vload_bytes vcopy_in
#define vstore_bytes vcopy_out
#endif
PRIMITIVE int clamp_lane(ptrdiff_t lane) { return lane < 0 ? 0 : lane > LANES ? LANES : lane; }
#ifdef vload_masked /* the lanes in a mask from memory, and the others from `rest` */
#define MASKS 1
#else
#define MASKS 0
typedef struct { int first, end; } lane_mask;
#define lanes_within(positions, length) ((void)(length), (lane_mask){0}) /* only loops with masks ask */
#define lanes_between(first, end) ((lane_mask){clamp_lane(first), clamp_lane(end)})
PRIMITIVE vec vload_masked(const char *p, lane_mask m, vec rest) { if (m.end - m.first == LANES) return vload(p); if (m.first < m.end) memcpy((real *)&rest + m.first, p + m.first * REAL_BYTES, (m.end - m.first) * REAL_BYTES); return rest; }
#endif
#ifdef vstream /* store a whole, aligned cache line without reading it or keeping it */
#define STREAMS 1
#else
#define STREAMS 0
#define vstream vstore
#endif
#define prefetch(p) __builtin_prefetch(p, 0, 3)
#define prefetch_far(p) __builtin_prefetch(p, 0, 2) /* only as near as the second cache */
/* A vector of the addresses first, first + step, ... */
#define ADDRESSES (VECTOR_BYTES / 8)
typedef VECTOR(int64_t, ADDRESSES) addresses;
PRIMITIVE addresses addresses_from(const char *first, ptrdiff_t step) { addresses a = {0}; for (int i = 0; i < ADDRESSES; i++) a[i] = i; return a * step + (int64_t)first; }
#define addresses_add(a, bytes) ((a) + (int64_t)(bytes))
#define store_addresses(p, a) vstore(p, (vec)(a))
/* p + step. Hiding the sum stops the compiler from tabulating, then spilling, every offset. */
PRIMITIVE char *advance(const char *p, ptrdiff_t step) { p += step; __asm__("" : "+r"(p)); return (char *)p; }
/* The same mask, hidden so that its bits are tested where they are used and not kept apart. */
PRIMITIVE unsigned opaque(unsigned mask) { __asm__ volatile("" : "+r"(mask)); return mask; }
/* The compiler moves no instruction across this, so loads that it would hoist take no registers. */
#define keep_order() __asm__ volatile("")
/* The same vector, in a register, so that it is loaded once and not by each of its users. */
#ifdef __x86_64__
PRIMITIVE vec vkeep(vec v) { __asm__("" : "+v"(v)); return v; }
PRIMITIVE ivec ikeep(ivec i) { __asm__("" : "+v"(i)); return i; }
#else
#define vkeep(v) (v)
#define ikeep(i) (i)
#endif

/* Arithmetic. The clamps pass NaN on. */
PRIMITIVE vec vsplat(real value) { return value - (vec){0}; }
PRIMITIVE ivec isplat(lane_int value) { return value + (ivec){0}; }
#define vadd(a, b) ((a) + (b))
#define vsub(a, b) ((a) - (b))
#define vmul(a, b) ((a) * (b))
#define vdiv(a, b) ((a) / (b))
#define iadd(a, b) ((a) + (b))
#define isub(a, b) ((a) - (b))
#define ihalve(i) ((i) >> 1)
/* Of whatever the lanes hold: sums, or the factors of matrix products. */
#define add_sums(a, b) (INTEGER_SUMS ? (vec)((words)(a) + (words)(b)) : (vec)(a) + (vec)(b))
#define add_factors(a, b) (WIDENS ? (vec)((halves)(a) + (halves)(b)) : (a) + (b))
#define sub_factors(a, b) (WIDENS ? (vec)((halves)(a) - (halves)(b)) : (a) - (b))
#define iwrap(i, length) ((i) - (((i) >= (lane_int)(length)) & (lane_int)(length))) /* once */
#define icount_from(count, first) ((count) - (lane_numbers() >= (lane_int)(first))) /* 1 more in those lanes */
#define imul(a, b) ((a) * (b))
#define idiv(i, divisor) ((i) / (lane_int)(divisor))
#define ixor(a, b) ((a) ^ (b))
#define vselect(mask, a, b) ((vec)(((ivec)(mask) & (ivec)(a)) | (~(ivec)(mask) & (ivec)(b))))
#ifndef vfma
#define vfma(a, b, sum) ((a) * (b) + (sum))
#define vat_least(v, low) vselect((v) < (low), low, v)
#define vat_most(v, high) vselect((v) > (high), high, v)
#endif
/* Adding ROUNDER leaves a small value's nearest integer, ties to even, in the low bits. */
#define ROUNDER ((real)(3ll << (FRACTION_BITS - 1)))
/* 2**n, for a whole n in the range of normal exponents, given as n + ROUNDER. */
#define vpower_of_two(rounded) ((vec)((((ivec)(rounded) + EXPONENT_BIAS) & (2 * EXPONENT_BIAS + 1)) << FRACTION_BITS))
#define vexponent(v) vconvert(((ivec)(v) >> FRACTION_BITS) - EXPONENT_BIAS) /* floor(log2 v), for a positive normal v */
#define vnegate(v) (-(v))
#define vabs(v) ((vec)((ivec)(v) & ~(ivec)vsplat(-0.0)))
#define vcopysign(v, sign) vselect(vsplat(-0.0), sign, v)
#ifndef vif_less /* in each lane, a < b ? then : otherwise. A NaN in a or b gives otherwise */
#define vif_less(a, b, then, otherwise) vselect((a) < (b), then, otherwise)
#endif
#ifndef vmax /* NaN if either is. All bits set is a NaN */
#define vmax(a, b) ((vec)((ivec)vat_least(b, a) | (ivec)((a) != (a))))
#define vmin(a, b) ((vec)((ivec)vat_most(b, a) | (ivec)((a) != (a))))
#endif
#define vnan_to_zero(v) ((vec)((ivec)(v) & (ivec)((v) == (v))))
#ifndef vfloor /* ties go to even. From 2**FRACTION_BITS on, every real is whole */
PRIMITIVE vec vnearest(vec v) { vec whole = vsplat(1ll << FRACTION_BITS); return vif_less(vabs(v), whole, vcopysign(vabs(v) + whole - whole, v), v); }
PRIMITIVE vec vfloor(vec v) { vec near = vnearest(v); return vif_less(v, near, near - 1, near); }
#endif
#ifndef vsqrt
PRIMITIVE vec vsqrt(vec v) { for (int i = 0; i < LANES; i++) v[i] = __builtin_sqrt(v[i]); return v; }
#endif
#ifndef vscale /* v * 2**n for a whole n, in two halves so that each is a normal number */
PRIMITIVE vec vscale(vec v, vec n) { vec half = n * (real)0.5 + ROUNDER; return v * vpower_of_two(half) * vpower_of_two(n - (half - ROUNDER) + ROUNDER); }
#endif

/* Conversions. A pack leaves its result in the first bytes of a vector. */
#if !defined(__clang__) && __GNUC__ < 9 /* which lacks the built-in */
#define __builtin_convertvector(v, type) ({ __auto_type from = (v); type to = {0}; if (__builtin_types_compatible_p(__typeof__(from), type)) memcpy(&to, &from, sizeof to); else for (int lane = 0; lane < LANES; lane++) to[lane] = from[lane]; to; })
#endif
#define as_integers(v) ((ivec)(v))
#define as_reals(i) ((vec)(i))
#define vconvert(i) __builtin_convertvector(i, vec)
#define vround_to_float32(v) vconvert(__builtin_convertvector(v, float_lanes))
#define vload_float32(p) vconvert(load_as(float_lanes, p))
#define vpack_int32(v) as_low_bytes(__builtin_convertvector(v, int32_lanes))
#ifndef vround
#define vround(v) ((ivec)((v) + ROUNDER) - (ivec)vsplat(ROUNDER))
#define iload_uint8(p) __builtin_convertvector(load_as(uint8_lanes, p), ivec)
#define iload_int8(p) __builtin_convertvector(load_as(int8_lanes, p), ivec)
#define ipack_bytes(i) as_low_bytes(__builtin_convertvector(i, uint8_lanes))
#endif
#ifdef vload_half
#define CONVERTS_HALF 1
#else
#define CONVERTS_HALF 0
#define vload_half(p) (__builtin_trap(), vsplat(0))
#define vpack_half(v) (__builtin_trap(), v)
#endif

/* Lane i of the result is lane index[i] of a and b laid end to end. */
#ifdef __clang__
PRIMITIVE vec vshuffle(vec a, vec b, ivec index) { vec v; _Pragma("unroll") for (int i = 0; i < LANES; i++) v[i] = (index[i] & LANES ? b : a)[index[i] % LANES]; return v; }
#else
PRIMITIVE vec vshuffle(vec a, vec b, ivec index) { return __builtin_shuffle(a, b, index); }
#endif
#ifndef vpermute /* the same within one vector */
PRIMITIVE vec vpermute(vec v, ivec index) { return vshuffle(v, v, index); }
#endif
PRIMITIVE ivec lane_numbers(void) { ivec i = {0}; for (int lane = 0; lane < LANES; lane++) i[lane] = lane; return i; }
/* The same as vshuffle, of four vectors. */
#define vshuffle_four(a, b, c, d, index) vselect((index) < 2 * LANES, vshuffle(a, b, (index) & (2 * LANES - 1)), vshuffle(c, d, (index) & (2 * LANES - 1)))
#ifndef vshift_in /* a without its first lane, and then the first lane of b */
#define vshift_in(a, b) vshuffle(a, b, lane_numbers() + 1)
#endif
#define even_lanes() (lane_numbers() * 2)
#ifndef vadd_adjacent /* each even lane of a, and then of b, plus the lane after it */
PRIMITIVE vec vadd_adjacent(vec a, vec b) { return add_sums(vshuffle(a, b, even_lanes()), vshuffle(a, b, even_lanes() + 1)); }
#endif
/* The next lane, cyclically, within groups of a power of two. */
#define next_in_group(size) ((lane_numbers() & -(lane_int)(size)) | ((lane_numbers() + 1) & (lane_int)((size) - 1)))
/* The even blocks of a and b in turn, and their odd blocks: one step of a transpose. */
#ifndef veven_blocks
#define even_block_lanes(block) (lane_numbers() + ((ivec)((lane_numbers() & (block)) != 0) & (LANES - (block))))
#define veven_blocks(a, b, block) vshuffle(a, b, even_block_lanes(block))
#define vodd_blocks(a, b, block) vshuffle(a, b, even_block_lanes(block) + (block))
#endif

/* 8-bit dot products: each 32-bit lane adds up the products of its four bytes, exactly.
 * Weights are signed, and inputs unsigned unless DOT_INPUT_SIGNED.
 * Without an instruction for that, both are widened, and a lane holds two int16. */
#ifndef DOT_INPUT_SIGNED
#define DOT_INPUT_SIGNED 0
#endif
#ifndef pair_products
#define low_half(a) ((ivec)((words)(a) << 16) >> 16)
#define pair_products(a, b) (low_half(a) * low_half(b) + ((ivec)(a) >> 16) * ((ivec)(b) >> 16))
#endif
#ifdef idot
#define HAS_DOT_INSTRUCTION 1
#else
#define HAS_DOT_INSTRUCTION 0
#define idot(x, w, sum) ((ivec)vkeep((vec)((sum) + pair_products(x, w))))
#endif
#ifndef idot_pairs /* two int16 in each lane, on any instruction set */
#define idot_pairs(x, w, sum) ((sum) + pair_products(x, w))
#endif
#ifndef iload_widened /* half a vector of uint8, as int16 */
#define iload_widened(p) ({ halves all = {0}; for (int lane = 0; lane < 2 * LANES; lane++) all[lane] = ((const uint8_t *)(p))[lane]; (ivec)all; })
#endif
#define isplat_int16(value) ((ivec)((uint16_t)(value) + (halves){0}))
#define iadd_bytes(a, b) ((ivec)((VECTOR(uint8_t, VECTOR_BYTES))(a) + (VECTOR(uint8_t, VECTOR_BYTES))(b)))
#ifdef idot_octets /* x and w hold two octets each. Lane 2i + j adds the dot product of x's ith and w's jth */
#define OCTETS 1
#else
#define OCTETS 0
#define idot_octets(x, w, sum) (__builtin_trap(), (x) + (w) + (sum))
#define iload_octets(a, b) (__builtin_trap(), isplat((a) - (b)))
#endif
#define isplat_bytes(value) ((ivec)((uint32_t)(value) * 0x01010101u + (words){0}))
#ifndef iinsert_bytes /* load LANES bytes in any arrangement, then put one into the same byte of each lane */
typedef int byte_slot;
#define byte_slot_of(byte) (byte)
#define iload_spread iload_uint8
#define iinsert_bytes(quads, spread, slot) ((ivec)(((words)(quads) & ~(255u << 8 * (slot))) | ((words)(spread) & 255) << 8 * (slot)))
#endif

/* Bytes. Shuffles of them take 16 at a time, which no instruction set splits into halves. */
#define BYTE_LANES 16
typedef VECTOR(uint8_t, BYTE_LANES) byte_vec;
#define bload(p) load_as(byte_vec, p)
PRIMITIVE void bstore(void *p, byte_vec c) { memcpy(p, &c, BYTE_LANES); }
#ifdef __clang__
#define bshuffle __builtin_shufflevector
#else
#define bshuffle(a, b, ...) __builtin_shuffle(a, b, (byte_vec){__VA_ARGS__})
#endif
/* The bytes of a and b in turn, and the reverse. */
#define bzip_low(a, b) bshuffle(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23)
#define bzip_high(a, b) bshuffle(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)
#define beven(a, b) bshuffle(a, b, 0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30)
#define bodd(a, b) bshuffle(a, b, 1, 3, 5, 7, 9, 11, 13, 15, 17, 19, 21, 23, 25, 27, 29, 31)
#define bflip(c, bits) ((c) ^ (uint8_t)(bits))
#ifndef bmax
PRIMITIVE byte_vec bmax(byte_vec a, byte_vec b) { byte_vec more = (byte_vec)(a > b); return (more & a) | (~more & b); }
#endif
#ifdef ilookup /* table[byte], for each byte of a vector */
#define LOOKS_UP 1
#else
#define LOOKS_UP 0
#define ilookup(table, i) (__builtin_trap(), i)
#endif
#ifndef inarrow /* the lanes of four vectors as bytes, saturated to 0 and 255 */
PRIMITIVE ivec inarrow(ivec a, ivec b, ivec c, ivec d) { ivec all[] = {a, b, c, d}; VECTOR(uint8_t, VECTOR_BYTES) v = {0}; for (int i = 0; i < 4 * LANES; i++) { lane_int x = all[i / LANES][i % LANES]; v[i] = x < 0 ? 0 : x > 255 ? 255 : x; } return (ivec)v; }
#endif
#ifndef vnarrow_above /* four vectors of at most low + 255, as bytes: rounded, less `low`, and at least 0 */
#define rounded_above(v, low) (vround(vat_least(v, vsplat(low))) - (low))
#define vnarrow_above(a, b, c, d, low) inarrow(rounded_above(a, low), rounded_above(b, low), rounded_above(c, low), rounded_above(d, low))
#endif
#ifndef istore_quarter /* the LANES bytes that came from one of those four */
#define istore_quarter(p, i, which) (*(loose_word *)(p) = ((words)(i))[which])
#endif

/* Widening without moving bytes from one block of 16 to another, and the way back. */
#ifndef izip_low /* in each block, the first four int16 of a and of b in turn, and their last four */
PRIMITIVE ivec izip_from(ivec a, ivec b, int first) { halves h = {0}; for (int i = 0; i < 2 * LANES; i++) h[i] = ((halves)(i % 2 ? b : a))[i / 8 * 8 + first + i % 8 / 2]; return (ivec)h; }
#define izip_low(a, b) izip_from(a, b, 0)
#define izip_high(a, b) izip_from(a, b, 4)
#endif
#ifndef even_signed_bytes
#define even_signed_bytes(i) ((ivec)((signed_halves)((halves)(i) << 8) >> 8))
#endif
#define ieven_bytes(i, is_signed) ((is_signed) ? even_signed_bytes(i) : (ivec)((halves)(i) & 255)) /* as int16 */
#define iodd_bytes(i, is_signed) ((is_signed) ? (ivec)((signed_halves)(i) >> 8) : (ivec)((halves)(i) >> 8))
#ifndef imin_bytes /* as uint8 */
PRIMITIVE ivec imin_bytes(ivec a, ivec b) { ivec less = (ivec)((VECTOR(uint8_t, VECTOR_BYTES))a < (VECTOR(uint8_t, VECTOR_BYTES))b); return (ivec)vselect(less, a, b); }
#endif
#ifndef vweave_above /* as vnarrow_above, of any size that fits int32, saturated. Each block has a and b in turn, and then c and d */
#define within_byte(v, low) vat_most(v, vsplat((low) + 255))
PRIMITIVE ivec vweave_above(vec a, vec b, vec c, vec d, int low) { VECTOR(uint8_t, VECTOR_BYTES) apart = (__typeof__(apart))vnarrow_above(within_byte(a, low), within_byte(b, low), within_byte(c, low), within_byte(d, low), low), v = {0}; for (int i = 0; i < VECTOR_BYTES; i++) v[i] = apart[(i / 8 % 2 * 2 + i % 2) * LANES + i / 16 * 4 + i % 8 / 2]; return (ivec)v; }
#endif
