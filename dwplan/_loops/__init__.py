"""The compiled loops. They know nothing of Python objects or threads, and decide nothing.

loops.pyx is compiled once for each row of MODULES in planner/capabilities.py. The executor calls
one of its tile loops with a Tile (job.pxd), and each of them goes through the same three parts:

    input array --load--> reals --register tile--> sums --store--> output array
      in place if it is clean,      in vector         scale, clamp, epilogue;
      or else through scratch       registers         through scratch if it must be

simd/, simd.pxd   one-line vector primitives in C, and their declarations
tile/             what all algorithms share: geometry, load, epilogue, store and prefetching
direct/           register tiles that slide a kernel over a strip of outputs
matrix/           the register tile of a matrix product, and the algorithms built on it
unfold.pxi        the public im2col
contract.pxi      what this module was built with, for planner/contract.py to check
steps/            steps other than convolution, in a module of their own per instruction set;
                  epilogues share their interpreter

A function marked inline takes its shape and element type as leading arguments, and is called with
constants. The C compiler then unrolls a copy for each call, and keeps its vectors in registers.

docs/glossary.md defines the words, and docs/architecture.md gives the rules that all loops keep.
"""
