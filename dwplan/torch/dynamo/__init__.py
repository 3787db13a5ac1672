"""The back end of `torch.compile`.

    Dynamo's graph --> AOTAutograd --> partition --> a region --> dwplan.graph
                       `------ for each graph -----'   `-- for each set of weights --'

AOTAutograd rewrites a graph in ATen's operators, with none in place, and itself restores mutated
inputs and their aliases. `partition` gathers the operators that `operators` can translate into
`regions`, and leaves the rest to PyTorch. `translation` reads a region into a model.
"""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from functorch.compile import make_boxed_func, nop  # type: ignore[import-untyped, unused-ignore]
from torch import Tensor, fx
from torch._dynamo.backends.common import aot_autograd
from torch._guards import TracingContext
from torch.utils._pytree import tree_leaves

from dwplan.spec import arguments
from dwplan.torch.dynamo.interpolation import keep_interpolation_whole
from dwplan.torch.dynamo.partition import is_stored, partition
from dwplan.torch.dynamo.regions import Region
from dwplan.torch.forwards import is_intercepted


def backend(
    captured: fx.GraphModule,
    examples: Sequence[Any],
    *,
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Callable[..., Any]:
    """What `torch.compile(module, backend="dwplan")` calls with each graph that it captures."""
    n_threads = _thread_count(options or {}, mode)
    if _needs_gradients(captured) or not any(map(is_stored, examples)):
        return captured.forward
    eager = fx.GraphModule(captured, copy.deepcopy(captured.graph))
    regions: list[Region] = []

    def lower(functional: fx.GraphModule, _: Sequence[Any]) -> Any:
        traced: Any = TracingContext.get().fw_metadata
        mutated = traced.mutated_inp_runtime_indices
        steady = [None if index in mutated else each for index, each in enumerate(examples)]
        module = partition(functional, steady, n_threads)
        regions.extend(child for child in module.children() if isinstance(child, Region))
        return make_boxed_func(module.forward)

    keep_interpolation_whole(captured)
    lowered = aot_autograd(fw_compiler=nop, inference_compiler=lower)(captured, examples)
    if not regions:
        return eager.forward
    return lambda *inputs: (eager.forward if is_intercepted() else lowered)(*inputs)


def _thread_count(options: Mapping[str, Any], mode: str | None) -> int | None:
    if mode is not None:
        raise ValueError(f"the dwplan back end has no modes, so leave out mode={mode!r}")
    if unknown := [name for name in options if name != "n_threads"]:
        raise ValueError(f"the dwplan back end takes the option 'n_threads', and not {unknown}")
    return arguments.thread_count(options.get("n_threads"))


def _needs_gradients(captured: fx.GraphModule) -> bool:
    """Dynamo captures the graph anew if the grad mode or an input's `requires_grad` changes."""
    results = captured.graph.output_node().all_input_nodes
    values = tree_leaves([node.meta.get("example_value") for node in results])
    return any(isinstance(value, Tensor) and value.requires_grad for value in values)
