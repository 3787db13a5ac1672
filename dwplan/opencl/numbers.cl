// The way into a sum and out of it, for every data type. Convolutions sum in sum_t alone.

#if NEEDS_DOUBLE
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// float16 travels as ushort, since arithmetic on half is an extension that many devices lack.
typedef INPUT_TYPE input_t;
typedef OUTPUT_TYPE output_t;
typedef SUM_TYPE sum_t;

#define CLAMP 0
#define HARDSWISH 1
#define SILU 2

static inline sum_t multiply_add(sum_t input, sum_t weight, sum_t sum)
{
#if QUANTIZED
    return input * weight + sum;
#else
    return fma(input, weight, sum);
#endif
}

static inline sum_t widen(input_t stored)
{
#if INPUT_IS_HALF
    return vload_half(0, (const half *)&stored);
#else
    return (sum_t)stored - INPUT_ZERO;
#endif
}

// Unlike fmin and fmax, comparisons pass NaN on.
#define LIMIT(value, low, high) ((value) < (low) ? (low) : (value) > (high) ? (high) : (value))

static inline output_t finish(sum_t sum, __global const float *restrict requant_scales, int channel)
{
#if QUANTIZED && REQUANTIZE
    const float steps = rint(convert_float_rte(sum) * requant_scales[channel]);
    return (int)clamp(steps, (float)(LOW - OUTPUT_ZERO), (float)(HIGH - OUTPUT_ZERO)) + OUTPUT_ZERO;
#elif QUANTIZED
    return sum;
#else
#if ACTIVATION == HARDSWISH
    const sum_t value = sum * (LIMIT(sum + 3, (sum_t)0, (sum_t)6) / 6);
#elif ACTIVATION == SILU
    const sum_t value = sum / (1 + exp(-sum));
#else
    const sum_t value = LIMIT(sum, (sum_t)(LOW), (sum_t)(HIGH));
#endif
#if OUTPUT_IS_HALF
    output_t stored;
    vstore_half_rte(value, 0, (half *)&stored);
    return stored;
#else
    return value;
#endif
#endif
}

// Reads INPUT_VECTOR channels of one pixel, or zeros if it is not `present`.
static inline void read_inputs(sum_t *inputs, __global const input_t *restrict pixel, bool present)
{
    typedef PASTE(word, INPUT_VECTOR_BYTES) word_t;
    union { word_t word; input_t lanes[INPUT_VECTOR]; } stored;

    UNROLL for (int v = 0; v < INPUT_VECTOR; v++) stored.lanes[v] = INPUT_ZERO;
#if INPUT_ALIGNED
    // Choosing between whole words keeps narrow lanes packed until they are widened.
    const word_t zeros = stored.word;
    stored.word = present ? *(__global const word_t *)pixel : zeros;
#else
    UNROLL for (int v = 0; v < INPUT_VECTOR; v++)
        if (present) stored.lanes[v] = pixel[v * X_CHANNEL_STEP];
#endif
    UNROLL for (int v = 0; v < INPUT_VECTOR; v++) inputs[v] = widen(stored.lanes[v]);
}

// Finishes and writes OUTPUT_VECTOR channels of one pixel, from `channel` on.
static inline void write_outputs(__global output_t *restrict pixel, const sum_t *sums,
                                 __global const float *restrict requant_scales, int channel)
{
    typedef PASTE(word, OUTPUT_VECTOR_BYTES) word_t;
    union { word_t word; output_t lanes[OUTPUT_VECTOR]; } stored;

    UNROLL for (int v = 0; v < OUTPUT_VECTOR; v++)
        stored.lanes[v] = finish(sums[v], requant_scales, channel + v);
#if OUTPUT_ALIGNED
    *(__global word_t *)pixel = stored.word;
#else
    UNROLL for (int v = 0; v < OUTPUT_VECTOR; v++) pixel[v * Y_CHANNEL_STEP] = stored.lanes[v];
#endif
}
