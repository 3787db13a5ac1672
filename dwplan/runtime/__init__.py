"""Run a model that has been lowered for one input size.

A `Program` is a list of `steps` over slots. `arena` gives each slot a place in one block of
memory, and the executor in dwplan/_program.pxi runs the steps in one parallel region.
"""
