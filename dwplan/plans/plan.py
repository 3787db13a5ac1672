"""What every plan offers, whether it is one layer, a fused block or on a device."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from dwplan import _kernels
from dwplan.planner.views import View, layer_views
from dwplan.planner.windows import Window
from dwplan.spec import arguments, operands
from dwplan.spec.arguments import Array
from dwplan.spec.caching import cached_property
from dwplan.spec.problem import Problem


class Plan(ABC):
    """A convolution, scheduled for one image size and holding its own packed weights.

    Plans come from `plan_depthwise_conv`, `plan_conv` and `fuse`. They never change, so one plan
    may run on many threads at once.
    """

    def __init__(
        self, problems: tuple[Problem, ...], input_shape: tuple[int, ...], n_threads: int | None
    ) -> None:
        self._problems = problems
        self._batch = input_shape[0] if problems[0].layout.batched else 1
        self._asked_threads = n_threads

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The planned shape. `run` accepts any other batch size too."""
        return self._problems[0].input_shape(self._batch)

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self._problems[-1].output_shape(self._batch)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the input."""
        return self._problems[0].dtype

    @property
    def output_dtype(self) -> np.dtype[Any]:
        return self._problems[-1].output_dtype

    @cached_property
    def views(self) -> tuple[View, ...]:
        """The undilated sub-problems; for a block, those of its most dilated layer."""
        problem = max(self._problems, key=lambda p: p.rows.dilation * p.columns.dilation)
        return layer_views(problem.rows, problem.columns)

    @property
    @abstractmethod
    def windows(self) -> tuple[Window, ...]:
        """Each thread's tiles, for the planned shape."""

    @property
    def n_threads(self) -> int:
        """The number of windows."""
        return len(self.windows)

    @property
    @abstractmethod
    def name(self) -> str:
        """The strategy that runs."""

    @property
    @abstractmethod
    def storage_size(self) -> int:
        """Bytes of packed weights and bias."""

    @property
    @abstractmethod
    def workspace_size(self) -> int:
        """Bytes of scratch for one run, over all its threads."""

    @abstractmethod
    def run(self, x: Any, out: Any = None, *, n_threads: SupportsIndex | None = None) -> Array:
        """Convolve `x`, into `out` if given. `n_threads` overrides the plan's for this run."""

    def __call__(self, x: Any, out: Any = None, *, n_threads: SupportsIndex | None = None) -> Array:
        return self.run(x, out, n_threads=n_threads)

    @abstractmethod
    def run_window(self, x: Any, out: Any, thread_id: SupportsIndex) -> None:
        """Compute one window on the calling thread, without the GIL.

        All windows together write each output exactly once. `x` must have the planned shape,
        and `out` must not overlap it.
        """

    @abstractmethod
    def with_weights(self, weights: Any, bias: Any = None) -> Plan:
        """The same schedule with other weights, of the same shape."""

    @abstractmethod
    def with_input_shape(self, shape: Sequence[SupportsIndex]) -> Plan:
        """A plan for another image size, which shares the packed weights wherever it can."""

    @abstractmethod
    def describe(self) -> str:
        """What runs and why, for people."""

    def __repr__(self) -> str:
        return f"<dwplan.Plan {self.name}: {self.input_shape} {self.dtype} -> {self.output_shape}>"


class CpuPlan(Plan):
    """A plan whose outputs are written by the windows of one executor."""

    _executor: _kernels.Executor

    @cached_property
    def windows(self) -> tuple[Window, ...]:
        threads = self._asked_threads or min(
            _kernels.default_threads(), self._executor.useful_threads(self._batch)
        )
        return self._executor.schedule.windows(self._batch, threads)

    def _read_window(
        self, x: ArrayLike, out: Any, thread_id: SupportsIndex
    ) -> tuple[Array, Array, Window]:
        window = self.windows[arguments.integer("thread_id", thread_id, 0, self.n_threads - 1)]
        source, target = arguments.array("x", x), operands.view_output(out)
        if source.shape != self.input_shape:
            raise ValueError(
                f"x has shape {source.shape}, but windows are cut for the planned shape "
                f"{self.input_shape}"
            )
        if operands.share_memory(source, target):
            raise ValueError("out overlaps x, which other windows still have to read")
        return source, target, window

    def _repr_html_(self) -> str:
        from html import escape

        return f"<pre>{escape(self.describe())}</pre>{self._repr_svg_()}"

    def _repr_svg_(self) -> str:
        from dwplan.planner.drawing import draw

        return draw(self._executor.schedule, self.windows)
