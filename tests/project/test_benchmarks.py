"""The benchmarks run and check what they time. Nothing here depends on speed."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not (ROOT / "benchmarks").is_dir(),
    reason="the benchmarks need Linux and a checkout",
)


def test_a_short_race_is_saved_reported_and_drawn(tmp_path):
    for package in "Cython", "matplotlib", "psutil", "setuptools", "tabulate", "tqdm":
        pytest.importorskip(package)
    layer = "espnetv2-56x32-s2-d3"
    options = f"nchw int8 --layers {layer} --engines dwplan floor --rounds 1 --turn 1".split()
    run = subprocess.run(
        [sys.executable, "-m", "benchmarks", *options, "--output", tmp_path],
        cwd=ROOT,
        capture_output=True,
        encoding="utf-8",
    )

    assert run.returncode == 0, run.stdout + run.stderr
    rows = json.loads((tmp_path / "results.json").read_text())["rows"]
    assert [(row["suite"], row["errors"]) for row in rows] == [("nchw", {}), ("int8", {})]
    assert all(row["time"] and row["floor_time"] and row["strategy"] for row in rows)
    assert layer in run.stdout
    assert (tmp_path / "nchw.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("fault", ["value", "unwritten"])
def test_a_wrong_result_is_refused(fault, monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    from benchmarks.engines import Contender
    from benchmarks.engines.dwplan import prepare
    from benchmarks.reference import WrongResultError, expected_conv
    from benchmarks.sweep import random_layers

    (layer,) = random_layers(1, seed=0, dense=False)
    expected, result = expected_conv(layer, "float32"), prepare(layer, Contender("dwplan")).result()
    expected.check(result)

    if fault == "value":
        result *= 1 + 2**-9  # one rounding to bfloat16
    else:
        result[0, 1, 1, 0] = float("nan")
    with pytest.raises(WrongResultError):
        expected.check(result)
