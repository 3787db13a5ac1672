"""The machine at hand: its instruction sets and threads, and schedules bound to its loops."""

from dwplan.cpu.imports import guard_imports

guard_imports()  # first of all, so that it covers the rest of dwplan's own import
