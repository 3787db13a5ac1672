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
    may run on many threads at once. Calling a plan runs it. A pickled plan is planned again for
    the machine that loads it.

    Examples
    --------
    >>> plan = dwplan.plan_depthwise_conv((1, 8, 8, 4), np.ones((3, 3, 4)))
    >>> plan(np.ones((1, 8, 8, 4))).shape
    (1, 6, 6, 4)
    """

    def __init__(
        self, problems: tuple[Problem, ...], input_shape: tuple[int, ...], n_threads: int | None
    ) -> None:
        self._problems = problems
        self._batch = input_shape[0] if problems[0].layout.batched else 1
        self._asked_threads = n_threads

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The planned shape. `run` accepts any other batch size too.

        Examples
        --------
        >>> plan = dwplan.plan_depthwise_conv((1, 8, 8, 4), np.ones((3, 3, 4)))
        >>> plan.input_shape
        (1, 8, 8, 4)
        """
        return self._problems[0].input_shape(self._batch)

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of the result, for an input of the planned shape.

        Examples
        --------
        >>> plan = dwplan.plan_depthwise_conv((1, 8, 8, 4), np.ones((3, 3, 4)))
        >>> plan.output_shape
        (1, 6, 6, 4)
        """
        return self._problems[-1].output_shape(self._batch)

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the input.

        Examples
        --------
        >>> plan = dwplan.plan_depthwise_conv((1, 8, 8, 4), np.ones((3, 3, 4)), dtype="uint8")
        >>> plan.dtype
        dtype('uint8')
        """
        return self._problems[0].dtype

    @property
    def output_dtype(self) -> np.dtype[Any]:
        """The type of the result.

        Examples
        --------
        >>> plan = dwplan.plan_depthwise_conv((1, 8, 8, 4), np.ones((3, 3, 4)), dtype="uint8")
        >>> plan.output_dtype
        dtype('float64')
        """
        return self._problems[-1].output_dtype

    @cached_property
    def views(self) -> tuple[View, ...]:
        """The undilated sub-problems; for a block, those of its most dilated layer.

        Examples
        --------
        >>> plan = dwplan.plan_depthwise_conv((1, 8, 8, 4), np.ones((3, 3, 4)), dilation=2)
        >>> [view.phase for view in plan.views]
        [(0, 0), (0, 1), (1, 0), (1, 1)]
        """
        problem = max(self._problems, key=lambda p: p.rows.dilation * p.columns.dilation)
        return layer_views(problem.rows, problem.columns)

    @property
    @abstractmethod
    def windows(self) -> tuple[Window, ...]:
        """Each thread's tiles, for the planned shape.

        Examples
        --------
        >>> plan = dwplan.plan_depthwise_conv((1, 8, 8, 4), np.ones((3, 3, 4)), n_threads=1)
        >>> [window.share for window in plan.windows]
        [1.0]
        """

    @property
    def n_threads(self) -> int:
        """The number of windows. It is less than was asked for if there are too few tiles.

        Examples
        --------
        >>> dwplan.plan_depthwise_conv((2, 8, 8, 4), np.ones((3, 3, 4)), n_threads=2).n_threads
        2
        """
        return len(self.windows)

    @property
    @abstractmethod
    def name(self) -> str:
        """The strategy that runs. A block joins fused layers with "+", and the rest with ", ".

        Examples
        --------
        >>> dwplan.plan_conv((1, 8, 8, 64), np.ones((1, 1, 64, 64))).name
        'pointwise'
        """

    @property
    @abstractmethod
    def storage_size(self) -> int:
        """Bytes of the packed weights and bias that `run` reads. `describe` counts other copies.

        Examples
        --------
        >>> plan = dwplan.plan_conv((1, 8, 8, 64), np.ones((1, 1, 64, 64), np.float32))
        >>> plan.storage_size == (64 * 64 + 64) * 4
        True
        """

    @property
    @abstractmethod
    def workspace_size(self) -> int:
        """Bytes of scratch for one run, over all its threads.

        Examples
        --------
        >>> plan = dwplan.plan_depthwise_conv((1, 4000, 4000, 8), np.ones((3, 3, 8)), n_threads=1)
        >>> plan.workspace_size < 2**21
        True
        """

    @abstractmethod
    def run(self, x: Any, out: Any = None, *, n_threads: SupportsIndex | None = None) -> Array:
        """Convolve `x`.

        Parameters
        ----------
        x : array_like
            Of the planned type and shape, except that the batch may have any size.
        out : ndarray, optional
            Receives the result and is returned. It must have the result's shape and type.
        n_threads : int, optional
            The most threads to use, in place of the plan's.

        Returns
        -------
        ndarray
            In the layout of `x`.

        Examples
        --------
        >>> plan = dwplan.plan_depthwise_conv((1, 8, 8, 4), np.ones((3, 3, 4)))
        >>> out = np.empty((3, 6, 6, 4))
        >>> plan.run(np.ones((3, 8, 8, 4)), out) is out
        True
        """

    def __call__(self, x: Any, out: Any = None, *, n_threads: SupportsIndex | None = None) -> Array:
        return self.run(x, out, n_threads=n_threads)

    @abstractmethod
    def run_window(self, x: Any, out: Any, thread_id: SupportsIndex) -> None:
        """Compute one window on the calling thread, without the GIL.

        All windows together write each output exactly once.

        Parameters
        ----------
        x : array_like
            Of the planned shape, batch included.
        out : ndarray
            The whole result, of which the window writes its part. It must not overlap `x`.
        thread_id : int
            The window, from 0 to ``n_threads - 1``.

        Examples
        --------
        >>> plan = dwplan.plan_depthwise_conv((1, 8, 8, 4), np.ones((3, 3, 4)), n_threads=2)
        >>> x, out = np.ones(plan.input_shape), np.empty(plan.output_shape)
        >>> for thread_id in range(plan.n_threads):
        ...     plan.run_window(x, out, thread_id)
        >>> np.array_equal(out, plan.run(x))
        True
        """

    @abstractmethod
    def with_weights(self, weights: Any, bias: Any = None) -> Plan:
        """The same layer with other weights.

        Parameters
        ----------
        weights : array_like
            Of the same shape as before. A block takes a list, with one for each layer.
        bias : array_like, optional
            The new bias, or a list of them. The old one is not kept.

        Returns
        -------
        Plan
            A new plan. Its strategy is the same, unless the new values call for another.

        Examples
        --------
        >>> plan = dwplan.plan_depthwise_conv((1, 8, 8, 4), np.ones((3, 3, 4)))
        >>> plan.with_weights(np.full((3, 3, 4), 2.0)).run(np.ones((1, 8, 8, 4)))[0, 0, 0]
        array([18., 18., 18., 18.])
        """

    @abstractmethod
    def with_input_shape(self, shape: Sequence[SupportsIndex]) -> Plan:
        """The same layer for another image size.

        Parameters
        ----------
        shape : sequence of int
            The new input shape, with as many channels as before.

        Returns
        -------
        Plan
            A new plan. All that come from one plan in this way share their packed weights.

        Examples
        --------
        >>> plan = dwplan.plan_depthwise_conv((1, 8, 8, 4), np.ones((3, 3, 4)))
        >>> plan.with_input_shape((2, 10, 20, 4)).output_shape
        (2, 8, 18, 4)
        """

    @abstractmethod
    def describe(self) -> str:
        """What runs and why, for people.

        Returns
        -------
        str
            The problem, its strategy, the memory held, the views and the windows.

        Examples
        --------
        >>> plan = dwplan.plan_depthwise_conv((1, 8, 8, 4), np.ones((3, 3, 4)), dilation=2)
        >>> print(plan.describe().splitlines()[0])
        Convolution: depthwise 3×3, dilation 2
        """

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
