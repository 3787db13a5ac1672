"""Race `dwplan.torch.accelerate` against the eager PyTorch module that it is given."""

from collections.abc import Callable, Sequence
from functools import partial
from statistics import geometric_mean
from typing import NamedTuple

import numpy as np
import torch

from benchmarks import networks
from benchmarks.network_race import Job, make_parser, race
from benchmarks.report import findings_table, table
from benchmarks.results import Finding, describe_machine


class Eager(NamedTuple):
    build: Callable[[], torch.nn.Module]
    shape: tuple[int, ...]  # of one item
    goal: float | None = None
    is_channels_last: bool = False


_NETWORKS = {
    "MobileNetV2": Eager(networks.mobilenet_v2, (3, 224, 224), 1.5),
    "MobileNetV2, channels last": Eager(networks.mobilenet_v2, (3, 224, 224), 1.5, True),
    "dilated depthwise 1-D": Eager(partial(networks.dilated_stack, 256), (256, 2000), 3),
    "the same with 1×1 layers": Eager(partial(networks.dilated_stack, 256, 8, True), (256, 2000)),
}


def on_torch(
    network: Eager, x: np.ndarray, threads: int, accelerated: bool = False
) -> Callable[[], Sequence[torch.Tensor]]:
    torch.set_num_threads(threads)
    module, tensor = networks.ready(network.build, (1, *network.shape)), torch.tensor(x)
    if network.is_channels_last:
        module, tensor = (each.to(memory_format=torch.channels_last) for each in (module, tensor))
    if accelerated:
        from dwplan.torch import accelerate

        module = accelerate(module)
    return torch.inference_mode()(lambda: [module(tensor)])


def main() -> None:
    parser = make_parser("eager", __doc__)
    parser.add_argument(
        "-b", "--batches", nargs="+", type=int, default=[1, 16], help="default: 1 16"
    )
    options, rng = parser.parse_args(), np.random.default_rng(0)
    jobs = [
        Job(name, network, rng.standard_normal((batch, *network.shape), np.float32))
        for name, network in _NETWORKS.items()
        if any(part.lower() in name.lower() for part in options.only)
        for batch in options.batches
    ]
    engines = {"torch": on_torch, "dwplan": partial(on_torch, accelerated=True)}
    results = race(engines, jobs, options, host="torch")
    findings = [
        Finding(name, geometric_mean(speedups), at_least=network.goal)
        for name, network in _NETWORKS.items()
        if (speedups := [result.speedup for result in results if result.job.name == name])
    ]
    print(describe_machine(), table([result.line() for result in results]), sep="\n\n")
    print("\n" + findings_table("mean speed-up", findings))


if __name__ == "__main__":
    main()
