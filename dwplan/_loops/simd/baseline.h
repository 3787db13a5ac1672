/* Any CPU: 16-byte vectors of the compiler's own, with every primitive from portable.h. */
#define VECTOR_BYTES 16
#define REGISTERS 16

#if defined(__SSE2__) && REAL_BYTES == 4
#include <emmintrin.h>
#define vsqrt _mm_sqrt_ps
#define pair_products(a, b) ((ivec)_mm_madd_epi16((__m128i)(a), (__m128i)(b)))
#define halves_above(a, b, low) _mm_subs_epi16(_mm_packs_epi32(_mm_cvtps_epi32(a), _mm_cvtps_epi32(b)), _mm_set1_epi16(low))
#define vnarrow_above(a, b, c, d, low) ((ivec)_mm_packus_epi16(halves_above(a, b, low), halves_above(c, d, low)))
#define vweave_above(a, b, c, d, low) ({ __m128i apart = _mm_packus_epi16(halves_above(a, c, low), halves_above(b, d, low)); (ivec)_mm_unpacklo_epi8(apart, _mm_srli_si128(apart, 8)); })
#define imin_bytes(a, b) ((ivec)_mm_min_epu8((__m128i)(a), (__m128i)(b)))
#define izip_low(a, b) ((ivec)_mm_unpacklo_epi16((__m128i)(a), (__m128i)(b)))
#define izip_high(a, b) ((ivec)_mm_unpackhi_epi16((__m128i)(a), (__m128i)(b)))
#define iload_widened(p) ((ivec)_mm_unpacklo_epi8(_mm_loadl_epi64((const __m128i *)(p)), _mm_setzero_si128()))
#define bmax(a, b) ((byte_vec)_mm_max_epu8((__m128i)(a), (__m128i)(b)))
#define inarrow(a, b, c, d) ((ivec)_mm_packus_epi16(_mm_packs_epi32((__m128i)(a), (__m128i)(b)), _mm_packs_epi32((__m128i)(c), (__m128i)(d))))
#endif
