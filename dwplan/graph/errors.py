"""What is raised when a model cannot run."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager


class UnsupportedModelError(ValueError):
    """The model may be valid, but it needs something that dwplan lacks.

    Examples
    --------
    >>> from dwplan.onnx import UnsupportedModelError
    >>> issubclass(UnsupportedModelError, ValueError)
    True
    """


@contextmanager
def blaming(culprit: object) -> Iterator[None]:
    """Turn NumPy's and the planner's complaints into one that says where in the model it arose."""
    try:
        yield
    except UnsupportedModelError as error:
        raise UnsupportedModelError(f"{culprit}: {error}") from None
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        raise ValueError(f"{culprit}: {error}") from error
