// Depthwise convolution. A work item keeps a tile of one reduced view in registers:
// ROW_TILE × COLUMN_TILE outputs, a dilation apart, by OUTPUT_VECTOR channels.
//
// It walks down the input rows under the tile. Each is loaded once and added into every output
// row that it touches, so a sum takes its taps in order whatever the tile's size. The host may
// exchange rows and columns: nothing here knows which of them lies along memory.

// The inputs of a view that `outputs` neighbouring outputs read with `taps` taps.
#define SPAN(AXIS, outputs, taps) (((outputs) - 1) * AXIS##_STRIDE + (taps))

// An item's number is a numeral whose digits the host has ordered to suit the memory layout.
#define DIGIT(item, NAME) ((int)((item) / NAME##_PLACE % NAME##_COUNT))
#define FIRST_OUTPUT(AXIS, phase, tile) ((phase) + (tile) * AXIS##_TILE * AXIS##_DILATION)
#define LAST_TILE(AXIS) FIRST_OUTPUT(AXIS, AXIS##_PHASE_COUNT - 1, AXIS##_TILE_COUNT - 1)

// Whether input `i` of a tile is real in some tile, or in all. Unrolled, these are constants: work
// on what is padding everywhere disappears, and so do tests on what is padding nowhere.
#define EVER_REAL(AXIS, i) \
    (PADDING_MODE != ZEROS || \
     (POSITION(AXIS, LAST_TILE(AXIS), i) >= 0 && POSITION(AXIS, 0, i) < AXIS##_SIZE))
#define ALWAYS_REAL(AXIS, i) \
    (POSITION(AXIS, 0, i) >= 0 && POSITION(AXIS, LAST_TILE(AXIS), i) < AXIS##_SIZE)
#define IS_OUTPUT(AXIS, first, i) \
    (LAST_TILE(AXIS) + (i) * AXIS##_DILATION < AXIS##_OUTPUTS || \
     (first) + (i) * AXIS##_DILATION < AXIS##_OUTPUTS)

// A kernel too wide for the registers is taken CHUNK columns at a time.
#define ONE_CHUNK (CHUNK == COLUMN_KERNEL)
#define LAST_CHUNK ((COLUMN_KERNEL - 1) % CHUNK + 1)

#if UNROLL_ROWS
#define ROW_LOOP UNROLL
#else
#define ROW_LOOP _Pragma("unroll 1")
#endif

#if IMAGE_ITEMS <= UINT_MAX
typedef uint item_t;
#else
typedef ulong item_t;
#endif

typedef union {
    PASTE(word, WEIGHT_VECTOR_BYTES) word;
    sum_t lanes[OUTPUT_VECTOR];
} weights_t;

static inline weights_t read_weights(__global const sum_t *restrict weights)
{
    weights_t read;
    read.word = *(__global const PASTE(word, WEIGHT_VECTOR_BYTES) *)weights;
    return read;
}

// The step from a tile's first input, at `origin`, to its input `i`. With zero padding, a constant.
#define INPUT_STEP(AXIS, origin, i) \
    ((long)X_##AXIS##_STEP * \
     (PADDING_MODE == ZEROS ? (i) * AXIS##_DILATION \
                            : source((origin) + (i) * AXIS##_DILATION, AXIS##_SIZE) - (origin)))

KERNEL
void depthwise(__global const input_t *restrict x, __global output_t *restrict y,
               long x_start, long y_start, long batch,
               __global const sum_t *restrict weights, __global const sum_t *restrict bias,
               __global const float *restrict requant_scales)
{
    const long image = item_number() / IMAGE_ITEMS;
    const item_t item = item_number() % IMAGE_ITEMS;
    if (image >= batch) return;

    const int channel = (DIGIT(item, RUN) * LANE_COUNT + DIGIT(item, LANE)) * OUTPUT_VECTOR;
    const int out_row = FIRST_OUTPUT(ROW, DIGIT(item, ROW_PHASE), DIGIT(item, ROW_TILE));
    const int out_column =
        FIRST_OUTPUT(COLUMN, DIGIT(item, COLUMN_PHASE), DIGIT(item, COLUMN_TILE));
    if (out_row >= ROW_OUTPUTS || out_column >= COLUMN_OUTPUTS) return;  // a view one tile shorter
    const int top = POSITION(ROW, out_row, 0), left = POSITION(COLUMN, out_column, 0);

    x += x_start + image * X_IMAGE_STEP + (long)top * X_ROW_STEP + (long)left * X_COLUMN_STEP +
         (long)(channel / MULTIPLIER) * X_CHANNEL_STEP;
    y += y_start + image * Y_IMAGE_STEP + (long)out_row * Y_ROW_STEP +
         (long)out_column * Y_COLUMN_STEP + (long)channel * Y_CHANNEL_STEP;
    weights += (long)channel * WEIGHT_CHANNEL_STEP;

    sum_t sums[ROW_TILE][COLUMN_TILE][OUTPUT_VECTOR];
    const weights_t start = read_weights(bias + channel);
    UNROLL for (int r = 0; r < ROW_TILE; r++)
        UNROLL for (int c = 0; c < COLUMN_TILE; c++)
            UNROLL for (int v = 0; v < OUTPUT_VECTOR; v++) sums[r][c][v] = start.lanes[v];

    ROW_LOOP for (int i = 0; i < SPAN(ROW, ROW_TILE, ROW_KERNEL); i++) {
        // Unrolled rows load zeros instead of branching, so that loads can run ahead of their use.
        const bool real_row = has_input(top + i * ROW_DILATION, ROW_SIZE);
        if (UNROLL_ROWS ? !EVER_REAL(ROW, i) : !real_row) continue;
        const bool present = !UNROLL_ROWS || ALWAYS_REAL(ROW, i) || real_row;
        __global const input_t *row = x + INPUT_STEP(ROW, top, i);

        _Pragma("unroll 1") for (int first = 0; first < COLUMN_KERNEL; first += CHUNK) {
            sum_t inputs[SPAN(COLUMN, COLUMN_TILE, CHUNK)][INPUT_VECTOR];
            UNROLL for (int j = 0; j < SPAN(COLUMN, COLUMN_TILE, CHUNK); j++) {
                const bool real = (ONE_CHUNK && ALWAYS_REAL(COLUMN, j)) ||
                                  has_input(left + (first + j) * COLUMN_DILATION, COLUMN_SIZE);
                read_inputs(inputs[j], row + INPUT_STEP(COLUMN, left, first + j), present && real);
            }
            UNROLL for (int r = 0; r < ROW_TILE; r++) {
                const int tap_row = i - r * ROW_STRIDE;
                if (tap_row < 0 || tap_row >= ROW_KERNEL) continue;
                __global const sum_t *taps =
                    weights + (long)tap_row * WEIGHT_ROW_STEP + (long)first * WEIGHT_COLUMN_STEP;

                UNROLL for (int k = 0; k < CHUNK; k++) {
                    if (k >= LAST_CHUNK && first + CHUNK > COLUMN_KERNEL) continue;
                    const weights_t tap = read_weights(taps + (long)k * WEIGHT_COLUMN_STEP);
                    UNROLL for (int c = 0; c < COLUMN_TILE; c++) {
                        const int j = c * COLUMN_STRIDE + k;
                        if (ONE_CHUNK && !EVER_REAL(COLUMN, j)) continue;
                        UNROLL for (int v = 0; v < OUTPUT_VECTOR; v++)
                            sums[r][c][v] = multiply_add(inputs[j][v / MULTIPLIER], tap.lanes[v],
                                                         sums[r][c][v]);
                    }
                }
            }
        }
    }

    UNROLL for (int r = 0; r < ROW_TILE; r++)
        UNROLL for (int c = 0; c < COLUMN_TILE; c++)
            if (IS_OUTPUT(ROW, out_row, r) && IS_OUTPUT(COLUMN, out_column, c))
                write_outputs(y + (long)r * ROW_DILATION * Y_ROW_STEP +
                                  (long)c * COLUMN_DILATION * Y_COLUMN_STEP,
                              sums[r][c], requant_scales, channel);
}
