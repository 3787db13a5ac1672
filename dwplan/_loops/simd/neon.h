/* 64-bit Arm. portable.h documents each primitive and supplies the rest. */
#include <arm_neon.h>

#define VECTOR_BYTES 16
#define REGISTERS 32

#if REAL_BYTES == 8
#define vfma(a, b, sum) ((vec)vfmaq_f64((float64x2_t)(sum), (float64x2_t)(a), (float64x2_t)(b)))
#define vat_least(v, low) ((vec)vmaxq_f64((float64x2_t)(v), (float64x2_t)(low)))
#define vat_most(v, high) ((vec)vminq_f64((float64x2_t)(v), (float64x2_t)(high)))
#else
#define vfma(a, b, sum) ((vec)vfmaq_f32((float32x4_t)(sum), (float32x4_t)(a), (float32x4_t)(b)))
#define vat_least(v, low) ((vec)vmaxq_f32((float32x4_t)(v), (float32x4_t)(low)))
#define vat_most(v, high) ((vec)vminq_f32((float32x4_t)(v), (float32x4_t)(high)))
#define vmax vat_least
#define vmin vat_most
#define vnearest(v) ((vec)vrndnq_f32((float32x4_t)(v)))
#define vfloor(v) ((vec)vrndmq_f32((float32x4_t)(v)))
#define vsqrt(v) ((vec)vsqrtq_f32((float32x4_t)(v)))
#define vround(v) ((ivec)vcvtnq_s32_f32((float32x4_t)(v)))
#define four_bytes(p) vdup_n_u32(*(const loose_word *)(p))
#define iload_uint8(p) ((ivec)vmovl_u16(vget_low_u16(vmovl_u8((uint8x8_t)four_bytes(p)))))
#define iload_int8(p) ((ivec)vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)four_bytes(p)))))
#define ipack_bytes(i) ((vec)vqtbl1q_u8((uint8x16_t)(i), (uint8x16_t)vdupq_n_u32(0x0c080400)))
#define bmax(a, b) ((byte_vec)vmaxq_u8((uint8x16_t)(a), (uint8x16_t)(b)))
#define narrow_pair(a, b) vqmovun_s16(vqmovn_high_s32(vqmovn_s32((int32x4_t)(a)), (int32x4_t)(b)))
#define inarrow(a, b, c, d) ((ivec)vcombine_u8(narrow_pair(a, b), narrow_pair(c, d)))
/* An instruction reads 64 entries, and keeps `rest` where the index is past them. */
#define lookup_64(rest, table, first, i) vqtbx4q_u8(rest, load_as(uint8x16x4_t, (table) + (first)), (i) ^ (first))
#define ilookup(table, i) ({ uint8x16_t at = (uint8x16_t)(i); (ivec)lookup_64(lookup_64(lookup_64(vqtbl4q_u8(load_as(uint8x16x4_t, table), at), table, 64, at), table, 128, at), table, 192, at); })
#define halves_above(a, b, low) vqsubq_s16(vqmovn_high_s32(vqmovn_s32((int32x4_t)vround(a)), (int32x4_t)vround(b)), vdupq_n_s16(low))
#define vnarrow_above(a, b, c, d, low) ((ivec)vqmovun_high_s16(vqmovun_s16(halves_above(a, b, low)), halves_above(c, d, low)))
#define vload_half(p) ((vec)vcvt_f32_f16((float16x4_t)vld1_u8((const uint8_t *)(p))))
#define vpack_half(v) ((vec)vcombine_u16((uint16x4_t)vcvt_f16_f32((float32x4_t)(v)), vdup_n_u16(0)))
typedef uint8x16_t byte_slot;
#define byte_slot_of(byte) ((byte_slot)~((255 - (words)lane_numbers()) << 8 * (byte)))
#define iload_spread(p) ((ivec)vdupq_n_u32(*(const loose_word *)(p)))
#define iinsert_bytes(quads, spread, slot) ((ivec)vqtbx1q_u8((uint8x16_t)(quads), (uint8x16_t)(spread), slot))
#ifdef __ARM_FEATURE_DOTPROD
#define DOT_INPUT_SIGNED 1
#define idot(x, w, sum) ((ivec)vdotq_s32((int32x4_t)(sum), (int8x16_t)(x), (int8x16_t)(w)))
#endif
#if defined(__ARM_FEATURE_MATMUL_INT8) && INTEGER_SUMS
#define iload_octets(a, b) ((ivec)vcombine_s8(vld1_s8((const int8_t *)(a)), vld1_s8((const int8_t *)(b))))
#define idot_octets(x, w, sum) ((ivec)vmmlaq_s32((int32x4_t)(sum), (int8x16_t)(x), (int8x16_t)(w)))
#endif
#endif
