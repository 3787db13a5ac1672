"""DWPLAN_ISA is read at import, so each instruction set runs in an interpreter of its own."""

import re

import pytest
from cases import ROOT
from support import python, run_code

import dwplan
from dwplan.cpu.isa import available

# Collecting the other files would import PyTorch and ONNX for nothing.
KERNEL_FILES = [
    path
    for path in sorted((ROOT / "tests").rglob("test_*.py"))
    if re.search(r"pytest\.mark\.kernels", path.read_text(encoding="utf-8"))
]


def chosen():
    description = dwplan.plan_depthwise_conv((1, 8, 8, 8), [[[1.0] * 8]]).describe().lower()
    (name,) = (name for name in available() if name in description)
    return name


@pytest.mark.parametrize("name", available())
def test_the_kernel_tests_pass_on(name):
    if name == chosen():
        pytest.skip("this process runs them")
    python(
        "-m",
        "pytest",
        "-qx",
        "-m",
        "kernels",
        "-p",
        "no:cacheprovider",
        *KERNEL_FILES,
        DWPLAN_ISA=name,
    )


@pytest.mark.parametrize("name", available())
def test_the_variable_caps_the_instruction_set(name):
    code = f"import runpy; print(runpy.run_path({__file__!r})['chosen']())"
    assert run_code(code, DWPLAN_ISA=name).strip() == name


def test_an_unknown_instruction_set_is_named():
    with pytest.raises(AssertionError, match=r"DWPLAN_ISA.*baseline.*sse9"):
        run_code("import dwplan; dwplan.show_config()", DWPLAN_ISA="sse9")


def test_show_config_names_the_instruction_sets_and_threads(capsys):
    dwplan.show_config()
    shown = capsys.readouterr().out.lower()
    for word in (*available(), "openmp", "thread"):
        assert word in shown
