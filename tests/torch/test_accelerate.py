"""`accelerate` changes a module's speed and nothing else."""

import copy
import itertools
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pytest

torch = pytest.importorskip("torch")
networks = pytest.importorskip("benchmarks.networks")

from torch import nn  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.nn.utils import parametrize, prune  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from dwplan.planner.schedule import Layer  # noqa: E402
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
    """The functions that PyTorch still computes. A mode would leave it all of them."""
    names = "conv1d", "conv2d", "batch_norm", "prelu", "leaky_relu", "gelu"
    spies = {name: mock.Mock(wraps=getattr(functional, name)) for name in names}
    with mock.patch.multiple(functional, **spies):
        fast(x)
    return {name for name, spy in spies.items() if spy.called}


def stack():
    def build():
        units = networks.conv_norm(3, 8, 3), networks.conv_norm(8, 8, 3, groups=8)
        return nn.Sequential(*units, nn.Conv2d(8, 4, 1))

    return networks.ready(build, SHAPE)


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
    outside_sequentials = {"batch_norm"} if build is networks.resnet else set()
    assert pytorch_calls(fast, torch.randn(1, 3, 64, 64)) == outside_sequentials
    assert list(map(type, fast.modules())) == list(map(type, module.modules()))
    assert "Conv2d(dwplan: planned" in str(fast) and "dwplan: runs of" in str(fast)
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


def test_the_copy_does_not_follow_the_original():
    module, x = stack(), torch.randn(SHAPE)
    original, fast = copy.deepcopy(module), accelerate(module)
    nn.init.zeros_(module[0][0].weight)
    check(original, fast, x)


def test_parts_of_a_sequential_still_do_their_own_work():
    module, x = stack(), torch.randn(SHAPE)
    fast = accelerate(module)
    assert "runs of [7] layers" in str(fast)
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


@pytest.mark.parametrize(
    "build",
    [
        partial(Tangle, lambda m, x: (y := m.conv(x)) + m.norm(y)),
        partial(Tangle, lambda m, x: m.conv(m.norm(m.conv(x)))),
        partial(Tangle, lambda m, x: m.norm(m.conv(x)) + m.norm(x)),
        partial(Tangle, lambda m, x: m.norm(m.conv(x)) * m.norm.weight.sum()),
        partial(Tangle, lambda m, x: m.norm(m.conv(x)) * m.norm.num_features / m.conv.groups),
        partial(Tangle, lambda m, x: m.conv(x) if x.numel() else m.norm(m.conv(x))),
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


class Branches(Tangle):
    def forward(self, x, other):
        y = self.conv(x)
        return y if other is None else self.norm(y + other if torch.is_tensor(other) else y)


@pytest.mark.parametrize("other", [None, 1, torch.ones(1)])
def test_every_branch_of_a_forward(other):
    module = Branches(None).eval()
    nn.init.constant_(module.norm.weight, 10)
    check(module, accelerate(module), torch.randn(SHAPE), other)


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
    module = nn.Sequential(Doubled(3, 3, 1), normed).eval()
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
    with pytest.raises(TypeError, match=r"float32, .* not torch\.float64"):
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


# Layers that join a run


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-5), (torch.float64, 1e-12)])
@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize(
    "activation",
    [
        nn.ReLU(inplace=True),
        nn.ReLU6(),
        nn.Hardtanh(-0.3, 0.7),
        nn.Hardswish(),
        nn.SiLU(),
        nn.LeakyReLU(1.5),
        nn.PReLU(),
        nn.PReLU(6),
        nn.Sigmoid(),
        nn.Tanh(),
        nn.Hardsigmoid(),
        nn.GELU(),
        nn.GELU("tanh"),
        nn.Dropout(),
    ],
    ids=str,
)
def test_an_activation_between_normalisations(activation, rank, dtype, tolerance):
    conv, norm = [(nn.Conv1d, nn.BatchNorm1d), (nn.Conv2d, nn.BatchNorm2d)][rank - 1]
    x, activation = 4 * torch.randn(SHAPE[: rank + 2], dtype=dtype), copy.deepcopy(activation)
    for slopes in activation.parameters():
        nn.init.normal_(slopes)
    layers = conv(3, 6, 3), norm(6), activation, norm(6), conv(6, 6, 3, padding=1)
    module = networks.ready(lambda: nn.Sequential(*layers), x.shape).to(dtype)
    module[3].weight = module[3].bias = None
    fast = accelerate(module)
    check(module, fast, x, tolerance=tolerance)
    folds = isinstance(activation, (nn.ReLU, nn.Hardtanh, nn.Hardswish, nn.SiLU, nn.Dropout))
    assert (not pytorch_calls(fast, x)) == (folds or dtype == torch.float32)


def test_folding_does_not_overflow_float16():
    module = nn.Sequential(nn.Conv2d(1, 1, 1, bias=False), nn.BatchNorm2d(1)).eval().half()
    nn.init.constant_(module[0].weight, 300)
    nn.init.zeros_(module[1].running_var)
    y = accelerate(module)(torch.full((1, 1, 1, 1), 1e-3).half())
    assert y.item() == pytest.approx(94.9, rel=0.01)


def test_a_normalisation_takes_the_first_axis_of_an_unbatched_input_for_the_batch():
    module = networks.ready(lambda: nn.Sequential(nn.Conv1d(4, 4, 1), nn.BatchNorm1d(4)), (1, 4, 4))
    check(module, accelerate(module), torch.randn(4, 4))


@pytest.mark.parametrize(
    "second",
    [nn.BatchNorm2d(1), nn.BatchNorm1d(4), nn.PReLU(2), nn.Conv2d(4, 4, 1).double()],
    ids=str,
)
def test_layers_that_do_not_suit_each_other_fail_as_in_pytorch(second):
    module = nn.Sequential(nn.Conv2d(3, 4, 1), second).eval()
    for each in module, accelerate(module):
        with pytest.raises((RuntimeError, TypeError, ValueError)):
            each(torch.randn(SHAPE))


# The copy follows its own state


def other_state():
    return {
        name: 1.5 * value if value.ndim else value for name, value in stack().state_dict().items()
    }


def in_inference_mode(module):
    with torch.inference_mode():
        module[0][0].weight.data.mul_(2)


CHANGES = {
    "load_state_dict": lambda m: m.load_state_dict(other_state()),
    "assigned state": lambda m: m.load_state_dict(other_state(), assign=True),
    "in place": lambda m: m[0][0].weight[3, 1].add_(1),
    "data": lambda m: m[1][0].weight.data.neg_(),
    "numpy": lambda m: m[2].bias.detach().numpy().fill(3),
    "inference mode": in_inference_mode,
    "transposed data": lambda m: setattr(m[0][0].weight, "data", m[0][0].weight.data.mT),
    "another kernel": lambda m: setattr(m[2], "weight", nn.Parameter(torch.ones(4, 8, 3, 1))),
    "no bias": lambda m: setattr(m[2], "bias", None),
    "statistic": lambda m: m[0][1].running_var.mul_(4),
    "no statistics": lambda m: m[0][1]._buffers.update(running_mean=None, running_var=None),
    "eps": lambda m: setattr(m[1][1], "eps", 1.0),
    "stride": lambda m: setattr(m[0][0], "stride", 2),
    "stride list": lambda m: setattr(m[0][0], "stride", [2, 1]),
    "dilation": lambda m: setattr(m[1][0], "dilation", (2,)),
    "padding": lambda m: setattr(m[0][0], "padding", (0, 3)),
    "padding mode": lambda m: vars(m[0][0]).update(padding_mode="reflect", padding=(0, 0)),
    "training norm": lambda m: m[0][1].train(),
    "removed layer": lambda m: m[0].pop(1),
    "added layer": lambda m: m.append(nn.Tanh()),
    "reordered layers": lambda m: m[0].add_module("1", m[0]._modules.pop("1")),
    "fewer outputs": lambda m: [setattr(p, "data", p.data[:2]) for p in m[2].parameters()],
    "later outputs": lambda m: [setattr(p, "data", p.data[2:]) for p in m[2].parameters()],
    "hook": lambda m: m[1][1].register_forward_hook(lambda _, x, y: -y),
    "patch": lambda m: setattr(m[0][2], "forward", torch.sin),
    "borrowed forward": lambda m: setattr(m[1], "forward", m[1][0].forward),
    "pruning": lambda m: prune.l1_unstructured(m[0][0], "weight", 0.5),
    "parametrisation": lambda m: parametrize.register_parametrization(m[2], "weight", nn.Tanh()),
    "shared memory": lambda m: m.share_memory()[2].weight.mul_(2),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_after_the_first_run(name):
    module, x = stack(), torch.randn(SHAPE)
    fast = accelerate(module)
    with torch.no_grad():
        for each in module, fast:
            each(x), each[0][0](x)
            CHANGES[name](each)
        assert torch.equal(check(module, fast, x), fast(x))
        check(module[0][0], fast[0][0], x)


@pytest.mark.parametrize("view", [torch.Tensor.numpy, np.from_dlpack, torch.Tensor.detach])
@pytest.mark.parametrize("earlier_runs", [0, 1])
def test_writes_through_a_view_that_is_kept(view, earlier_runs):
    fast, x = accelerate(nn.Conv2d(1, 1, 1, bias=False).eval()), torch.ones(1, 1, 1, 1)
    for _ in range(earlier_runs):
        fast(x)
    weights = view(fast.weight)
    for value in 2, 3, 3, 4:
        weights[...] = value
        assert fast(x).item() == value


def test_weights_in_numpy_s_memory():
    fast, weights = accelerate(nn.Conv2d(1, 1, 1, bias=False).eval()), np.ones((1, 1, 1, 1), "f")
    fast.weight.data = torch.from_numpy(weights)
    for value in 2, 3:
        weights[...] = value
        assert fast(torch.ones(1, 1, 1, 1)).item() == value


def test_a_layer_that_changes_a_later_one():
    def body(m, x):
        m.later[0].weight.data.mul_(2)
        return x

    module = nn.Sequential(nn.Conv2d(3, 3, 1), Tangle(body), nn.Conv2d(3, 3, 1), nn.ReLU()).eval()
    module[1].later = [module[2]]
    fast = accelerate(module)
    for _ in range(2):
        check(module, fast, torch.randn(SHAPE))


def test_conversions():
    module, x = stack(), torch.randn(SHAPE)
    fast = accelerate(module)
    for dtype, tolerance in (torch.float64, 1e-12), (torch.bfloat16, 0), (torch.float32, 1e-4):
        check(module.to(dtype), fast.to(dtype), x.to(dtype), tolerance=tolerance)
    assert not pytorch_calls(fast, x)
    assert fast.to("meta")(x.to("meta")).is_meta


def test_functional_call():
    module, x, state = stack(), torch.randn(SHAPE), other_state()
    fast, call = accelerate(module), torch.func.functional_call
    for given in {}, state, {}:
        check(partial(call, module, given), partial(call, fast, given), x)
    parameters = dict(module.named_parameters())
    first = parameters["0.0.weight"]
    gradients = (torch.autograd.grad(call(m, parameters, x).sum(), first) for m in (fast, module))
    torch.testing.assert_close(*gradients)


def test_weights_are_packed_once():
    layers = nn.Conv2d(32, 32, 1), nn.BatchNorm2d(32), nn.Conv2d(32, 32, 1)
    fast = accelerate(nn.Sequential(*layers).eval())
    nn.init.constant_(fast[0].weight[0], torch.nan)
    with mock.patch.object(Layer, "pack", autospec=True, side_effect=Layer.pack) as pack:
        fast(torch.ones(1, 32, 40, 40))
        packed = pack.call_count
        for size in range(41, 53):
            fast(torch.ones(1, 32, size, size))
            fast[0].weight.numpy().sum(), fast.load_state_dict(fast.state_dict())
    assert pack.call_count == packed > 0


@pytest.mark.skipif(not hasattr(torch, "_lazy_clone"), reason="needs copy-on-write storage")
def test_unchanged_weights_are_not_compared():
    fast, x = accelerate(stack()), torch.randn(SHAPE)
    for change in (lambda m: m), CHANGES["load_state_dict"], pickle.dumps:
        change(fast), fast(x)
        with mock.patch("torch.equal") as equal:
            fast(x)
        assert not equal.called


def test_a_run_is_split_when_it_turns_to_float64():
    module = nn.Sequential(nn.Conv2d(3, 3, 1), nn.ReLU(), nn.GELU()).eval()
    fast, x = accelerate(module), torch.randn(SHAPE)
    assert not pytorch_calls(fast, x)
    assert pytorch_calls(fast.double(), x.double()) == {"gelu"}
    check(module.double(), fast, x.double(), tolerance=1e-12)


# What wants to see PyTorch's operators


class DoublingFunctions(torch.overrides.TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        y = function(*args, **(kwargs or {}))
        return 2 * y if function is torch.conv2d else y


class DoublingOperators(TorchDispatchMode):
    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        y = function(*args, **(kwargs or {}))
        return 2 * y if function is torch.ops.aten.convolution.default else y


class DoublingTensor(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        y = super().__torch_function__(function, types, args, kwargs)
        return 2 * y if function is torch.conv2d else y


@pytest.mark.parametrize(
    "context",
    [
        partial(torch.autocast, "cpu"),
        DoublingFunctions,
        DoublingOperators,
        partial(nn.modules.module.register_module_forward_hook, lambda _, x, y: y + 1),
        partial(nn.modules.module.register_module_forward_pre_hook, lambda _, x: x[0] + 1),
        partial(mock.patch.object, nn.ReLU, "forward", lambda _, x: x.sin()),
    ],
    ids=["autocast", "function mode", "dispatch mode", "hook", "pre-hook", "patched class"],
)
def test_contexts(context):
    module, x = stack(), torch.randn(SHAPE)
    fast = accelerate(module)
    check(module, fast, x)
    with context():
        check(module, fast, x)
    assert not pytorch_calls(fast, x)


def test_a_default_device_leaves_the_layers_to_dwplan():
    module, x = stack(), torch.randn(SHAPE)
    fast = accelerate(module)
    with torch.device("meta"):
        assert not pytorch_calls(fast, x)
        check(module, fast, x)


def test_tensor_subclasses():
    module, x = stack(), torch.randn(SHAPE)
    fast = accelerate(module)
    assert type(check(module, fast, x.as_subclass(DoublingTensor))) is DoublingTensor
    check(module, fast, x)
    for each in module, fast:
        each[2].weight = nn.Parameter(each[2].weight.data.as_subclass(DoublingTensor), False)
    check(module, fast, x)


def test_transforms():
    def tangent(module, x):
        with forward_ad.dual_level():
            return forward_ad.unpack_dual(module(forward_ad.make_dual(x, x))).tangent

    module, x = stack(), torch.randn(SHAPE)
    fast = accelerate(module)
    check(torch.vmap(module), torch.vmap(fast), torch.randn(3, *SHAPE))
    check(partial(tangent, module), partial(tangent, fast), x)
    check(module, torch.compile(fast, backend="eager", fullgraph=True), x)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("rank", [1, 2])
def test_transposed_convolutions(rank, dtype):
    names = [f"{kind}{rank}d" for kind in ("Conv", "ConvTranspose", "BatchNorm")]
    conv, transposed, norm = (getattr(nn, name) for name in names)
    up = transposed(4, 6, 3, stride=3, padding=1, output_padding=2, groups=2, dilation=2)
    module = nn.Sequential(conv(3, 4, 1), up, norm(6), nn.ReLU(), conv(6, 2, 1)).eval().to(dtype)
    fast, x = accelerate(module), torch.randn(2, 3, *[5] * rank, dtype=dtype)
    compare = partial(check, tolerance=1e-2 if dtype == torch.float16 else 1e-4)
    with mock.patch.object(functional, f"conv_transpose{rank}d", side_effect=AssertionError):
        fast(x)
    compare(module, fast, x)
    up.output_padding = fast[1].output_padding = (0,) * rank
    compare(module, fast, x)
    compare(up, fast[1], fast[0](x))
    compare(up, fast[1], fast[0](x), [16] * rank)
