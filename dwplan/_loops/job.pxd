# What the executor hands to a loop. The planner fills these structs by field name, and
# contract.pxi reports the enumerations, so that a difference from planner/job.py is caught.

from dwplan._loops.direct.settings cimport DirectSettings
from dwplan._loops.matrix.settings cimport MatrixSettings


cdef enum Algorithm:
    CHANNELS, CHANNELS_DILATED, CHANNELS_ROLLING, CHANNELS_CASCADE, CHANNELS_SHORT, CHANNELS_TWINS
    ROWS_DOWN, ROWS_ROLLING, ROWS_ALONG
    INDIRECT, IM2COL, IM2COL_PAIRS, WINOGRAD, UNFOLD

cdef enum Kind:  # the type of an element
    FLOAT16, FLOAT32, FLOAT64, UINT8, INT8, UINT16, INT16, UINT32, INT32, UINT64, INT64, BOOL

cdef enum PaddingMode:
    ZEROS, REFLECT, REPLICATE, CIRCULAR, SYMMETRIC

cdef enum:  # the most that an epilogue may have
    EPILOGUE_OPERANDS = 4  # besides the layer's result
    EPILOGUE_SOURCES = 24
    EPILOGUE_LENGTH = 48


cdef struct Axis:
    Py_ssize_t size
    Py_ssize_t kernel
    Py_ssize_t stride
    Py_ssize_t dilation
    Py_ssize_t pad_before
    Py_ssize_t out_step  # from one of a tile's outputs to the next: more than 1 in a view
    Py_ssize_t in_step  # from one of a tile's inputs to the next


cdef struct Buffers:  # where each starts in a thread's scratch
    Py_ssize_t loaded  # the tile's input, as reals
    Py_ssize_t arranged  # that input, rearranged for the algorithm
    Py_ssize_t products  # sums that are not yet outputs
    Py_ssize_t result
    Py_ssize_t table  # addresses and offsets


cdef struct UnfoldSettings:  # what only im2col has
    bint channels_first  # a column index is (channel, tap), and not (tap, channel)
    bint transposes  # the planner has left scratch for transpose_row
    bint bias_column


cdef struct Job:
    Algorithm algorithm
    Axis rows
    Axis columns
    Py_ssize_t channels  # of the input
    Py_ssize_t depth  # input channels per group
    Py_ssize_t multiplier  # output channels per group
    Py_ssize_t weights_block  # bytes of packed weights per vector, or plane, of output channels
    Py_ssize_t tile_channels  # the output channels that a tile's buffers hold
    bint always_store  # even clean output is better written from a compact copy
    bint always_load  # even clean input is worth a compact, aligned copy
    PaddingMode padding_mode
    bint scaled  # the packed weights hold a requantization scale after each bias
    bint clamped
    float clamp32[2]
    double clamp64[2]
    int input_zero
    int output_zero
    Buffers buffers
    # Only the algorithm's own family is set.
    DirectSettings direct
    MatrixSettings matrix
    UnfoldSettings unfold


cdef struct Span:  # `count` outputs from `start`, one out_step apart
    Py_ssize_t start
    Py_ssize_t count


cdef struct Tensor:  # one image, with strides in bytes
    char* data
    Py_ssize_t row
    Py_ssize_t column
    Py_ssize_t channel
    Kind kind
    bint swapped  # its bytes are in the other order


cdef struct Batch:
    Tensor image
    Py_ssize_t step  # bytes between images


cdef struct Instruction:  # of an elementwise program
    unsigned char opcode
    unsigned char a  # numbers of sources
    unsigned char b


cdef struct Shortcut:  # an epilogue as some of these stages, in this order
    bint hardswish
    bint leaky
    bint affine
    int adds  # this source, unless it is 0. The maximum with `floor` follows, or else:
    int slopes  # a PReLU whose slopes are this source, unless it is 0
    double slope
    double scale
    double shift
    double floor


cdef struct ByteSum:  # of a layer's 8-bit result and an operand
    float scales[3]  # of those two, and of the sum
    int zeros[3]
    int low  # the clamp, in stored values
    int high


cdef struct ByteEpilogue:  # a lookup, a sum if there is an operand, and another lookup
    bint looks_up[2]
    unsigned char tables[2][256]
    ByteSum sum


cdef struct Epilogue:  # a program whose first source, and first accumulator, is a layer's result
    int operands  # the sources that follow. Then come the numbers and the temporaries
    int length
    int number_count
    int temporaries
    Instruction program[EPILOGUE_LENGTH]
    double numbers[EPILOGUE_SOURCES]
    bint has_shortcut
    Shortcut shortcut  # the same arithmetic, for loops that can do it in registers
    ByteEpilogue on_bytes  # what a layer with 8-bit outputs runs, in place of a program


cdef struct Realigned:  # which weights a window's scratch holds with their lanes moved
    Span channels
    Py_ssize_t lag


cdef struct Tile:
    const Job* job
    const char* weights
    char* scratch
    Realigned* realigned
    Tensor x
    Tensor y
    const Epilogue* epilogue  # or NULL
    const Batch* operands  # the epilogue's, each broadcast to the shape of the output
    Py_ssize_t image  # its number in the batch
    Span rows
    Span columns
    Span channels
    const Tile* next  # the tile to prefetch for, or NULL if the run fits in the caches
    bint far  # its input and output are unlikely to be in this core's caches
    bint large_output  # the whole run writes more than caches can keep for the next layer
    bint same_input  # scratch still holds this tile's input, from the tile before


ctypedef void (*TileLoop)(const Tile* tile) noexcept nogil


cdef inline Tensor image_of(const Batch* batch, Py_ssize_t index) noexcept nogil:
    cdef Tensor image = batch.image
    image.data += index * batch.step
    return image


cdef inline Py_ssize_t item_size(Kind kind) noexcept nogil:
    if kind in (UINT8, INT8, BOOL):
        return 1
    if kind in (FLOAT16, UINT16, INT16):
        return 2
    return 4 if kind in (FLOAT32, UINT32, INT32) else 8
