// Dense and grouped convolution as a matrix product, (pixels × terms) by (terms × outputs), whose
// left side is never built: its rows are gathered through the indirection table.
//
// A work group computes BLOCK_PIXELS × BLOCK_OUTPUTS of one group, STEP terms at a time through
// local memory, and a work item keeps TILE_PIXELS × TILE_OUTPUTS of that in registers. Pixels are
// counted through the whole batch, so small images fill their blocks too.

#define TERMS (TAPS * DEPTH)
#define ITEMS_DOWN (BLOCK_PIXELS / TILE_PIXELS)
#define ITEMS_ACROSS (BLOCK_OUTPUTS / TILE_OUTPUTS)

// A tile is made of quads that interleave with its neighbours', which keeps local reads wide and
// free of bank conflicts. This is where element `i` of an item's tile stands in the block.
typedef PASTE(SUM_TYPE, 4) quad_t;
#define IN_BLOCK(i, item, items) (((i) / 4 * (items) + (item)) * 4 + (i) % 4)

// What each item fetches per step. Neighbouring items fetch neighbouring addresses.
#define VECTORS_PER_STEP (STEP / INPUT_VECTOR)
#define GATHERS (BLOCK_PIXELS * VECTORS_PER_STEP / GROUP_SIZE)
#define GATHER_PIXEL(n) (CHANNELS_FIRST ? (n) % BLOCK_PIXELS : (n) / VECTORS_PER_STEP)
#define GATHER_TERM(n) \
    ((CHANNELS_FIRST ? (n) / BLOCK_PIXELS : (n) % VECTORS_PER_STEP) * INPUT_VECTOR)
#define WEIGHT_QUADS (STEP * BLOCK_OUTPUTS / 4)
#define COPIES ((WEIGHT_QUADS + GROUP_SIZE - 1) / GROUP_SIZE)

// The offset of a pixel that is counted row by row in an image `width` wide.
static inline long pixel_offset(uint pixel, uint width, long row_step, long column_step)
{
    return row_step == width * column_step ? pixel * column_step
                                           : pixel / width * row_step + pixel % width * column_step;
}

static inline void unpack(sum_t *values, quad_t quad)
{
    values[0] = quad.s0, values[1] = quad.s1, values[2] = quad.s2, values[3] = quad.s3;
}

// weights is [group][block][term][BLOCK_OUTPUTS], with zeros up to whole steps and blocks, and
// table is [tap][pixel] for one image.
KERNEL
void indirect(__global const input_t *restrict x, __global output_t *restrict y,
              long x_start, long y_start, long batch,
              __global const quad_t *restrict weights, __global const sum_t *restrict bias,
              __global const float *restrict requant_scales, __global const int *restrict table)
{
    // The spare quad spreads the transposing writes over the banks.
    __local quad_t block_inputs[STEP][BLOCK_PIXELS / 4 + 1];
    __local quad_t block_weights[WEIGHT_QUADS];

    const uint item = get_local_id(0);
    const uint down = CHANNELS_FIRST ? item % ITEMS_DOWN : item / ITEMS_ACROSS;
    const uint across = CHANNELS_FIRST ? item / ITEMS_DOWN : item % ITEMS_ACROSS;
    const uint block = get_group_id(0) % (GROUPS * BLOCKS), group = block / BLOCKS;
    const uint first_output = block % BLOCKS * BLOCK_OUTPUTS;
    const ulong batch_pixel = (ulong)(get_group_id(0) / (GROUPS * BLOCKS)) * BLOCK_PIXELS;
    const long first_image = batch_pixel / PIXELS;
    const uint first_pixel = batch_pixel % PIXELS;
    const uint images = min(batch - first_image, (long)BLOCK_PIXELS + 1);

    x += x_start + first_image * X_IMAGE_STEP + (long)group * DEPTH * X_CHANNEL_STEP;
    y += y_start + first_image * Y_IMAGE_STEP;
    weights += (long)block * STEPS * WEIGHT_QUADS;

    sum_t sums[TILE_PIXELS][TILE_OUTPUTS];
    UNROLL for (int o = 0; o < TILE_OUTPUTS; o++) {
        const uint output = first_output + IN_BLOCK(o, across, ITEMS_ACROSS);
        const sum_t start = output < MULTIPLIER ? bias[group * MULTIPLIER + output] : 0;
        UNROLL for (int p = 0; p < TILE_PIXELS; p++) sums[p][o] = start;
    }

    // Each turn fetches one step into registers while it multiplies the step before.
    for (uint step = 0; step <= STEPS; step++) {
        sum_t gathered[GATHERS][INPUT_VECTOR];
        quad_t copied[COPIES];
        UNROLL for (int g = 0; g < GATHERS; g++) {
            const uint pixel = first_pixel + GATHER_PIXEL(g * GROUP_SIZE + item);
            const uint term = step * STEP + GATHER_TERM(g * GROUP_SIZE + item);
            const bool wanted = term < TERMS && pixel / PIXELS < images;
            const int entry = wanted ? table[term / DEPTH * PIXELS + pixel % PIXELS] : -1;
            read_inputs(gathered[g],
                        x + (long)(pixel / PIXELS) * X_IMAGE_STEP +
                            pixel_offset(entry, COLUMN_SIZE, X_ROW_STEP, X_COLUMN_STEP) +
                            (long)(term % DEPTH) * X_CHANNEL_STEP,
                        entry >= 0);
        }
        UNROLL for (int n = 0; n < COPIES; n++)
            copied[n] = weights[min(step, STEPS - 1u) * WEIGHT_QUADS +
                                (n * GROUP_SIZE + item) % WEIGHT_QUADS];

        if (step > 0) {
            UNROLL for (int t = 0; t < STEP; t++) {
                sum_t inputs[TILE_PIXELS], taps[TILE_OUTPUTS];
                UNROLL for (int q = 0; q < TILE_PIXELS / 4; q++)
                    unpack(inputs + 4 * q, block_inputs[t][q * ITEMS_DOWN + down]);
                UNROLL for (int q = 0; q < TILE_OUTPUTS / 4; q++)
                    unpack(taps + 4 * q,
                           block_weights[t * BLOCK_OUTPUTS / 4 + q * ITEMS_ACROSS + across]);
                UNROLL for (int p = 0; p < TILE_PIXELS; p++)
                    UNROLL for (int o = 0; o < TILE_OUTPUTS; o++)
                        sums[p][o] = multiply_add(inputs[p], taps[o], sums[p][o]);
            }
        }
        barrier(CLK_LOCAL_MEM_FENCE);

        UNROLL for (int g = 0; g < GATHERS; g++)
            UNROLL for (int v = 0; v < INPUT_VECTOR; v++)
                ((__local sum_t *)block_inputs[GATHER_TERM(g * GROUP_SIZE + item) + v])
                    [GATHER_PIXEL(g * GROUP_SIZE + item)] = gathered[g][v];
        UNROLL for (int n = 0; n < COPIES; n++)
            if (n * GROUP_SIZE + item < WEIGHT_QUADS)
                block_weights[n * GROUP_SIZE + item] = copied[n];
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    UNROLL for (int p = 0; p < TILE_PIXELS; p++) {
        const uint pixel = first_pixel + IN_BLOCK(p, down, ITEMS_DOWN);
        const long offset = (long)(pixel / PIXELS) * Y_IMAGE_STEP +
                            pixel_offset(pixel % PIXELS, COLUMN_OUTPUTS, Y_ROW_STEP, Y_COLUMN_STEP);
        UNROLL for (int o = 0; o < TILE_OUTPUTS; o += OUTPUT_VECTOR) {
            const uint output = first_output + IN_BLOCK(o, across, ITEMS_ACROSS);
            const int channel = group * MULTIPLIER + output;
            if (pixel / PIXELS < images && output < MULTIPLIER)
                write_outputs(y + offset + (long)channel * Y_CHANNEL_STEP, sums[p] + o,
                              requant_scales, channel);
        }
    }
}
