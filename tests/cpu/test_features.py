"""A module is chosen only on a CPU that has every feature that it was compiled with."""

import os
import platform
import re
import runpy
import sys
import sysconfig
from pathlib import Path

import pytest
from cases import ROOT
from support import python

from dwplan import _kernels
from dwplan.cpu import features, isa
from dwplan.planner.capabilities import MODULES, NEON, X86, architecture_of
from dwplan.planner.target import target_for

EVERYTHING = frozenset(features.FEATURES)
BY_NAME = {module.name: module for module in MODULES}
x86_only = pytest.mark.skipif(architecture_of(platform.machine()) != X86, reason="needs x86-64")


def modules_of(target):
    return {arithmetic.module for arithmetic in target.arithmetics}


def test_every_feature_of_a_module_can_be_detected():
    assert {feature for module in MODULES for feature in module.features} == EVERYTHING


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/cpuinfo")
def test_features_agree_with_linux():
    flags = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.M)[1]
    listed = set(flags.replace("_", "").replace("asimddp", "dotprod").split())
    assert features.usable(_kernels.cpu_words) == listed & EVERYTHING


@pytest.mark.parametrize("missing", sorted(EVERYTHING))
def test_no_chosen_module_needs_a_missing_feature(missing):
    target = isa.choose(EVERYTHING - {missing})
    assert len(modules_of(target)) == len(isa.TARGET.arithmetics)
    for name in modules_of(target):
        assert missing not in BY_NAME[name].features


@x86_only
@pytest.mark.parametrize(
    ("missing", "chosen", "integers"),
    [
        ("dotprod", "avx512", "avx512_int8_vpdpbusd"),
        ("avx512vnni", "avx512", "avx2_int8_vpdpbusd"),
        ("avx512vnni avxvnni", "avx512", "avx2_int8"),
        ("avx512f", "avx2", "avx2_int8_vpdpbusd"),
        ("avx512f avxvnni", "avx2", "avx2_int8"),
        ("f16c", "baseline", "baseline_int8"),
        ("bmi2", "baseline", "baseline_int8"),
    ],
)
def test_the_next_best_module_serves(missing, chosen, integers):
    target = isa.choose(EVERYTHING - set(missing.split()))
    assert modules_of(target) == {f"{chosen}_float32", f"{chosen}_float64", integers}


@x86_only
def test_a_cap_of_avx2_keeps_its_dot_products():
    assert "avx2_int8_vpdpbusd" in modules_of(isa.choose(EVERYTHING, "avx2"))


@pytest.mark.parametrize(
    ("cpu", "integers"),
    [("", "baseline_int8"), ("dotprod", "neon_int8_sdot"), ("dotprod i8mm", "neon_int8_smmla")],
)
def test_arm_keeps_its_floats_whatever_its_dot_products(cpu, integers):
    assert modules_of(target_for(NEON, cpu.split())) == {"neon_float32", "neon_float64", integers}


def test_a_module_that_the_build_left_out_is_not_chosen(monkeypatch):
    for module in MODULES:
        if module.optional:
            monkeypatch.setitem(sys.modules, f"dwplan._loops.{module.name}", None)
    target = isa.choose(EVERYTHING, "", isa.runnable_modules(EVERYTHING))
    assert target.name == isa.choose(EVERYTHING).name
    assert target.dot_instruction is None


def test_registers_that_the_system_does_not_save_are_not_used():
    words = {**dict.fromkeys(_kernels.cpu_words, 2**32 - 1), "hwcap": 0, "hwcap2": 0}
    assert features.usable({**words, "xcr0": 0b11}) == {"bmi2"}
    if sys.platform != "darwin":
        usable = features.usable({**words, "xcr0": 0b111})
        assert usable == {"avx", "avx2", "fma", "f16c", "bmi2", "avxvnni"}


@pytest.fixture
def build_for(monkeypatch):
    """The modules of loops that setup.py lists on a platform. Nothing is compiled."""
    setuptools, cython = pytest.importorskip("setuptools"), pytest.importorskip("Cython.Build")
    if not (ROOT / "setup.py").exists():
        pytest.skip("needs the sources")

    def listed(name, machine, **variables):
        found = []
        monkeypatch.chdir(ROOT)
        monkeypatch.setattr(os, "environ", variables)
        monkeypatch.setattr(sysconfig, "get_platform", lambda: name)
        monkeypatch.setattr(platform, "machine", lambda: machine)
        monkeypatch.setattr(cython, "cythonize", lambda module, **_: [module])
        monkeypatch.setattr(setuptools, "setup", lambda ext_modules, **_: found.extend(ext_modules))
        runpy.run_path("setup.py")
        prefix = "dwplan._loops."
        return {each.name.removeprefix(prefix): each for each in found if prefix in each.name}

    return listed


def test_compiler_flags_are_the_checked_features(build_for):
    for name, extension in build_for("linux-x86_64", "x86_64").items():
        flags = {flag[2:] for flag in extension.extra_compile_args if flag.startswith("-m")}
        assert flags == set(BY_NAME[name.replace("steps", "float32")].features)


@pytest.mark.parametrize(
    ("machine", "variables", "built", "present", "absent"),
    [
        ("arm64", {}, "arm64", "neon_steps", "avx2_steps"),
        ("x86_64", {}, "x86_64", "avx2_steps", "neon_steps"),
        ("arm64", {"ARCHFLAGS": "-arch x86_64"}, "x86_64", "avx2_steps", "neon_steps"),
    ],
)
def test_a_universal_python_builds_for_one_architecture(
    build_for, machine, variables, built, present, absent
):
    modules = build_for("macosx-10.9-universal2", machine, **variables)
    assert present in modules
    assert absent not in modules
    assert os.environ["ARCHFLAGS"] == f"-arch {built}"
    assert os.environ["_PYTHON_HOST_PLATFORM"] == f"macosx-10.9-{built}"


def test_two_architectures_at_once_are_refused(build_for):
    with pytest.raises(SystemExit, match="one architecture"):
        build_for("macosx-10.9-universal2", "arm64", ARCHFLAGS="-arch arm64 -arch x86_64")


@pytest.mark.usefixtures("build_for")
def test_a_compiler_that_lacks_an_instruction_leaves_its_module_out(tmp_path):
    optional = "|".join(module.name for module in MODULES if module.optional)
    python("setup.py", "build_ext", "--only", optional, "-b", tmp_path, cwd=ROOT, CC="false")
    assert not list(tmp_path.rglob("*.so"))
