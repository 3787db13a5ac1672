/* AVX2, FMA and F16C. portable.h documents each primitive and supplies the rest. */
#include <immintrin.h>

#define VECTOR_BYTES 32
#define REGISTERS 16

/* Masks cover whole words, so other lengths take the portable way. */
#define first_words(n) _mm256_cmpgt_epi32(_mm256_set1_epi32(n), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28))
#define vload_bytes(p, n) ((n) & 3 ? vcopy_in(p, n) : (vec)_mm256_maskload_ps((const float *)(p), first_words(n)))
#define vstore_bytes(p, v, n) ((n) & 3 ? vcopy_out(p, v, n) : _mm256_maskstore_ps((float *)(p), first_words(n), (__m256)(v)))
#define lanes_between(first, end) ((lane_mask)((lane_numbers() >= (lane_int)clamp_lane(first)) & (lane_numbers() < (lane_int)clamp_lane(end))))
#define lanes_within(positions, length) ({ ivec at = positions; (lane_mask)((at >= 0) & (at < (lane_int)(length))); })
typedef __m256i lane_mask;
#define vload_masked(p, mask, rest) ((vec)((ivec)_mm256_maskload_ps((const float *)(p), mask) | (~(ivec)(mask) & (ivec)(rest))))

#if REAL_BYTES == 8
#define vfma _mm256_fmadd_pd
#define vat_least(v, low) _mm256_max_pd(low, v)
#define vat_most(v, high) _mm256_min_pd(high, v)
#else
#define vbroadcast_run(p, count) ((count) == 2 ? (vec)_mm256_set1_pd(load_as(double, p)) : (vec)_mm256_broadcast_ps((const __m128 *)(p)))
#define vpermute(v, index) _mm256_permutevar8x32_ps(v, (__m256i)(index))
#define vadd_adjacent(a, b) ((vec)_mm256_permute4x64_pd((__m256d)add_sums(_mm256_shuffle_ps(a, b, 0x88), _mm256_shuffle_ps(a, b, 0xdd)), 0xd8))
#define vfma _mm256_fmadd_ps
#define vat_least(v, low) _mm256_max_ps(low, v)
#define vat_most(v, high) _mm256_min_ps(high, v)
#define vif_less(a, b, then, otherwise) _mm256_blendv_ps(otherwise, then, _mm256_cmp_ps(a, b, _CMP_LT_OQ))
#define vnearest(v) _mm256_round_ps(v, _MM_FROUND_TO_NEAREST_INT)
#define vfloor _mm256_floor_ps
#define vsqrt _mm256_sqrt_ps
#define vround(v) ((ivec)_mm256_cvtps_epi32(v))
#define iload_uint8(p) ((ivec)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(p))))
#define iload_int8(p) ((ivec)_mm256_cvtepi8_epi32(_mm_loadl_epi64((const __m128i *)(p))))
#define low_bytes(i) _mm256_shuffle_epi8((__m256i)(i), _mm256_set1_epi32(0x0c080400))
#define ipack_bytes(i) ((vec)_mm256_permutevar8x32_epi32(low_bytes(i), _mm256_set1_epi64x(4ll << 32)))
#define bmax(a, b) ((byte_vec)_mm_max_epu8((__m128i)(a), (__m128i)(b)))
#define inarrow(a, b, c, d) ((ivec)_mm256_permutevar8x32_epi32(_mm256_packus_epi16(_mm256_packs_epi32((__m256i)(a), (__m256i)(b)), _mm256_packs_epi32((__m256i)(c), (__m256i)(d))), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)))
/* A shuffle reads 16 entries, and gives 0 where the index has its top bit. Bits 4 to 6 pick the rest. */
#define lookup_16(p, i) _mm256_shuffle_epi8(_mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(p))), i)
#define lookup_32(p, i) (lookup_16(p, i) | lookup_16((p) + 128, (i) ^ _mm256_set1_epi8(-128)))
#define lookup_64(p, i) _mm256_blendv_epi8(lookup_32(p, i), lookup_32((p) + 16, i), _mm256_slli_epi16(i, 3))
#define lookup_128(p, i) _mm256_blendv_epi8(lookup_64(p, i), lookup_64((p) + 32, i), _mm256_slli_epi16(i, 2))
#define ilookup(table, i) ({ __m256i at = (__m256i)(i); (ivec)_mm256_blendv_epi8(lookup_128(table, at), lookup_128((table) + 64, at), _mm256_slli_epi16(at, 1)); })
#define halves_above(a, b, low) _mm256_subs_epi16(_mm256_packs_epi32(_mm256_cvtps_epi32(a), _mm256_cvtps_epi32(b)), _mm256_set1_epi16(low))
#define vnarrow_above(a, b, c, d, low) ((ivec)_mm256_permutevar8x32_epi32(_mm256_packus_epi16(halves_above(a, b, low), halves_above(c, d, low)), _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)))
#define istore_quarter(p, i, which) ({ __m128 half = (which) < 2 ? _mm256_castps256_ps128((__m256)(i)) : _mm256_extractf128_ps((__m256)(i), 1); (which) % 2 ? _mm_storeh_pi((__m64 *)(p), half) : _mm_storel_pi((__m64 *)(p), half); })
#define vweave_above(a, b, c, d, low) ((ivec)_mm256_shuffle_epi8(_mm256_packus_epi16(halves_above(a, c, low), halves_above(b, d, low)), _mm256_broadcastsi128_si256(_mm_setr_epi8(0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15))))
#define imin_bytes(a, b) ((ivec)_mm256_min_epu8((__m256i)(a), (__m256i)(b)))
#define izip_low(a, b) ((ivec)_mm256_unpacklo_epi16((__m256i)(a), (__m256i)(b)))
#define izip_high(a, b) ((ivec)_mm256_unpackhi_epi16((__m256i)(a), (__m256i)(b)))
#define even_signed_bytes(i) ((ivec)_mm256_maddubs_epi16(_mm256_set1_epi16(1), (__m256i)(i)))
#define iload_widened(p) ((ivec)_mm256_cvtepu8_epi16(_mm_loadu_si128((const __m128i *)(p))))
#define vload_half(p) _mm256_cvtph_ps(_mm_loadu_si128((const __m128i *)(p)))
#define vpack_half(v) ((vec)_mm256_castsi128_si256(_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)))
#define pair_products(a, b) ((ivec)_mm256_madd_epi16((__m256i)(a), (__m256i)(b)))
#define iload_spread(p) ((ivec)_mm256_set1_epi64x(load_as(int64_t, p)))
typedef struct { __m256i from, kept; } byte_slot; /* a shuffle that zeroes the other bytes, and their mask */
#define byte_slot_of(byte) ((byte_slot){(__m256i)~((255 - (words)lane_numbers()) << 8 * (byte)), _mm256_set1_epi32(~(255u << 8 * (byte)))})
#define iinsert_bytes(quads, spread, slot) ((ivec)(((__m256i)(quads) & (slot).kept) | _mm256_shuffle_epi8((__m256i)(spread), (slot).from)))
#ifdef __AVXVNNI__
#define idot(x, w, sum) ((ivec)_mm256_dpbusd_avx_epi32((__m256i)(sum), (__m256i)(x), (__m256i)(w)))
#define idot_pairs(x, w, sum) ((ivec)_mm256_dpwssd_avx_epi32((__m256i)(sum), (__m256i)(x), (__m256i)(w)))
#endif
#endif
