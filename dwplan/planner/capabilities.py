"""The instruction sets, the arithmetics, and the modules of loops that pair them.

Everything else reads these rows and never tests a name. setup.py builds a module for each row of
MODULES, with compiler flags made from its features, and a module is imported only on a CPU that
has those same features. The build runs this file by itself, so it imports nothing from dwplan.
"""

from typing import NamedTuple

X86, ARM = "x86_64", "aarch64"


class InstructionSet(NamedTuple):
    """Its vector primitives are in _loops/simd/<name>.h."""

    name: str
    architectures: tuple[str, ...]
    rank: int  # what DWPLAN_ISA compares
    vector_bytes: int
    registers: int
    features: tuple[str, ...] = ()  # of the CPU, as compilers spell them
    masks: bool = False  # it loads some lanes of a vector at full speed


class Numbers(NamedTuple):
    """What a multiply-add reads and what it adds to, on any instruction set."""

    name: str
    sums: str  # the NumPy type of a lane
    lane_bytes: int
    operand_bytes: int  # of an input or a weight
    integer_sums: bool = False


class Module(NamedTuple):
    """One compiled copy of the tile loops."""

    isa: InstructionSet
    numbers: Numbers
    products_per_lane: int = 1  # that one multiply-add sums
    instruction: str | None = None  # the dot product that does so, if it is not one of int16
    extra_features: tuple[str, ...] = ()  # that the instruction needs
    signed_input: bool = False  # integer inputs are multiplied as signed
    octets: bool = False  # in matrix products, a lane sums eight products; see octets.pxi
    broadcasts_runs: bool = False  # one load repeats two or four reals over a vector
    converts_half: bool = False  # float16 is loaded and stored by the vector

    @property
    def name(self) -> str:
        return "_".join(filter(None, (self.isa.name, self.numbers.name, self.instruction)))

    @property
    def features(self) -> tuple[str, ...]:
        return self.isa.features + self.extra_features

    @property
    def optional(self) -> bool:
        """A build leaves it out if the compiler or the assembler is older than its instruction."""
        return bool(self.extra_features)


_AVX2_FEATURES = ("avx", "avx2", "fma", "f16c", "bmi2")
_AVX512_FEATURES = (*_AVX2_FEATURES, "avx512f", "avx512bw", "avx512dq", "avx512vl")

BASELINE = InstructionSet("baseline", (X86, ARM), 0, 16, 16)
NEON = InstructionSet("neon", (ARM,), 1, 16, 32)
AVX2 = InstructionSet("avx2", (X86,), 1, 32, 16, _AVX2_FEATURES, masks=True)
AVX512 = InstructionSet("avx512", (X86,), 2, 64, 32, _AVX512_FEATURES, masks=True)
INSTRUCTION_SETS = (BASELINE, NEON, AVX2, AVX512)

FLOAT32 = Numbers("float32", "float32", lane_bytes=4, operand_bytes=4)
FLOAT64 = Numbers("float64", "float64", lane_bytes=8, operand_bytes=8)
INT8 = Numbers("int8", "int32", lane_bytes=4, operand_bytes=1, integer_sums=True)

# For each kind of numbers, the last row that a CPU can run is the one that serves.
MODULES = (
    Module(BASELINE, FLOAT32),
    Module(NEON, FLOAT32, converts_half=True),
    Module(AVX2, FLOAT32, broadcasts_runs=True, converts_half=True),
    Module(AVX512, FLOAT32, broadcasts_runs=True, converts_half=True),
    Module(BASELINE, FLOAT64),
    Module(NEON, FLOAT64),
    Module(AVX2, FLOAT64),
    Module(AVX512, FLOAT64),
    Module(BASELINE, INT8, 2),
    Module(NEON, INT8, 4, "sdot", ("dotprod",), signed_input=True),
    Module(NEON, INT8, 4, "smmla", ("dotprod", "i8mm"), signed_input=True, octets=True),
    Module(AVX2, INT8, 2, broadcasts_runs=True),
    Module(AVX2, INT8, 4, "vpdpbusd", ("avxvnni",), broadcasts_runs=True),
    Module(AVX512, INT8, 4, "vpdpbusd", ("avx512vnni",), broadcasts_runs=True),
)


def architecture_of(machine: str) -> str:
    """From the name of a machine or a platform. macOS says arm64 where Linux says aarch64."""
    return ARM if machine.endswith(("aarch64", "arm64")) else X86
