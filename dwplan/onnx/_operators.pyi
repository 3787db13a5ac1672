from dwplan.spec.arguments import Array

def resample(
    maximum: bool,
    n_threads: int,
    x: Array,
    out: Array,
    row_indices: Array,
    row_weights: Array,
    column_indices: Array,
    column_weights: Array,
) -> None: ...
def add(low: float, n_threads: int, a: Array, b: Array, out: Array) -> None: ...
