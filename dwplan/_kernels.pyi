from collections.abc import Sequence
from typing import Any

import numpy as np

from dwplan.planner.schedule import Schedule
from dwplan.spec.arguments import Array
from dwplan.spec.slots import Slot

openmp_version: int
cpu_words: dict[str, int]
REPORT: dict[str, dict[str, int]]

def default_threads() -> int: ...
def set_cpu_quota(quota: int) -> None: ...
def openmp_library() -> bytes | None: ...
def has_used_openmp() -> bool: ...
def is_stranded() -> bool: ...
def set_stranded_thread(ident: int) -> None: ...
def pack_epilogue(epilogue: dict[str, Any]) -> bytes: ...

class Executor:
    @property
    def planned(self) -> Schedule: ...
    @property
    def schedule(self) -> Schedule: ...
    @property
    def tables(self) -> list[Array]: ...
    @property
    def input_size(self) -> tuple[int, int]: ...
    @property
    def output_size(self) -> tuple[int, int]: ...
    @property
    def output_dtype(self) -> np.dtype[Any]: ...
    @property
    def cycles_per_image(self) -> float: ...
    @property
    def layer_count(self) -> int: ...
    @property
    def pools(self) -> bool: ...
    def __init__(self, schedule: Schedule, loops: Sequence[object]) -> None: ...
    def resized(self, height: int, width: int) -> Executor: ...
    def output_shape(self, batch: int) -> tuple[int, ...]: ...
    def run(
        self,
        weights: tuple[Array, ...],
        x: Any,
        out: Any,
        n_threads: int | None,
        epilogues: tuple[bytes | None, ...] = (),
        residual: Array | None = None,
    ) -> Array: ...
    def run_tiles(
        self,
        weights: tuple[Array, ...],
        x: Any,
        out: Any,
        first: int,
        end: int,
        epilogues: tuple[bytes | None, ...] = (),
        residual: Array | None = None,
    ) -> None: ...
    def useful_threads(self, batch: int) -> int: ...

class ProgramExecutor:
    def __init__(self, capacity: int) -> None: ...
    def add_loop(
        self,
        loop: object,
        job: bytes,
        slots: tuple[Slot, ...],
        tiles: int,
        sharers: int,
        scratch_size: int,
    ) -> None: ...
    def add_pool(self, loop: object, job: bytes, tiles_per_row: int, scratch_size: int) -> None: ...
    def add_gap(self) -> None: ...
    def add_layers(
        self,
        executor: Executor,
        weights: tuple[Array, ...],
        epilogues: tuple[bytes | None, ...],
        slots: tuple[Slot, ...],
        sharers: int,
        computed_weights: bool,
    ) -> None: ...
    def run(
        self,
        program: Any,
        arrays: list[Array],
        slices: int,
        slice_steps: tuple[int, ...],
        context: Any,
    ) -> None: ...

def run_phases(
    phases: list[tuple[Executor, tuple[Array, ...], Array, Array]],
    epilogues: tuple[bytes | None, ...],
    turns: int,
    n_threads: int | None,
) -> None: ...
def aligned_array(shape: tuple[int, ...], dtype: np.dtype[Any], x: Array) -> Array: ...
