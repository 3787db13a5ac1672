"""Whole models, in terms that belong to no file format.

    reader --> builder --> passes --> shapes --> lowering --> runtime.Program
               `------ once ------'   `-- for each input size --'

A reader, such as dwplan.onnx, translates its operators into the small set in `ops`. The `builder`
joins them into a `Graph` of typed `values`, and folds constants as it goes. `passes` then fuse
elementwise arithmetic, fold it into convolutions and link those into chains. For each input size,
`shapes` sizes every value and `lowering` turns the nodes into steps over slots. `batches` decides
whether a batch may run in slices, `schedules` cuts it, and `model` is what users hold.

A routine, such as a loop or a call to a file format's own reference, is never part of a program.
`sections` cuts the graph around it, after `branches` has folded each If that the inputs decide.

An op owns its type and shape rules, its reference evaluation, its lowering and its batch rule; see
`ops/op.py`. Only the shape rule and the evaluation are required. docs/architecture.md walks through
adding one.

Values keep the axes that the reader gave them, (N, C, ...) for images. Only the strides of their
slots say that channels come last in memory, so most transposes cost nothing.
"""
