from collections.abc import Sequence
from typing import Any

from dwplan.planner.schedule import Schedule
from dwplan.spec.arguments import Array

openmp_version: int
cpu_features: dict[str, bool]

def default_threads() -> int: ...
def set_cpu_quota(quota: int) -> None: ...
def before_fork() -> None: ...
def after_fork_in_child() -> None: ...

class Executor:
    @property
    def schedule(self) -> Schedule: ...
    def __init__(self, schedule: Schedule, loops: Sequence[object]) -> None: ...
    def run(
        self,
        weights: tuple[Array, ...],
        x: Any,
        out: Any,
        n_threads: int | None,
        residual: Array | None = None,
    ) -> Array: ...
    def run_tiles(
        self,
        weights: tuple[Array, ...],
        x: Any,
        out: Any,
        first: int,
        end: int,
        residual: Array | None = None,
    ) -> None: ...
    def useful_threads(self, batch: int) -> int: ...
