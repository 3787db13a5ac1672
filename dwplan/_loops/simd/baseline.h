/* Any CPU: 16-byte vectors of the compiler's own, with every primitive from portable.h. */
#define VECTOR_BYTES 16
#define REGISTERS 16

#if defined(__SSE2__) && REAL_BYTES == 4
#include <emmintrin.h>
#define vsqrt _mm_sqrt_ps
#define pair_products(a, b) ((ivec)_mm_madd_epi16((__m128i)(a), (__m128i)(b)))
#define bmax(a, b) ((byte_vec)_mm_max_epu8((__m128i)(a), (__m128i)(b)))
#define inarrow(a, b, c, d) ((ivec)_mm_packus_epi16(_mm_packs_epi32((__m128i)(a), (__m128i)(b)), _mm_packs_epi32((__m128i)(c), (__m128i)(d))))
#endif
