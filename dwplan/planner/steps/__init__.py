"""Plan the steps between convolutions: elementwise programs, pooling, resizing and reductions."""

from dwplan.planner.steps.elementwise import map_steps

__all__ = ["map_steps"]
