"""`accelerate` changes a module's speed and nothing else."""

import copy
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

torch = pytest.importorskip("torch")
networks = pytest.importorskip("benchmarks.networks")

from torch import nn  # noqa: E402
from torch.nn.utils import prune  # noqa: E402

from dwplan.torch import accelerate  # noqa: E402

SHAPE = (2, 3, 32, 32)


def check(module, fast, *inputs, tolerance=1e-4):
    with torch.no_grad():
        expected = module(*inputs)
    result = fast(*inputs)
    limit = tolerance * expected.abs().max().item() if expected.numel() else 0
    torch.testing.assert_close(result, expected, rtol=0, atol=limit)
    return result


def pytorch_calls(fast, x):
    """The convolutions and normalisations that PyTorch still computes."""
    names = []

    class Recorder(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            names.append(function.__name__)
            return function(*args, **(kwargs or {}))

    with Recorder():
        fast(x)
    return {"conv1d", "conv2d", "batch_norm"}.intersection(names)


def stack():
    units = networks.conv_norm(3, 8, 3), networks.conv_norm(8, 8, 3, groups=8)
    return networks.ready(lambda: nn.Sequential(*units, nn.Conv2d(8, 4, 1)), SHAPE)


@pytest.mark.parametrize(
    "build",
    [
        networks.mobilenet_v2,
        partial(networks.gated_network, nn.Hardswish, nn.Hardsigmoid),
        partial(networks.gated_network, nn.SiLU, nn.Sigmoid),
        networks.shufflenet_v2,
        networks.resnet,
        networks.DeepLab,
    ],
)
def test_networks(build):
    module = networks.ready(build, (1, 3, 64, 64))
    before = str(module), copy.deepcopy(module.state_dict())
    fast = accelerate(module)
    check(module, fast, torch.randn(1, 3, 64, 64))
    check(module, fast, torch.randn(2, 3, 45, 70).to(memory_format=torch.channels_last))
    assert not pytorch_calls(fast, torch.randn(1, 3, 64, 64))
    assert list(map(type, fast.modules())) == list(map(type, module.modules()))
    assert "Conv2d(dwplan: planned" in str(fast) and "BatchNorm2d(dwplan: folded" in str(fast)
    assert str(module) == before[0]
    torch.testing.assert_close(module.state_dict(), before[1], rtol=0, atol=0)


@pytest.mark.parametrize("pointwise", [False, True])
def test_one_dimension(pointwise):
    module = networks.ready(partial(networks.dilated_stack, 24, 5, pointwise), (1, 24, 100))
    for x in torch.randn(2, 24, 77), torch.randn(1, 50, 24).transpose(1, 2):
        check(module, accelerate(module), x)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding_mode", ["zeros", "reflect", "replicate", "circular"])
@pytest.mark.parametrize("padding", [2, "same", "valid"])
@pytest.mark.parametrize("kind", [nn.Conv1d, nn.Conv2d])
def test_a_lone_convolution(kind, padding, padding_mode):
    conv = kind(4, 8, 4, padding=padding, dilation=3, groups=2, padding_mode=padding_mode).eval()
    fast, x = accelerate(conv), torch.randn(2, 4, *[13] * len(conv.stride))
    for batch in x, x[0], x[:0], x.flip(-1)[::2]:
        check(conv, fast, batch)
    assert (fast.out_channels, fast.stride, fast.weight.shape[0]) == (8, conv.stride, 8)


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float16, 5e-3), (torch.float64, 1e-12)])
def test_type_and_memory_format_are_kept(dtype, tolerance, memory_format):
    x = torch.randn(SHAPE).to(dtype=dtype, memory_format=memory_format)
    for module in stack().to(dtype), stack()[0].to(dtype):
        y = check(module, accelerate(module.eval()), x, tolerance=tolerance)
        assert y.is_contiguous(memory_format=memory_format)


@pytest.mark.parametrize("channels", [1, 3])
def test_any_strides_give_the_memory_format_that_pytorch_does(channels):
    conv = nn.Conv2d(channels, 4, 3).eval()
    fast, shape = accelerate(conv), (2, channels, 6, 7)
    for order in itertools.permutations(range(4)):
        x = torch.empty_permuted(shape, order).normal_()
        for batch in x, x[0], x[:1], x[..., ::2]:
            is_first = conv(batch).is_contiguous()
            assert check(conv, fast, batch).is_contiguous() == is_first, order


def test_accelerating_again_takes_a_new_snapshot():
    module = stack().double()
    nn.init.normal_(module[0][0].weight)
    fast = accelerate(stack()).double()
    fast.load_state_dict(module.state_dict())
    check(module, accelerate(fast), torch.randn(SHAPE).double())


def test_the_weights_are_a_snapshot():
    module, x = stack(), torch.randn(SHAPE)
    original, fast = copy.deepcopy(module), accelerate(module)
    nn.init.zeros_(module[0][0].weight)
    check(original, fast, x)


def test_parts_of_a_sequential_still_do_their_own_work():
    module, x = stack(), torch.randn(SHAPE)
    fast = accelerate(module)
    assert "chains of [3]" in str(fast)
    for part in (lambda m: m[:2]), (lambda m: m[0][0]), (lambda m: m[0][:2]):
        check(part(module), part(fast), x)
    check(module, fast, x)
    module[1][2], fast[1][2] = nn.Tanh(), nn.Tanh()
    check(module, fast, x)


def test_hooks_fire_whenever_they_were_added():
    def double(module, inputs, output):
        return 2 * output

    module = stack()
    module[2].register_forward_hook(double)
    fast = accelerate(module)
    assert "dwplan" not in str(fast[2])
    check(module, fast, torch.randn(SHAPE))
    for target in module[0][0], fast[0][0], module[1], fast[1]:
        target.register_forward_hook(double)
    check(module, fast, torch.randn(SHAPE))


class Tangle(nn.Module):
    """Ways to use a convolution and a normalisation in which they must not be folded."""

    def __init__(self, body):
        super().__init__()
        self.conv, self.norm, self.body = nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), body

    def forward(self, x):
        return self.body(self, x)


class Optional(Tangle):
    def forward(self, x, normalise=None):
        return self.conv(x) if normalise is None else self.norm(self.conv(x))


@pytest.mark.parametrize(
    "build",
    [
        partial(Tangle, lambda m, x: (y := m.conv(x)) + m.norm(y)),
        partial(Tangle, lambda m, x: m.conv(m.norm(m.conv(x)))),
        partial(Tangle, lambda m, x: m.norm(m.conv(x)) + m.norm(x)),
        partial(Tangle, lambda m, x: m.norm(m.conv(x)) * m.norm.weight.sum()),
        partial(Tangle, lambda m, x: m.norm(m.conv(x)) * m.norm.num_features / m.conv.groups),
        partial(Tangle, lambda m, x: m.conv(x) if x.numel() else m.norm(m.conv(x))),
        partial(Optional, None),
        lambda: nn.Sequential(conv := nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3), conv),
        lambda: nn.Sequential(nn.Conv2d(3, 3, 1), nn.ReLU(), nn.BatchNorm2d(3)),
        lambda: nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3, track_running_stats=False)),
    ],
)
def test_what_must_not_be_folded(build):
    module = networks.ready(build, SHAPE)
    fast = accelerate(module)
    check(module, fast, torch.randn(SHAPE))
    assert "conv2d" not in pytorch_calls(fast, torch.randn(SHAPE))


class Block(Tangle):
    def __init__(self):
        super().__init__(None)
        self.returns_both = False

    def forward(self, x):
        y = self.conv(x)
        return y + self.norm(y) if self.returns_both else self.norm(y)


@pytest.mark.parametrize(
    "change",
    [
        lambda block: block.conv,
        lambda block: block.norm,
        lambda block: setattr(block, "returns_both", True),
        lambda block: setattr(block, "norm", nn.Identity()),
        lambda block: block.conv.register_forward_hook(lambda _, x, y: y.tanh()) and block,
        lambda block: block.norm.register_forward_pre_hook(lambda _, x: x[0].tanh()) and block,
    ],
    ids=["conv alone", "norm alone", "a flag", "another norm", "conv hook", "norm hook"],
)
def test_a_traced_pair_is_only_folded_as_it_was_traced(change):
    module, x = networks.ready(Block, SHAPE), torch.randn(SHAPE)
    fast = accelerate(module)
    for other in fast, copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)):
        check(module, other, x)
        assert not pytorch_calls(other, x)
    with pytest.raises(ValueError, match="3 channels"):
        fast(x[:, :2])  # a failed run must not leave the pair folded
    check(change(module) or module, change(fast) or fast, x)


def test_a_result_that_forward_stores_is_not_folded():
    def body(m, x):
        m.features = [m.conv(x)]
        return m.norm(m.features[0])

    module = networks.ready(partial(Tangle, body), SHAPE)
    fast = accelerate(module)
    check(module, fast, torch.randn(SHAPE))
    torch.testing.assert_close(fast.features, module.features)


def test_forward_may_ask_for_the_class_of_a_layer():
    def body(m, x):
        for layer in m.children():
            x = layer(x).tanh() if type(layer) is nn.Conv2d else layer(x)
        return x

    module = networks.ready(partial(Tangle, body), SHAPE)
    check(module, accelerate(module), torch.randn(SHAPE))


@pytest.mark.filterwarnings("ignore:.*(weight_norm|torch.jit.script)")
@pytest.mark.parametrize(
    "wrap",
    [
        nn.utils.weight_norm,
        partial(prune.l1_unstructured, name="weight", amount=0.5),
        torch.jit.script,
    ],
)
def test_layers_with_computed_weights_or_scripts_are_copied(wrap):
    module = nn.Sequential(wrap(nn.Conv2d(3, 3, 3)), nn.Conv2d(3, 3, 3)).eval()
    fast = accelerate(module)
    check(module, fast, torch.randn(SHAPE))
    assert str(fast).count("dwplan: planned") == 1


class Doubled(nn.Conv2d):
    def forward(self, x):
        return 2 * super().forward(x)


def test_what_is_left_to_pytorch():
    normed = nn.utils.parametrizations.weight_norm(nn.Conv2d(3, 3, 1))
    module = nn.Sequential(Doubled(3, 3, 1), nn.ConvTranspose2d(3, 3, 2), normed).eval()
    check(module, accelerate(module), torch.randn(SHAPE))
    for other in module, nn.Conv2d(3, 3, 1).bfloat16(), nn.Conv2d(3, 3, 1, device="meta"):
        assert "dwplan" not in str(accelerate(other.eval()))


@pytest.mark.filterwarnings("ignore:`torch.jit.trace")
def test_refusals():
    fast, x = accelerate(stack()), torch.randn(SHAPE)
    with pytest.raises(ValueError, match="training mode"):
        accelerate(stack().train())
    with pytest.raises(TypeError, match=r"torch\.nn\.Module"):
        accelerate(torch.relu)
    with pytest.raises(ValueError, match="run it once"):
        accelerate(nn.LazyConv2d(3, 1).eval())
    with pytest.raises(ValueError, match="needs gradients"):
        fast(x.clone().requires_grad_())
    with pytest.raises(TypeError, match=r"float32 on the CPU.* not torch\.float64"):
        fast(x.double())
    with pytest.raises(ValueError, match="3 channels"):
        fast(x[:, :2])
    with pytest.raises(ValueError, match="trace the original"):
        torch.jit.trace(fast, x)
    with pytest.raises(ValueError, match="training mode"):
        fast.train()(x)


def test_modes_without_gradients():
    module = stack()
    with torch.no_grad():
        check(module, accelerate(module), torch.randn(SHAPE, requires_grad=True))
    with torch.inference_mode():
        check(module, accelerate(module), torch.randn(SHAPE))


def test_copies_and_threads():
    module = stack()
    fast = accelerate(module)
    with ThreadPoolExecutor(4) as pool:
        inputs = [torch.randn(1, 3, 8 + index % 12, 9) for index in range(48)]
        list(pool.map(partial(check, module, fast), inputs))
    for other in copy.deepcopy(fast), pickle.loads(pickle.dumps(fast)), accelerate(fast):
        check(module, other, inputs[0])
