"""Build the executor, and the modules of loops that dwplan/planner/capabilities.py lists."""

import os
import platform
import re
import runpy
import sysconfig
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy
from Cython.Build import cythonize
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

# The package cannot be imported before it is built, so its table of modules is run by itself.
CAPABILITIES = SimpleNamespace(**runpy.run_path("dwplan/planner/capabilities.py"))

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
# An optional module is built only if this builds with its flags.
DOT_PRODUCT = '#include "portable.h"\nivec dot(ivec x) { return idot(x, x, x); }'
DIRECTIVES = {
    "language_level": 3,
    "boundscheck": False,
    "wraparound": False,
    "cdivision": True,
    "freethreading_compatible": True,
}


def settle_platform() -> str:
    """The platform to build for. On macOS, make the compiler and the wheel's tag agree with it.

    A universal Python compiles for two architectures at once, but their loops differ.
    """
    name = sysconfig.get_platform()
    if not name.startswith("macosx"):
        return name
    system, _, default = name.rpartition("-")
    asked = set(re.findall(r"-arch\s+(\S+)", os.environ.get("ARCHFLAGS", "")))
    if len(asked) > 1:
        raise SystemExit("dwplan builds for one architecture at a time: name one in ARCHFLAGS")
    (machine,) = asked or {default if default in ("x86_64", "arm64") else platform.machine()}
    os.environ["ARCHFLAGS"] = f"-arch {machine}"
    os.environ["_PYTHON_HOST_PLATFORM"] = f"{system}-{machine}"
    return f"{system}-{machine}"


def feature_flags(architecture: str, features: tuple[str, ...]) -> list[str]:
    if architecture == CAPABILITIES.ARM:
        return ["+".join(["-march=armv8.2-a", *features])] if features else []
    return [f"-m{feature}" for feature in features]


def loop_module(name: str, source: str, row: Any, architecture: str) -> Extension:
    return Extension(
        f"dwplan._loops.{name}",
        [f"dwplan/_loops/{source}"],
        include_dirs=["dwplan/_loops", "dwplan/_loops/simd"],
        depends=["dwplan/planner/capabilities.py", *map(str, Path("dwplan/_loops").rglob("*.h"))],
        define_macros=[
            ("ISA_HEADER", f'"{row.isa.name}.h"'),
            ("REAL_BYTES", str(row.numbers.lane_bytes)),
            ("OPERAND_BYTES", str(row.numbers.operand_bytes)),
            ("INTEGER_SUMS", str(int(row.numbers.integer_sums))),
            ("PRODUCTS_PER_LANE", str(row.products_per_lane)),
            ("CYTHON_INLINE", "inline __attribute__((always_inline))"),
        ],
        extra_compile_args=FLAGS + feature_flags(architecture, row.features),
    )


def loop_modules() -> list[Extension]:
    """The tile loops of each row, and the step loops of each instruction set, in float32."""
    architecture = CAPABILITIES.architecture_of(settle_platform())
    rows = [row for row in CAPABILITIES.MODULES if architecture in row.isa.architectures]
    return [loop_module(row.name, "loops.pyx", row, architecture) for row in rows] + [
        loop_module(f"{row.isa.name}_steps", "steps/steps.pyx", row, architecture)
        for row in rows
        if row.numbers == CAPABILITIES.FLOAT32
    ]


def module_name(source: Path) -> str:
    return ".".join(source.with_suffix("").parts)


def plain_module(source: Path) -> Extension:
    return Extension(
        module_name(source),
        [str(source)],
        include_dirs=["dwplan", numpy.get_include()],
        depends=["dwplan/machine.h", "dwplan/openmp.h"],
        define_macros=[("NPY_NO_DEPRECATED_API", "NPY_1_7_API_VERSION")],
        extra_compile_args=list(FLAGS),
    )


@cache
def translated(source: Path) -> Path:
    """The C for a Cython file. Macros tell modules apart, so all that share a source share this."""
    bare = Extension(module_name(source), [str(source)])
    (module,) = cythonize(bare, build_dir="build/cython", compiler_directives=DIRECTIVES)
    return Path(module.sources[0])


def translate(module: Extension) -> None:
    """Give a module a C file, and so an object file, of its own, which names its entry point."""
    shared = translated(Path(module.sources[0]))
    name = module.name.rpartition(".")[2]
    own = shared.with_name(f"{name}_module.c")
    if not own.exists():
        own.write_text(f'#define PyInit_{shared.stem} PyInit_{name}\n#include "{shared.name}"\n')
    module.sources = [str(own)]
    module.depends.append(str(shared))


class BuildExtensions(build_ext):
    user_options: ClassVar = [
        *build_ext.user_options,
        ("only=", None, "build only the modules whose names match this regular expression"),
    ]

    def initialize_options(self) -> None:
        super().initialize_options()
        self.only = ""

    def finalize_options(self) -> None:
        super().finalize_options()
        self.parallel = self.parallel or os.cpu_count()
        self.extensions = [each for each in self.extensions if re.search(self.only, each.name)]
        if not self.extensions:
            raise SystemExit(f"no module's name matches {self.only}")

    def build_extensions(self) -> None:
        self.extensions = [each for each in self.extensions if self.is_supported(each)]
        empty = "int main(void) { return 0; }"
        unrolling = self.first_that_builds(UNROLLING, empty) + self.first_that_builds(TUNING, empty)
        openmp = []
        if os.environ.get("DWPLAN_OPENMP") != "0":
            program = "#include <omp.h>\nint main(void) { return omp_get_max_threads(); }"
            openmp = self.first_that_builds(OPENMP, program)
        for extension in self.extensions:
            translate(extension)
            if extension.name.startswith("dwplan._loops."):
                extension.extra_compile_args += unrolling
            else:
                extension.extra_compile_args += openmp
                extension.extra_link_args += openmp
        super().build_extensions()

    def is_supported(self, module: Extension) -> bool:
        if not any(row.optional and module.name.endswith(row.name) for row in CAPABILITIES.MODULES):
            return True
        flags = [f"-I{folder}" for folder in module.include_dirs]
        flags += [f"-D{name}={value}" for name, value in module.define_macros]
        if self.first_that_builds([flags + module.extra_compile_args], DOT_PRODUCT):
            return True
        self.warn(f"leaving out {module.name}: the compiler or assembler lacks its instructions")
        return False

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


setup(
    ext_modules=[*loop_modules(), plain_module(Path("dwplan/_kernels.pyx"))],
    cmdclass={"build_ext": BuildExtensions},
)
