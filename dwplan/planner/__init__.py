"""Decide how a Problem runs. Pure Python: nothing here needs a compiled module.

    Problem + Target -> Request -> an Offer from each strategy -> Layer -> Schedule -> windows
                                   (a cost, a tiling, a packing)  the cheapest          threads

A strategy turns a Request into an Offer, or declines with a reason. A Layer is the chosen offer
with its axes cut into spans. A Schedule is one layer, or several fused, as plain data for the
executor. Nothing is timed, so a layer has the same plan on every CPU with the same Target.

what there is     capabilities (instruction sets and arithmetics), target (one CPU's choice)
sizes of images   classes (those that share a plan)
geometry          views (dilation), phases (transposed layers), tiles (spans and their shrinking),
                  windows (threads)
offers            offer (Request, Draft, Offer, shared costs), packing, strategies (the list)
8-bit sums        large_biases (keeping them within int32)
strategies        direct/ (sliding a kernel), matrix/ (matrix products), unfold (im2col)
results           schedule, fusion (chains of layers), steps/ (what is not a convolution)
compiled code     job (its structs), sizes, thresholds, contract (which checks that both agree)
for people        describe, drawing, indirection (the public table of input pixels)

docs/glossary.md defines the words, and docs/planning.md explains the decisions.
"""
