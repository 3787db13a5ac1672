"""Every public name and member has a numpydoc docstring, with an example that runs."""

import doctest
import importlib
import inspect
import re
import sys
from typing import get_args

import numpy as np
import pytest
from support import STRATEGY_NAMES, need_opencl, run_code

import dwplan
from dwplan.planner.views import ReducedView, View
from dwplan.planner.windows import Window
from dwplan.plans.recipe import StrategyName
from dwplan.spec.activation import ActivationName, read_activation


def public_objects(package):
    """(name, object) of what a package exports, and of its classes' methods and properties."""
    exported = {name: getattr(package, name) for name in package.__all__}
    if package is dwplan:  # users get these from plans
        exported |= {kind.__name__: kind for kind in (ReducedView, View, Window)}
    for name, value in exported.items():
        yield name, value
        for base in value.__mro__ if inspect.isclass(value) else ():
            if base.__module__.startswith("dwplan"):
                for member in vars(base).keys() - fields_of(value):
                    if not member.startswith("_"):
                        yield f"{name}.{member}", getattr(value, member)


def fields_of(kind):
    """The public fields of a named tuple or dataclass, which its own docstring describes."""
    return {name for name in inspect.get_annotations(kind) if not name.startswith("_")}


def faults_of(name, value):
    text = inspect.getdoc(value) or ""
    names = fields_of(value) if inspect.isclass(value) else set()
    if inspect.isroutine(value) and callable(value):
        names = inspect.signature(value).parameters.keys() - {"self"}
    # A numpydoc entry is an unindented "name, name : type" under an underlined heading.
    entries = re.findall(r"^([\w*, ]+?)(?: : .*)?$", text.partition("---\n")[2], re.MULTILINE)
    described = {word.lstrip("*") for entry in entries for word in entry.split(", ")}
    if missing := names - described:
        yield f"{name} does not describe {', '.join(sorted(missing))}"

    module = sys.modules.get(getattr(value, "__module__", None), dwplan)
    known = vars(module) | {"np": np, "dwplan": dwplan}
    test = doctest.DocTestParser().get_doctest(text, known, name, None, 0)
    report = []
    failed, attempted = doctest.DocTestRunner(verbose=False).run(test, out=report.append)
    if failed:
        yield "".join(report)
    elif not attempted or "\nExamples\n--------\n" not in text:
        yield f"{name} has no example that runs"


@pytest.mark.parametrize("name", ["dwplan", "dwplan.onnx", "dwplan.torch", "dwplan.opencl"])
def test_public_names_are_described_with_examples_that_run(name, tmp_path, monkeypatch):
    if name == "dwplan.opencl":
        need_opencl()
    elif name != "dwplan":
        pytest.importorskip(name.removeprefix("dwplan."))
    monkeypatch.chdir(tmp_path)
    objects = public_objects(importlib.import_module(name))
    faults = [fault for named in objects for fault in faults_of(*named)]
    assert not faults, "\n".join(faults)


def test_a_docstring_that_lacks_something_is_found():
    def bare(x):
        """Mentions x, but has no sections."""

    assert list(faults_of("bare", bare)) == [
        "bare does not describe x",
        "bare has no example that runs",
    ]


def test_dir_shows_only_public_names():
    assert dir(dwplan) == sorted([*dwplan.__all__, "__version__"])
    run_code(
        "import dwplan, pydoc, sys; pydoc.render_doc(dwplan); assert 'torch' not in sys.modules"
    )


def test_editors_complete_the_names_that_are_accepted():
    assert set(get_args(StrategyName)) == {*STRATEGY_NAMES, "depthwise"}  # the last is OpenCL's
    with pytest.raises(ValueError, match=", ".join(map(repr, get_args(ActivationName))) + ", not"):
        read_activation("?")
