"""Small quantized ONNX models. Scales are powers of two, so the reference's floats are exact."""

import re

import numpy as np
from onnx_models import Builder, ReferenceEvaluator, load, random

X = random(2, 8, 9, 10)


class QuantizedBuilder(Builder):
    def __init__(self, shape=("n", 8, "h", "w"), stored=np.uint8):
        super().__init__(shape, opset=21)
        self.stored = stored

    def numbers(self, scale=1 / 32, zero=3, stored=None):
        """`zero` counts from the middle of the type."""
        stored = stored or self.stored
        return np.float32(scale), stored(np.iinfo(stored).min + 128 + zero)

    def rounded(self, x, *numbers):
        numbers = self.numbers(*numbers)
        return self.DequantizeLinear(self.QuantizeLinear(x, *numbers), *numbers)

    def integers(self, *shape, dtype=np.int8):
        limits, rng = np.iinfo(dtype), np.random.default_rng(len(self.constants))
        return rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)

    def scales(self, count):
        return np.float32(2.0 ** -(9 + np.arange(count) % 3))

    def weights(self, *shape, axis=0):
        return self.DequantizeLinear(self.integers(*shape), self.scales(shape[axis]), axis=axis)

    def bias(self, count):
        sums = self.integers(count).astype(np.int32) * 37
        return self.DequantizeLinear(sums, self.scales(count) / 32, axis=0)

    def layer(self, x, c_in=8, c_out=8, kernel=1, group=1, **attributes):
        """Its input must have the default scale."""
        axes = len(self.shape) - 2
        attributes.setdefault("pads", [kernel // 2] * 2 * axes)
        weights = self.weights(c_out, c_in // group, *[kernel] * axes)
        return self.Conv(x, weights, self.bias(c_out), group=group, **attributes)

    def steps(self, *outputs, x=X, error=0):
        """Compare with the reference, and return the title of each step."""
        proto = self.model(*outputs)
        model = load(proto)
        results, expected = model.run(x), ReferenceEvaluator(proto).run(None, {"x": x})
        for name, wanted in zip(outputs, expected, strict=True):
            assert (results[name].shape, results[name].dtype) == (wanted.shape, wanted.dtype)
            assert len(np.unique(wanted)) > 2
            np.testing.assert_allclose(results[name], wanted, rtol=0, atol=error)
        return compiled_steps(model, x.shape)


def compiled_steps(model, shape):
    text = model.describe(shape)
    assert "NumPy" not in text
    assert "reference" not in text
    return [re.split(r"\s\s+", row.strip())[0] for row in text.split("\n\n")[1].splitlines()[1:]]
