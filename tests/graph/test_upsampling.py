"""A 1×1 layer runs before the upsampling that feeds it, where that pays."""

import numpy as np
import pytest

import dwplan

onnx = pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")

LINEAR = 'Resize<mode="linear">(x, , , sizes)'


def layer_sizes(resize, small, out_channels=8, parts="up", pads=0):
    """The height of the result of each layer that runs. The batch may have any size."""
    rng = np.random.default_rng(0)
    proto = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 18]>
        g (float[n,16,{small},{small}] x, float[n,3,12,12] z) => (float[n,?,?,?] y)
        <int64[3] later = {{16,12,12}}, float[4] scales = {{1,1,2.5,2.5}}>
        {{ batch = Shape<end=1>(z)  sizes = Concat<axis=0>(batch, later)  up = {resize}
           joined = {"Identity(up)" if parts == "up" else f"Concat<axis=1>({parts})"}
           sums = Conv<pads=[{pads},0,0,0]>(joined, w, b)  y = Relu(sums) }}"""
    )
    shapes = {"w": (out_channels, 16 + 3 * parts.count("z"), 1, 1), "b": (out_channels,)}
    for name, shape in shapes.items():
        proto.graph.initializer.append(
            onnx.numpy_helper.from_array(rng.standard_normal(shape, "f"), name)
        )
    feed = {"x": (2, 16, small, small), "z": (2, 3, 12, 12)}
    feed = {name: rng.standard_normal(shape, "f") for name, shape in feed.items()}
    content = proto.SerializeToString()
    model, [expected] = dwplan.load(content), onnxruntime.InferenceSession(content).run(None, feed)
    np.testing.assert_allclose(model.run(feed)["y"], expected, atol=2e-5, strict=True)
    return sorted(row.shape[2] for row in model.profile(feed).rows if "conv" in row.step)


@pytest.mark.parametrize(
    "resize", [LINEAR, 'Resize<mode="cubic">(x, , scales)', "Resize(x, , scales)"]
)
def test_the_layer_runs_on_the_small_image(resize):
    assert layer_sizes(resize, 5) == [5]


@pytest.mark.parametrize("parts", ["up, z", "z, up", "z, up, z"])
@pytest.mark.parametrize("small", [1, 4])
def test_a_layer_is_split_over_the_parts_of_a_concat(parts, small):
    assert layer_sizes(LINEAR, small, parts=parts) == [small, 12]


def test_a_layer_stays_if_it_widens_or_pads_or_the_image_hardly_grows():
    assert layer_sizes(LINEAR, 4, out_channels=17) == [12]
    assert layer_sizes(LINEAR, 4, pads=1) == [13]
    assert layer_sizes(LINEAR, 10) == [12]
