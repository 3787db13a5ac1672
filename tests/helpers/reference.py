"""Convolution written the plain way, in float64 or exact integers. It imports nothing of dwplan.

Inputs are (N, H, W, C), weights are (kh, kw, C / groups, out), and padding is
((top, bottom), (left, right)).
"""

import numpy as np

NO_PADDING = ((0, 0), (0, 0))
_NUMPY_MODES = {
    "reflect": "reflect",
    "replicate": "edge",
    "circular": "wrap",
    "symmetric": "symmetric",
}


def pad(x, padding, mode="zeros", value=0):
    widths = [(0, 0), *padding, (0, 0)]
    if mode == "zeros":
        return np.pad(x, widths, constant_values=value)
    return np.pad(x, widths, _NUMPY_MODES[mode])


def taps(padded, kernel, stride, dilation):
    """For each tap in row-major order, what it reads for every output: (N, OH, OW, C)."""
    height, width = (padded.shape[1 + i] - (kernel[i] - 1) * dilation[i] for i in range(2))
    for ky, kx in np.ndindex(*kernel):
        top, left = ky * dilation[0], kx * dilation[1]
        yield padded[:, top : top + height : stride[0], left : left + width : stride[1]]


def conv(
    x,
    weights,
    bias=None,
    groups=1,
    stride=(1, 1),
    dilation=(1, 1),
    padding=NO_PADDING,
    padding_mode="zeros",
):
    """Cross-correlation in float64, which is exact for integers whose sums stay below 2**53."""
    *kernel, depth, outputs = weights.shape
    padded = pad(x.astype(np.float64), padding, padding_mode)
    matrices = weights.astype(np.float64).reshape(-1, depth, groups, outputs // groups)
    total = 0.0
    with np.errstate(invalid="ignore", over="ignore"):
        for read, matrix in zip(taps(padded, kernel, stride, dilation), matrices, strict=True):
            pixels = read.shape[:3]
            if groups == 1:
                products = read.reshape(-1, depth) @ matrix[:, 0]
            else:
                products = np.einsum(
                    "nhwgd,dgm->nhwgm", read.reshape(*pixels, groups, depth), matrix
                )
            total = total + products.reshape(*pixels, outputs)
    return total if bias is None else total + bias.astype(np.float64)


def conv_transpose(x, weights, bias, groups, stride, dilation, crops):
    """Each input adds its products to a window of outputs. Weights are (kh, kw, out / groups, C).

    `crops` are cut from the ends of the full result, and negative ones extend it.
    """
    (n, *sizes, channels), (*kernel, multiplier, _) = x.shape, weights.shape
    spans = [(sizes[i] - 1) * stride[i] + 1 for i in range(2)]
    full = [spans[i] + (kernel[i] - 1) * dilation[i] for i in range(2)]
    y = np.zeros((n, *full, groups * multiplier))
    grouped = x.astype(np.float64).reshape(n, *sizes, groups, channels // groups)
    for ky, kx in np.ndindex(*kernel):
        matrix = weights[ky, kx].astype(np.float64).reshape(multiplier, groups, -1)
        products = np.einsum("nhwgd,mgd->nhwgm", grouped, matrix).reshape(n, *sizes, y.shape[3])
        top, left = ky * dilation[0], kx * dilation[1]
        y[:, top : top + spans[0] : stride[0], left : left + spans[1] : stride[1]] += products
    y = pad(y, np.maximum(np.negative(crops), 0))
    (top, bottom), (left, right) = np.maximum(crops, 0)
    y = y[:, top : y.shape[1] - bottom, left : y.shape[2] - right]
    return y if bias is None else y + bias.astype(np.float64)


def magnitude(x, weights, bias=None, **geometry):
    """S = sum(|x| * |w|) + |bias| over each output's window, which scales its rounding error."""
    x, weights = (np.abs(array.astype(np.float64)) for array in (x, weights))
    return conv(x, weights, None if bias is None else np.abs(bias.astype(np.float64)), **geometry)


def clamp_limits(activation):
    named = {None: (-np.inf, np.inf), "relu": (0, np.inf), "relu6": (0, 6)}
    return named.get(activation, activation)


def activate(y, activation):
    with np.errstate(invalid="ignore", over="ignore"):
        if activation == "hardswish":
            return y * np.clip(y + 3, 0, 6) / 6
        if activation == "silu":
            return y / (1 + np.exp(-y))
    return np.clip(y, *clamp_limits(activation))


def quantized_conv(
    x, weights, bias, input, weights_parameters, output, activation=None, **geometry
):
    """An 8-bit layer. The three parameters are (scale, zero_point); output=None gives the sums."""
    centred_x = x.astype(np.int64) - input[1]
    centred_weights = weights.astype(np.int64) - np.asarray(weights_parameters[1], np.int64)
    sums = conv(centred_x, centred_weights, bias, **geometry).astype(np.int64)
    if output is None:
        assert np.abs(sums).max(initial=0) < 2**31
        return sums.astype(np.int32)
    scale = np.float32(output[0])
    multiplier = np.float32(input[0]) * np.asarray(weights_parameters[0], np.float32) / scale
    with np.errstate(over="ignore"):
        steps = np.rint(sums.astype(np.float32) * multiplier)
    steps = np.clip(steps, *np.rint(np.float32(clamp_limits(activation)) / scale))
    limits = np.iinfo(x.dtype)
    return np.clip(steps.astype(np.float64) + output[1], limits.min, limits.max).astype(x.dtype)


def im2col(
    x, kernel, stride=(1, 1), dilation=(1, 1), padding=NO_PADDING, pad_value=0, channels_first=False
):
    """(N, OH·OW, columns), where columns run (ky, kx, c), or (c, ky, kx) for channels first."""
    reads = list(taps(pad(x, padding, value=pad_value), kernel, stride, dilation))
    patches = np.stack(reads, axis=4 if channels_first else 3)
    n, height, width = patches.shape[:3]
    return patches.reshape(n, height * width, len(reads) * x.shape[3])


def indirection_table(shape, kernel, stride=(1, 1), dilation=(1, 1), padding=NO_PADDING, tile=1):
    n, height, width, _ = shape
    out_height, out_width = (
        (shape[1 + i] + sum(padding[i]) - (kernel[i] - 1) * dilation[i] - 1) // stride[i] + 1
        for i in range(2)
    )
    tiles = -(-out_height * out_width // tile)
    image, t, k, i = np.ogrid[:n, :tiles, : kernel[0] * kernel[1], :tile]
    oy, ox = np.divmod(t * tile + i, out_width)
    ky, kx = np.divmod(k, kernel[1])
    y = oy * stride[0] + ky * dilation[0] - padding[0][0]
    x = ox * stride[1] + kx * dilation[1] - padding[1][0]
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    return np.where(inside, (image * height + y) * width + x, -1).astype(np.int32)
