"""`torch.compile(module, backend="dwplan")` changes a module's speed and nothing else."""

import copy
import gc
import os
import subprocess
import sys
import weakref
from pathlib import Path
from unittest import mock

import pytest

torch = pytest.importorskip("torch", "2.13")
networks = pytest.importorskip("benchmarks.networks")

from torch import nn  # noqa: E402
from torch.autograd import forward_ad  # noqa: E402
from torch.nn import functional as F  # noqa: E402
from torch.utils._pytree import tree_leaves  # noqa: E402

from dwplan.torch.dynamo import backend, regions  # noqa: E402

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def translations():
    """Each test starts with no captured graphs, and with no gradients."""
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad(), mock.patch.object(regions, "translate", wraps=regions.translate) as spy:
        yield spy


class Net(nn.Module):
    """Some layers, and a function of the module and its inputs."""

    def __init__(self, function, **layers):
        super().__init__()
        self.function, self.conv = function, nn.Conv2d(4, 4, 3, padding=1)
        for name, layer in layers.items():
            setattr(self, name, layer)
        self.eval()

    def forward(self, *inputs):
        return self.function(self, *inputs)


def image(*shape, last=False):
    x = torch.randn(shape or (2, 4, 8, 10))
    return x.contiguous(memory_format=torch.channels_last) if last else x


def compiled(module, **settings):
    return torch.compile(module, backend=backend, **settings)


def assert_same(results, expected):
    for y, wanted in zip(tree_leaves(results), tree_leaves(expected), strict=True):
        limit = 1e-4 * wanted.abs().max().item() if wanted.numel() else 0
        torch.testing.assert_close(y, wanted, rtol=0, atol=limit, check_stride=True)


def check(module, fast, *inputs):
    assert_same(fast(*inputs), module(*inputs))


def left_to_pytorch(fast, *inputs):
    """The operators that still compute something."""
    fast(*inputs)  # packing may have moved a weight, which the next call compares
    with torch.autograd.profiler.profile(use_kineto=False) as profile:
        fast(*inputs)
    names = {event.name for event in profile.function_events if event.cpu_parent is not None}
    called = {name[6:] for name in names if name.startswith("aten::")}
    return called - {"as_strided_", "detach", "lift_fresh", "resolve_conj", "resolve_neg", "to"}


def test_it_is_found_by_name_with_no_import(tmp_path):
    toml = pytest.importorskip("tomllib").loads((ROOT / "pyproject.toml").read_text())
    target = toml["project"]["entry-points"]["torch_dynamo_backends"]["dwplan"]
    (info := tmp_path / "dwplan-0.dist-info").mkdir()  # for a tree that is not installed
    (info / "METADATA").write_text("Name: dwplan\nVersion: 0\n")
    (info / "entry_points.txt").write_text(f"[torch_dynamo_backends]\ndwplan = {target}\n")
    script = f"""if True:
        import sys, torch
        sys.path.append({str(tmp_path)!r})
        module, x = torch.nn.Conv2d(2, 2, 3).requires_grad_(False), torch.randn(1, 2, 5, 5)
        assert torch.allclose(torch.compile(module, backend="dwplan")(x), module(x), atol=1e-5)
        assert "dwplan.torch.dynamo" in sys.modules
    """
    path = os.pathsep.join(
        [os.environ.get("PYTHONPATH", ""), str(Path(regions.__file__).parents[3])]
    )
    subprocess.run(
        [sys.executable, "-c", script], check=True, env=os.environ | {"PYTHONPATH": path}
    )


def test_a_network_runs_whole_at_any_size(translations):
    module = networks.ready(networks.DeepLab, (1, 3, 32, 32))
    del module.backbone[2:4], module.branches[1:3]  # tracing with symbols is slow
    module.backbone.insert(2, nn.Conv2d(24, 32, 1))
    module.head[0][0] = nn.Conv2d(96, 32, 1)
    fast = compiled(module, dynamic=True)
    for shape in (2, 3, 40, 56), (5, 3, 33, 47), (3, 3, 64, 41):
        check(module, fast, x := image(*shape))
    assert not left_to_pytorch(fast, x)
    assert translations.call_count == 1


def test_a_linear_layer_on_merged_heads_adds_its_residual(translations):
    module = Net(lambda m, heads, x: m.linear(heads.flatten(2)) + x, linear=nn.Linear(32, 32))
    check(module, compiled(module), image(2, 9, 4, 8), image(2, 9, 32))
    model, _ = regions.translate(*translations.call_args.args, n_threads=1)
    assert "linear 32→32, residual" in model.describe()


def activations(m, x):
    y = m.conv(x) * 4
    functions = (
        F.relu,
        F.relu6,
        F.silu,
        F.gelu,
        F.hardswish,
        F.hardsigmoid,
        F.leaky_relu,
        F.hardtanh,
    )
    return [
        *(function(y) for function in (*functions, torch.sigmoid, torch.tanh, torch.exp, m.prelu)),
        F.gelu(y, approximate="tanh"),
        y.clamp(max=1) - y.abs().sqrt() / 3,
        torch.maximum(-y, x) + torch.minimum(y, x),
    ]


def pools(m, x):
    y = m.conv(x)
    return [
        F.max_pool2d(y, 2),
        F.max_pool2d(y, 3, 2, 1, ceil_mode=True),
        F.max_pool2d(y, (2, 3), 1, dilation=2),
        F.avg_pool2d(y, 3, 2, 1, ceil_mode=True),
        F.avg_pool2d(y, 3, 2, 1, count_include_pad=False),
        y * F.adaptive_avg_pool2d(y, 1),
        y.mean((2, 3)),
        y.softmax(1),
        F.pad(y, (1, 2, 0, 3), value=0.5),
        F.interpolate(y, scale_factor=2),
        F.interpolate(y, (16, 40)),
        F.interpolate(y, scale_factor=3, mode="bilinear"),
        F.interpolate(y, (5, 1), mode="bilinear"),
        F.interpolate(y, (13, 7), mode="bilinear", align_corners=True),
    ]


def views(m, x):
    y = m.conv(x)
    a, b = y.chunk(2, 1)
    shuffled = torch.cat([b, a], 1).unflatten(1, (2, 2)).transpose(1, 2).flatten(1, 2)
    first, *_, last = y.unbind(1)
    return shuffled + 1, first * last, y[:, -1, 1::2] * 2, y[..., :1].expand_as(y) + y


def layers(m, x):
    y = m.norm(m.conv(x))
    tokens = m.linear(F.layer_norm(y.flatten(2).transpose(1, 2), (4,)))
    query, key, value = tokens.unflatten(2, (3, 2, 2)).permute(2, 0, 3, 1, 4).unbind()
    attended = F.scaled_dot_product_attention(query, key, value, scale=0.7)
    return attended + 1, query @ key.mT + 1, m.up(y), m.line(y.flatten(2)), m.up1d(y.flatten(2))


def all_layers(function):
    norm = nn.BatchNorm2d(4, affine=False)
    norm.running_mean.normal_()
    return Net(
        function,
        norm=norm,
        prelu=nn.PReLU(4),
        linear=nn.Linear(4, 12),
        line=nn.utils.parametrizations.weight_norm(nn.Conv1d(4, 6, 2, padding="same", dilation=3)),
        up=nn.ConvTranspose2d(4, 6, (3, 4), (2, 3), (0, 1), (1, 2), groups=2, dilation=(2, 1)),
        up1d=nn.ConvTranspose1d(4, 4, 4, 2, 1, groups=4, bias=False),
    )


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("function", [activations, pools, views, layers])
def test_translated_operators(function, last):
    module, x = all_layers(function), image(last=last)
    check(module, fast := compiled(module, fullgraph=True), x)
    assert not left_to_pytorch(fast, x)


def test_sizes_that_are_computed_from_the_input():
    def function(m, x):
        y = m.conv(x)
        batch, _, height, width = y.shape
        halves = y[:, :, : height // 2].reshape(batch, 2, 2 * (height // 2), width) * 2
        return halves, m.conv(y.cumsum(2)).view(batch * height, 4 * width) / width, views(m, x)

    fast = compiled(module := Net(function), dynamic=True)
    for shape in (2, 4, 9, 10), (3, 4, 12, 7), (1, 4, 5, 5), (0, 4, 6, 6):
        check(module, fast, image(*shape))


@pytest.mark.parametrize("last", [False, True])
def test_pytorch_runs_what_is_not_translated(last):
    def function(m, x):
        y = m.conv(m.conv(x).flip(2).relu())
        return [
            m.conv(F.group_norm(y, 2)) + y,
            F.interpolate(y, (11, 13)),
            F.interpolate(y, scale_factor=1.3, mode="bilinear"),
            F.max_pool2d(y, 2, return_indices=True),
            F.avg_pool2d(y, 2, divisor_override=3),
            torch.add(y, x, alpha=2),
            y.clamp(1, -1),
            y.double() + y.argmax(1, keepdim=True),
            F.scaled_dot_product_attention(*[y.contiguous()] * 3, is_causal=True),
        ]

    module, x = Net(function), image(last=last)
    check(module, fast := compiled(module), x)
    assert "convolution" not in left_to_pytorch(fast, x)


def test_mutations_and_aliases_are_kept():
    def function(m, x, other):
        y = m.conv(x)
        before = y.clone()
        y[:, :2].relu_()
        x.mul_(2)
        m.total += y.mean()
        z = m.conv(other).add_(y)
        return before, y, z, z[:, 1], z.clone(), x.flatten(1)

    module = Net(function, total=nn.Buffer(torch.zeros(1)))
    twin, x = copy.deepcopy(module), image()
    fast = compiled(twin)
    for other in lambda x: x + 1, lambda x: x, lambda x: x[:]:
        mine, theirs = x.clone(), x.clone()
        results, expected = fast(mine, other(mine)), module(theirs, other(theirs))
        for outputs in results, expected:
            outputs[2].add_(1)
            outputs[5].add_(1)
        assert_same([results, mine, twin.total], [expected, theirs, module.total])


def test_inputs_of_any_strides():
    fast = compiled(module := Net(lambda m, x: m.conv(x) + x))
    for x in image().mT, image()[:, :, ::2], image(2, 4, 1, 1).expand(2, 4, 3, 3), image(4, 6, 6):
        check(module, fast, x)


def test_it_follows_changes_to_weights(translations):
    module, x = Net(lambda m, x: m.norm(m.conv(x)), norm=nn.BatchNorm2d(4)), image()
    fast = compiled(module)
    changes = [
        lambda: None,
        lambda: module.conv.weight.data.mul_(2),
        lambda: module.norm.running_var.numpy().fill(3),
        lambda: module.conv.load_state_dict(nn.Conv2d(4, 4, 3).state_dict()),
        lambda: setattr(module.conv, "bias", nn.Parameter(torch.randn(4))),
        lambda: setattr(module.conv.weight, "data", torch.randn(4, 4, 3, 3)),
    ]
    for count, change in enumerate(changes, start=1):
        change()
        for _ in range(2):
            check(module, fast, x)
        assert translations.call_count == count


def test_instances_that_share_a_graph_keep_and_free_their_own_models(translations):
    modules, x, models = [Net(activations, prelu=nn.PReLU()) for _ in range(2)], image(), []

    def translate(*args, **kwargs):
        model, sizes = translations._mock_wraps(*args, **kwargs)
        models.append(weakref.ref(model))
        return model, sizes

    with mock.patch.object(regions, "translate", translate):
        for index in 0, 1, 0, 1:
            check(modules[index], compiled(modules[index]), x)
    assert len(models) == 2
    modules.pop()
    gc.collect()
    assert [model() is None for model in models] == [False, True]


def test_a_state_in_a_buffer_is_no_weight(translations):
    def function(m, x):
        m.state = m.conv(x) + m.state
        return m.state * m.count.add_(1)

    module = Net(function, state=nn.Buffer(image()), count=nn.Buffer(torch.zeros(1)))
    fast = compiled(copy.deepcopy(module))
    for _ in range(3):
        check(module, fast, image())
    assert translations.call_count == 1


def test_gradients_come_from_pytorch(translations):
    module, x = Net(lambda m, x: m.conv(x).tanh()), image().requires_grad_()
    fast = compiled(module)
    with torch.enable_grad():
        wrt = [x, module.conv.weight]
        assert_same(*(torch.autograd.grad(f(x).sum(), wrt) for f in (fast, module)))
    assert not translations.called
    check(module, fast, x)
    with torch.inference_mode():
        check(module, fast, image())
    assert translations.call_count == 2


def test_tangents_come_from_pytorch():
    module, x, tangent = Net(lambda m, x: m.conv(x).tanh()), image(), image()
    check(module, fast := compiled(module), x)
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(x, tangent)
        assert_same(*(tuple(forward_ad.unpack_dual(f(dual))) for f in (fast, module)))


def test_training_mode_updates_statistics_and_drops_alike():
    module = Net(lambda m, x: m.conv(F.dropout(m.norm(m.conv(x)))), norm=nn.BatchNorm2d(4)).train()
    twin, x, results = copy.deepcopy(module), image(), []
    for f in compiled(twin), module:
        torch.manual_seed(1)
        results.append([f(x), f(x)])
    assert_same([results[0], twin.state_dict()], [results[1], module.state_dict()])


def test_other_types_devices_and_autocast_are_left_to_pytorch(translations):
    module = Net(lambda m, x: m.conv(x).relu())
    with torch.autocast("cpu"):
        check(module, compiled(module), image())
    for dtype in torch.float64, torch.bfloat16:
        check(module.to(dtype), compiled(module), image().to(dtype))
    assert compiled(module.to("meta", torch.float32))(image().to("meta")).is_meta
    assert not translations.called


def test_options(translations):
    module = Net(lambda m, x: m.conv(x))
    check(module, compiled(module, options={"n_threads": 1}), image())
    assert translations.call_args.kwargs == {"n_threads": 1}
    for settings, message in [
        ({"options": {"threads": 1}}, r"takes the option 'n_threads', and not \['threads'\]"),
        ({"options": {"n_threads": 0}}, "n_threads"),
        ({"mode": "max-autotune"}, "has no modes"),
    ]:
        with pytest.raises(torch._dynamo.exc.BackendCompilerFailed, match=message):
            compiled(module, **settings)(image())
