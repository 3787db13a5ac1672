/* Stands in for <immintrin.h>, and gives AVX-512 and AVX-VNNI to a CPU that has only AVX2.
 * SIMDe supplies most intrinsics. Those here are ones that it lacks, or gives other results for. */
#include_next <immintrin.h>

#if !defined(EMULATED_IMMINTRIN_H) && (defined(WANTS_AVX512F) || defined(WANTS_AVXVNNI))
#define EMULATED_IMMINTRIN_H
#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE
#include <math.h>
#include <simde/x86/avx512.h>

/* SIMDe would take these for the real thing, so they are defined after it. */
#ifdef WANTS_AVX512VNNI
#define __AVX512VNNI__ 1
#endif
#ifdef WANTS_AVXVNNI
#define __AVXVNNI__ 1
#endif

#define _mm256_dpbusd_avx_epi32 simde_mm256_dpbusd_epi32
#define _mm256_dpwssd_avx_epi32 simde_mm256_dpwssd_epi32

#define EMULATED static __attribute__((unused))
#define LANES_OF(type, bytes) type __attribute__((vector_size(bytes)))
/* 64 bytes whose lane `at` is the expression. */
#define by_lane(type, ...) ({ LANES_OF(type, 64) made; for (int at = 0; at < (int)(64 / sizeof(type)); at++) made[at] = (__VA_ARGS__); made; })
#define lane_of(type, v, at) (((LANES_OF(type, sizeof(v)))(v))[at])

/* Memory outside the mask is not touched, since it may be unmapped. */
EMULATED __m512i masked_load(__m512i rest, uint64_t mask, const void *p, int size) { for (; mask; mask &= mask - 1) { int at = __builtin_ctzll(mask) * size; memcpy((char *)&rest + at, (const char *)p + at, size); } return rest; }
EMULATED void masked_store(void *p, uint64_t mask, __m512i v, int size) { for (; mask; mask &= mask - 1) { int at = __builtin_ctzll(mask) * size; memcpy((char *)p + at, (char *)&v + at, size); } }
#define _mm512_maskz_loadu_epi8(mask, p) masked_load((__m512i){0}, mask, p, 1)
#define _mm512_mask_loadu_ps(rest, mask, p) ((__m512)masked_load((__m512i)(rest), (__mmask16)(mask), p, 4))
#define _mm512_mask_loadu_pd(rest, mask, p) ((__m512d)masked_load((__m512i)(rest), (__mmask8)(mask), p, 8))
#define _mm512_mask_storeu_epi8(p, mask, v) masked_store(p, mask, v, 1)
EMULATED void stream_ps(float *p, __m512 v) { if ((uintptr_t)p % 64) __builtin_trap(); memcpy(p, &v, 64); }
#define _mm512_stream_ps stream_ps

#define _mm512_cmplt_epu32_mask(a, b) ((__mmask16)~_mm512_cmpge_epu32_mask(a, b))
#define _mm512_cmplt_epu64_mask(a, b) ((__mmask8)~_mm512_cmpge_epu64_mask(a, b))

EMULATED __m512i alignr_epi32(__m512i high, __m512i low, int n) { return (__m512i)by_lane(int32_t, lane_of(int32_t, at + n % 16 < 16 ? low : high, (at + n) % 16)); }
EMULATED __m512 shuffle_f32x4(__m512 a, __m512 b, int choice) { return by_lane(float, (at < 8 ? a : b)[(choice >> at / 4 * 2 & 3) * 4 + at % 4]); }
#define _mm512_alignr_epi32 alignr_epi32
#undef _mm512_shuffle_f32x4
#undef _mm512_mask_shuffle_f32x4
#define _mm512_shuffle_f32x4 shuffle_f32x4
#define _mm512_mask_shuffle_f32x4(rest, mask, a, b, choice) _mm512_mask_mov_ps(rest, mask, shuffle_f32x4(a, b, choice))
#define _mm512_mask_moveldup_ps(rest, mask, v) _mm512_mask_mov_ps(rest, mask, by_lane(float, (v)[at & ~1]))
#define _mm512_mask_movehdup_ps(rest, mask, v) _mm512_mask_mov_ps(rest, mask, by_lane(float, (v)[at | 1]))

EMULATED __m512i cvtps_epi32(__m512 v) { return (__m512i)by_lane(int32_t, _mm_cvtss_si32(_mm_set_ss(v[at]))); }
EMULATED __m512 cvtph_ps(__m256i v) { return by_lane(float, _cvtsh_ss(lane_of(uint16_t, v, at))); }
EMULATED __m256i cvtps_ph(__m512 v) { LANES_OF(uint16_t, 32) h; for (int at = 0; at < 16; at++) h[at] = _cvtss_sh(v[at], _MM_FROUND_TO_NEAREST_INT); return (__m256i)h; }
#define convert_lanes(v, from, to, lanes) __builtin_convertvector((LANES_OF(from, sizeof(from) * lanes))(v), LANES_OF(to, sizeof(to) * lanes))
#define _mm512_cvtps_epi32 cvtps_epi32
#define _mm512_cvtph_ps cvtph_ps
#define _mm512_cvtps_ph(v, rounding) ({ _Static_assert((rounding) == _MM_FROUND_TO_NEAREST_INT, "not emulated"); cvtps_ph(v); })
#define _mm512_cvtepi8_epi32(v) ((__m512i)convert_lanes(v, int8_t, int32_t, 16))
#define _mm512_cvtepu8_epi32(v) ((__m512i)convert_lanes(v, uint8_t, int32_t, 16))
#define _mm512_cvtepi32_epi8(v) ((__m128i)convert_lanes(v, int32_t, int8_t, 16))

/* SIMDe's flushes subnormals, and overflows where only 2**n does. */
EMULATED double scaled(double v, double n) { return isnan(n) ? n : ldexp(v, fmin(fmax(floor(n), -4096), 4096)); }
EMULATED __m512 scalef_ps(__m512 v, __m512 n) { return by_lane(float, scaled(v[at], n[at])); }
EMULATED __m512d scalef_pd(__m512d v, __m512d n) { return by_lane(double, scaled(v[at], n[at])); }
#undef _mm512_scalef_ps
#undef _mm512_scalef_pd
#define _mm512_scalef_ps scalef_ps
#define _mm512_scalef_pd scalef_pd

/* Empty assembly only steers the optimiser, and names registers that AVX2 lacks. */
#define __asm__(...) ((void)0)
#endif
