"""What is raised when a model cannot run."""

from __future__ import annotations


class UnsupportedModelError(ValueError):
    """The model may be valid, but it needs something that dwplan lacks.

    Examples
    --------
    >>> from dwplan.onnx import UnsupportedModelError
    >>> issubclass(UnsupportedModelError, ValueError)
    True
    """


class blaming:
    """Turn NumPy's and the planner's complaints into one that says where in the model it arose."""

    def __init__(self, culprit: object) -> None:
        self._culprit = culprit

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, UnsupportedModelError):
            raise UnsupportedModelError(f"{self._culprit}: {error}") from None
        if isinstance(error, (ArithmeticError, LookupError, TypeError, ValueError)):
            raise ValueError(f"{self._culprit}: {error}") from error
