"""Race the back end of `torch.compile` against eager PyTorch, and Inductor with freezing.

All run channels last. The networks are timm's and torchvision's, with random weights.
"""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean

import numpy as np
import timm
import torch
import torchvision
from torch._inductor import config
from torch.utils._pytree import tree_leaves

from benchmarks import networks
from benchmarks.network_race import Job, make_parser, race
from benchmarks.report import findings_table, table
from benchmarks.results import Finding, describe_machine

_SIZES = {
    "mobilenetv3_large_100": 224,
    "mobilenetv4_conv_small": 224,
    "efficientnet_b0": 224,
    "convnext_atto": 224,
    "mobilevit_xxs": 256,
    "deeplabv3_mobilenet_v3_large": 320,
}
_GOALS = {"eager": 2, "inductor": 1}


def _build(name: str) -> torch.nn.Module:
    if timm.is_model(name):
        return timm.create_model(name)
    return torchvision.models.get_model(name, weights_backbone=None)


def on_torch(
    backend: str, name: str, x: np.ndarray, threads: int
) -> Callable[[], Sequence[torch.Tensor]]:
    torch.set_num_threads(threads)
    torch.compiler.reset()
    module, tensor = networks.ready(partial(_build, name), x.shape), torch.tensor(x)
    module, tensor = (each.to(memory_format=torch.channels_last) for each in (module, tensor))
    if backend != "eager":
        config.freezing = backend == "inductor"  # Dynamo reads it too, so it is not an option
        module = torch.compile(module, backend=backend)
    return torch.no_grad()(lambda: tree_leaves(module(tensor)))


def main() -> None:
    parser = make_parser("compiled", __doc__)
    parser.add_argument(
        "--peers", nargs="+", choices=list(_GOALS), default=list(_GOALS), help="default: both"
    )
    options, rng = parser.parse_args(), np.random.default_rng(0)
    jobs = [
        Job(name, name, rng.standard_normal((1, 3, size, size), np.float32))
        for name, size in _SIZES.items()
        if any(part.lower() in name for part in options.only)
    ]
    engines = {name: partial(on_torch, name) for name in (*options.peers, "dwplan")}
    results = race(engines, jobs, options, host="torch")
    lines = [
        result.line() | {f"{name}, first call, s": s for name, s in result.first_seconds.items()}
        for result in results
    ]
    times = [result.milliseconds for result in results]
    findings = [
        Finding(peer, geometric_mean(t[peer] / t["dwplan"] for t in times), at_least=_GOALS[peer])
        for peer in options.peers
    ]
    print(describe_machine(), table(lines), findings_table("mean speed-up", findings), sep="\n\n")


if __name__ == "__main__":
    main()
