"""A model for one input size: a flat list of steps over one block of memory."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, cast

from dwplan._kernels import ProgramExecutor
from dwplan.cpu.isa import step_loops
from dwplan.planner.thresholds import CYCLES_PER_SHARE, CYCLES_PER_SLICE, CYCLES_PER_THREAD
from dwplan.runtime.arena import Arenas, place_buffers
from dwplan.runtime.steps import LayersStep, NumpyStep, Step
from dwplan.spec.arguments import Array
from dwplan.spec.slots import Buffer, Slot

_MOST_THREADS = 1 << 20


class Leg(NamedTuple):
    """Steps [first, end) that run in one call: one of `parts` equal parts of each."""

    first: int
    end: int
    part: int = 0
    parts: int = 1
    call: NumpyStep | None = None  # the only step, if Python runs it


class Context(NamedTuple):
    """What a run may use."""

    n_threads: int | None
    arenas: Arenas
    # To profile it: for each program, the nanoseconds of each step, which the run adds to.
    clocks: Mapping[Program, Array] | None = None


class Program:
    """It never changes, so any number of threads may run it at once.

    Each of `inputs` and `outputs` is the whole of its buffer.
    """

    def __init__(
        self, steps: Sequence[Step], inputs: Sequence[Slot], outputs: Sequence[Slot]
    ) -> None:
        self.steps = steps
        ports = [cast("Buffer", slot.buffer) for slot in (*inputs, *outputs)]
        for memory, buffer in enumerate(ports, start=1):
            buffer.memory, buffer.start = memory, 0
        self.arena_size = place_buffers(steps, set(ports))

        self._executor = ProgramExecutor(len(steps))
        costs = [0 if isinstance(step, NumpyStep) else step.cycles for step in steps]
        for step, cycles in zip(steps, costs, strict=True):
            self._bind(step, min(int(cycles / CYCLES_PER_SHARE) or 1, _MOST_THREADS))
        cycles = sum(costs)
        self.useful_threads = min(cycles / CYCLES_PER_THREAD, _MOST_THREADS)
        self.legs = list(_legs(steps, costs))
        # Only a program of one leg is done with its arena when that leg ends.
        is_one_call = len(self.legs) == 1 and not self.legs[0].call
        self.rounds_per_leg = int(is_one_call * CYCLES_PER_SLICE / (cycles + 1)) or 1

    def _bind(self, step: Step, sharers: int) -> None:
        if isinstance(step, LayersStep):
            layers = step.executor, step.weights, step.epilogues, step.operands
            self._executor.add_layers(*layers, sharers, step.computed_weights)
            if pool := step.pool:
                loop, as_job = step_loops()[pool.loop]
                per_row = pool.tiles // step.executor.output_size[0]
                self._executor.add_pool(loop, as_job(pool.job), per_row, pool.scratch_size)
        elif isinstance(step, NumpyStep):
            self._executor.add_gap()
        else:
            loop, as_job = step_loops()[step.loop]
            self._executor.add_loop(
                loop, as_job(step.job), step.operands, step.tiles, sharers, step.scratch_size
            )

    def run(
        self,
        arrays: list[Array],
        context: Context,
        slices: int = 1,
        slice_steps: tuple[int, ...] = (),
    ) -> None:
        """`arrays` are the inputs and then the outputs. Each is C-contiguous, and holds its slot.

        With `slices` it runs that many times, and each array moves on by its step, in bytes.
        """
        self._executor.run(self, arrays, slices, slice_steps, context)


def _legs(steps: Sequence[Step], costs: Sequence[float]) -> Iterator[Leg]:
    first, total = 0, 0.0
    for index, (step, cycles) in enumerate(zip(steps, costs, strict=True)):
        is_apart = type(step) is NumpyStep or cycles > CYCLES_PER_SLICE
        if first < index and (is_apart or total + cycles > CYCLES_PER_SLICE):
            yield Leg(first, index)
            first, total = index, 0
        total += cycles
        if is_apart:
            call, parts = step if callable(step) else None, int(cycles / CYCLES_PER_SLICE) + 1
            yield from (Leg(index, index + 1, part, parts, call) for part in range(parts))
            first, total = index + 1, 0
    if first < len(steps):
        yield Leg(first, len(steps))
