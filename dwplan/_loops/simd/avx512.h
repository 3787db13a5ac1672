/* AVX-512 F, BW, DQ and VL. portable.h documents each primitive and supplies the rest. */
#include <immintrin.h>

#define VECTOR_BYTES 64
#define REGISTERS 32

#define first_bytes(n) _bzhi_u64(~0ull, n)
#define vload_bytes(p, n) ((vec)_mm512_maskz_loadu_epi8(first_bytes(n), p))
#define vstore_bytes(p, v, n) _mm512_mask_storeu_epi8(p, first_bytes(n), (__m512i)(v))
#define lanes_between(first, end) (_bzhi_u32(~0u, clamp_lane(end)) & ~0u << clamp_lane(first))
typedef __mmask16 lane_mask;
#define in_mask_register(mask) ({ lane_mask kept = mask; __asm__("" : "+Yk"(kept)); kept; })
#define vstream(p, v) _mm512_stream_ps((float *)(p), (__m512)(v))

#if REAL_BYTES == 8
#define vload_masked(p, mask, rest) _mm512_mask_loadu_pd(rest, mask, p)
#define lanes_within(positions, length) in_mask_register(_mm512_cmplt_epu64_mask((__m512i)(positions), _mm512_set1_epi64(length)))
#define vfma _mm512_fmadd_pd
#define vat_least(v, low) _mm512_max_pd(low, v)
#define vat_most(v, high) _mm512_min_pd(high, v)
#define vmax(a, b) _mm512_mask_max_pd(a, _mm512_cmp_pd_mask(a, a, _CMP_ORD_Q), a, b)
#define vmin(a, b) _mm512_mask_min_pd(a, _mm512_cmp_pd_mask(a, a, _CMP_ORD_Q), a, b)
#define vscale _mm512_scalef_pd
#else
#define vload_masked(p, mask, rest) _mm512_mask_loadu_ps(rest, mask, p)
#define lanes_within(positions, length) in_mask_register(_mm512_cmplt_epu32_mask((__m512i)(positions), _mm512_set1_epi32(length)))
#define veven_blocks(a, b, block) ((block) == 1 ? _mm512_mask_moveldup_ps(a, 0xaaaa, b) : (block) == 2 ? _mm512_shuffle_ps(a, b, 0x44) : (block) == 4 ? _mm512_mask_shuffle_f32x4(a, 0xf0f0, b, b, 0xa0) : _mm512_shuffle_f32x4(a, b, 0x44))
#define vodd_blocks(a, b, block) ((block) == 1 ? _mm512_mask_movehdup_ps(b, 0x5555, a) : (block) == 2 ? _mm512_shuffle_ps(a, b, 0xee) : (block) == 4 ? _mm512_mask_shuffle_f32x4(b, 0x0f0f, a, a, 0xf5) : _mm512_shuffle_f32x4(a, b, 0xee))
#define vbroadcast_run(p, count) ((count) == 2 ? (vec)_mm512_set1_pd(load_as(double, p)) : (vec)_mm512_broadcast_f32x4(_mm_loadu_ps((const float *)(p))))
#define vpermute(v, index) _mm512_permutexvar_ps((__m512i)(index), v)
#define vshift_in(a, b) ((vec)_mm512_alignr_epi32((__m512i)(b), (__m512i)(a), 1))
#define vfma _mm512_fmadd_ps
#define vat_least(v, low) _mm512_max_ps(low, v)
#define vat_most(v, high) _mm512_min_ps(high, v)
#define vmax(a, b) _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b)
#define vmin(a, b) _mm512_mask_min_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b)
#define vif_less(a, b, then, otherwise) _mm512_mask_mov_ps(otherwise, _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ), then)
#define vnearest(v) _mm512_roundscale_ps(v, _MM_FROUND_TO_NEAREST_INT)
#define vfloor(v) _mm512_roundscale_ps(v, _MM_FROUND_FLOOR)
#define vsqrt _mm512_sqrt_ps
#define vscale _mm512_scalef_ps
#define vround(v) ((ivec)_mm512_cvtps_epi32(v))
#define iload_uint8(p) ((ivec)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)(p))))
#define iload_int8(p) ((ivec)_mm512_cvtepi8_epi32(_mm_loadu_si128((const __m128i *)(p))))
#define ipack_bytes(i) ((vec)_mm512_castsi128_si512(_mm512_cvtepi32_epi8((__m512i)(i))))
#define bmax(a, b) ((byte_vec)_mm_max_epu8((__m128i)(a), (__m128i)(b)))
#define inarrow(a, b, c, d) ((ivec)_mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), _mm512_packus_epi16(_mm512_packs_epi32((__m512i)(a), (__m512i)(b)), _mm512_packs_epi32((__m512i)(c), (__m512i)(d)))))
/* A shuffle reads 16 entries. The high four bits of each index pick among those. */
#define sixteen_entries(p) _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)(p)))
#define has_bit(i, bit) _mm512_test_epi8_mask(i, _mm512_set1_epi8(bit))
#define lookup_32(p, i) _mm512_mask_shuffle_epi8(_mm512_shuffle_epi8(sixteen_entries(p), (i) & _mm512_set1_epi8(15)), has_bit(i, 16), sixteen_entries((p) + 16), (i) & _mm512_set1_epi8(15))
#define lookup_64(p, i) _mm512_mask_blend_epi8(has_bit(i, 32), lookup_32(p, i), lookup_32((p) + 32, i))
#define lookup_128(p, i) _mm512_mask_blend_epi8(has_bit(i, 64), lookup_64(p, i), lookup_64((p) + 64, i))
#define ilookup(table, i) ({ __m512i at = (__m512i)(i); (ivec)_mm512_mask_blend_epi8(has_bit(at, -128), lookup_128(table, at), lookup_128((table) + 128, at)); })
#define halves_above(a, b, low) _mm512_subs_epi16(_mm512_packs_epi32(_mm512_cvtps_epi32(a), _mm512_cvtps_epi32(b)), _mm512_set1_epi16(low))
#define vnarrow_above(a, b, c, d, low) ((ivec)_mm512_permutexvar_epi32(_mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15), _mm512_packus_epi16(halves_above(a, b, low), halves_above(c, d, low))))
#define quarter_of(i, which) _mm512_extracti32x4_epi32((__m512i)(i), which)
#define istore_quarter(p, i, which) _mm_storeu_si128((__m128i *)(p), (which) == 0 ? _mm512_castsi512_si128((__m512i)(i)) : (which) == 1 ? quarter_of(i, 1) : (which) == 2 ? quarter_of(i, 2) : quarter_of(i, 3))
#define vload_half(p) _mm512_cvtph_ps(_mm256_loadu_si256((const __m256i *)(p)))
#define vpack_half(v) ((vec)_mm512_castsi256_si512(_mm512_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT)))
#define iload_spread(p) ((ivec)_mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)(p))))
typedef __mmask64 byte_slot; /* hidden from the compiler, which would rebuild it at each use */
#define byte_slot_of(byte) ({ byte_slot slot = 0x1111111111111111ull << (byte); __asm__("" : "+k"(slot)); slot; })
#define iinsert_bytes(quads, spread, slot) ((ivec)_mm512_mask_shuffle_epi8((__m512i)(quads), slot, (__m512i)(spread), (__m512i)(lane_numbers() * 0x01010101)))
#define vweave_above(a, b, c, d, low) ((ivec)_mm512_shuffle_epi8(_mm512_packus_epi16(halves_above(a, c, low), halves_above(b, d, low)), _mm512_broadcast_i32x4(_mm_setr_epi8(0, 8, 1, 9, 2, 10, 3, 11, 4, 12, 5, 13, 6, 14, 7, 15))))
#define imin_bytes(a, b) ((ivec)_mm512_min_epu8((__m512i)(a), (__m512i)(b)))
#define izip_low(a, b) ((ivec)_mm512_unpacklo_epi16((__m512i)(a), (__m512i)(b)))
#define izip_high(a, b) ((ivec)_mm512_unpackhi_epi16((__m512i)(a), (__m512i)(b)))
#define even_signed_bytes(i) ((ivec)_mm512_maddubs_epi16(_mm512_set1_epi16(1), (__m512i)(i)))
#ifdef __AVX512VNNI__
#define idot_pairs(x, w, sum) ((ivec)_mm512_dpwssd_epi32((__m512i)(sum), (__m512i)(x), (__m512i)(w)))
#define idot(x, w, sum) ((ivec)_mm512_dpbusd_epi32((__m512i)(sum), (__m512i)(x), (__m512i)(w)))
#endif
#endif
