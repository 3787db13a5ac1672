"""Build the executor, and the tile loops once per instruction set and arithmetic."""

import os
import platform
import sysconfig
import tempfile
from pathlib import Path

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mbmi2"]
AVX512 = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512dq", "-mavx512vl"]
# The flags of each instruction set, and those that add its 8-bit dot product.
X86 = {"baseline": ([], []), "avx2": (AVX2, []), "avx512": (AVX512, ["-mavx512vnni"])}
ARM = {"baseline": ([], []), "neon": ([], ["-march=armv8.2-a+dotprod"])}
ARITHMETICS = {
    "float32": (4, 0),
    "float64": (8, 0),
    "dot": (4, 1),
    "steps": (4, 0),
}  # REAL_BYTES, DOT

# Only the multiply-adds that the loops spell out may be fused, or bits would follow the compiler.
FLAGS = ["-O3", "-g0", "-ffp-contract=off", "-fno-strict-aliasing", "-Wno-unused-function"]
# Register tiles must unroll completely. GCC and Clang each have their own way to allow that.
UNROLLING = [
    [
        "--param=max-completely-peel-times=32",
        "--param=max-completely-peeled-insns=4000",
        "--param=max-peel-branches=512",
        "-fno-unswitch-loops",
        "-fno-tree-vectorize",
        "-fno-tree-loop-distribute-patterns",
        "-fno-inline-functions",
        "-fno-inline-functions-called-once",
    ],
    ["-mllvm", "-unroll-threshold=4000", "-fno-vectorize"],
]
# GCC would park addresses in vector and mask registers, where they queue behind multiply-adds.
# This only sets costs: the instructions stay those of the flags above.
TUNING = [
    ["-mtune=znver3", "-mno-stv", "-mtune-ctrl=^inter_unit_moves_to_vec,^inter_unit_moves_from_vec"]
]
OPENMP = [["-fopenmp"], ["-Xpreprocessor", "-fopenmp", "-lomp"]]
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "freethreading_compatible": True,
}


def loop_modules() -> list[Extension]:
    arm = any(name in sysconfig.get_platform() for name in ("aarch64", "arm64"))
    if "universal" in sysconfig.get_platform():
        arm = platform.machine() == "arm64"
    sources = [str(path) for path in Path("dwplan/_loops").rglob("*") if path.suffix == ".h"]
    return [
        Extension(
            f"dwplan._loops.{isa}_{arithmetic}",
            [f"dwplan/_loops/{'steps/steps' if arithmetic == 'steps' else 'loops'}.pyx"],
            include_dirs=["dwplan/_loops", "dwplan/_loops/simd"],
            depends=sources,
            define_macros=[
                ("ISA_HEADER", f'"{isa}.h"'),
                ("REAL_BYTES", str(real_bytes)),
                ("DOT", str(dot)),
                ("CYTHON_INLINE", "inline __attribute__((always_inline))"),
            ],
            extra_compile_args=FLAGS + flags + (dot_flags if dot else []),
        )
        for isa, (flags, dot_flags) in (ARM if arm else X86).items()
        for arithmetic, (real_bytes, dot) in ARITHMETICS.items()
    ]


def plain_module(source: Path) -> Extension:
    return Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=["dwplan", numpy.get_include()],
        depends=["dwplan/machine.h", "dwplan/openmp.h"],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=list(FLAGS),
    )


class BuildExtensions(build_ext):
    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()

    def build_extensions(self) -> None:
        empty = "int main(void) { return 0; }"
        unrolling = self.first_that_builds(UNROLLING, empty) + self.first_that_builds(TUNING, empty)
        openmp = []
        if os.environ.get("DWPLAN_OPENMP") != "0":
            program = "#include <omp.h>\nint main(void) { return omp_get_max_threads(); }"
            openmp = self.first_that_builds(OPENMP, program)
        for extension in self.extensions:
            if extension.name.startswith("dwplan._loops."):
                extension.extra_compile_args += unrolling
            else:
                extension.extra_compile_args += openmp
                extension.extra_link_args += openmp
        super().build_extensions()

    def first_that_builds(self, choices: list[list[str]], program: str) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            source = Path(folder, "probe.c")
            source.write_text(program)
            for flags in choices:
                try:
                    objects = self.compiler.compile([str(source)], folder, extra_postargs=flags)
                    self.compiler.link_shared_object(objects, f"{source}.so", extra_postargs=flags)
                except (CompileError, LinkError):
                    continue
                return flags
        return []


def translated(module: Extension) -> Extension:
    """Cython remembers options by source file, so it sees only a module's name and source."""
    bare = Extension(module.name, module.sources)
    folder = f"build/cython/{module.name}"
    module.sources = cythonize(bare, build_dir=folder, compiler_directives=DIRECTIVES)[0].sources
    return module


plain_sources = [Path("dwplan/_kernels.pyx"), *sorted(Path("dwplan/onnx").glob("*.pyx"))]
setup(
    ext_modules=list(map(translated, [*loop_modules(), *map(plain_module, plain_sources)])),
    cmdclass={"build_ext": BuildExtensions},
)
