"""A model for one input size: a flat list of steps over one block of memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple, cast

from dwplan._kernels import ProgramExecutor
from dwplan.cpu.isa import step_loops
from dwplan.planner.thresholds import CYCLES_PER_BARRIER, CYCLES_PER_SLICE, CYCLES_PER_THREAD
from dwplan.runtime.arena import Arenas, place_buffers
from dwplan.runtime.steps import LayersStep, NumpyStep, Step
from dwplan.spec.arguments import Array
from dwplan.spec.slots import Buffer, Slot

_MOST_THREADS = 1 << 20


class Leg(NamedTuple):
    """Compiled steps [first, end) that run in one call: one of `parts` equal parts of each."""

    first: int
    end: int
    part: int = 0
    parts: int = 1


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
        costs = [None if isinstance(step, NumpyStep) else step.cycles for step in steps]
        for step, cycles in zip(steps, costs, strict=True):
            self._bind(step, min(int((cycles or 0) / CYCLES_PER_BARRIER) or 1, _MOST_THREADS))
        cycles = sum(filter(None, costs))
        self.useful_threads = min(cycles / CYCLES_PER_THREAD, _MOST_THREADS)
        self.legs = list(_legs(steps, costs))
        # Only a program of one leg is done with its arena when that leg ends.
        is_one_call = len(self.legs) == 1 and None not in costs
        self.rounds_per_leg = int(is_one_call * CYCLES_PER_SLICE / (cycles + 1)) or 1

    def _bind(self, step: Step, sharers: int) -> None:
        if isinstance(step, LayersStep):
            self._executor.add_layers(step.executor, step.weights, step.operands, sharers)
        elif not isinstance(step, NumpyStep):
            loop, as_job = step_loops()[step.loop]
            self._executor.add_loop(
                loop, as_job(step.job), step.operands, step.tiles, sharers, step.scratch_size
            )

    def run(
        self,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        n_threads: int | None = None,
        arenas: Arenas | None = None,
        slices: int = 1,
        slice_steps: tuple[int, ...] = (),
    ) -> None:
        """The arrays are C-contiguous, and hold their slots' buffers.

        With `slices` it runs that many times, and each array moves on by its step, in bytes.
        """
        arrays = [*inputs, *outputs]
        self._executor.run(self, arrays, slices, slice_steps, n_threads, arenas or Arenas())


def _legs(steps: Sequence[Step], costs: Sequence[float | None]) -> Iterator[Leg | Step]:
    first = end = 0
    total = 0.0
    for step, cycles in zip(steps, costs, strict=True):
        if first < end and (cycles is None or total + cycles > CYCLES_PER_SLICE):
            yield Leg(first, end)
            first, total = end, 0
        if cycles is None:
            yield step
            continue
        end, total = end + 1, total + cycles
        if cycles > CYCLES_PER_SLICE:
            parts = int(cycles / CYCLES_PER_SLICE) + 1
            yield from (Leg(first, end, part, parts) for part in range(parts))
            first, total = end, 0
    if first < end:
        yield Leg(first, end)
