"""The loops of the steps between convolutions, for one instruction set."""

# By name: a capsule of the StepLoop, and a function from a dict of fields to the bytes of its job.
LOOPS = {}
