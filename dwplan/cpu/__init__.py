"""The machine at hand: its instruction sets and threads, and schedules bound to its loops."""
