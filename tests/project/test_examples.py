"""The scripts in examples/ that need no download. Each fails if its own check does."""

import importlib.util

import pytest
from cases import ROOT
from support import python


def test_batch_inference():
    printed = python(ROOT / "examples" / "batch_inference.py", "--batch", 2, "--seconds", 0)
    assert "images/s" in printed
    assert "agrees with" in printed


@pytest.mark.skipif(not importlib.util.find_spec("distributed"), reason="needs dask[distributed]")
def test_dask_cluster():
    printed = python(ROOT / "examples" / "dask_cluster.py", "--size", 700)
    assert printed.count("equal to the direct result") == 2
