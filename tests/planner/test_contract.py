"""Any gap between the planner and a compiled module is refused before a loop runs."""

import copy
import importlib

import numpy as np
import pytest

import dwplan
from dwplan import _kernels
from dwplan.cpu import executors, isa
from dwplan.planner import contract, sizes
from dwplan.planner.job import Algorithm
from dwplan.planner.offer import Request
from dwplan.planner.schedule import Layer, Schedule, plan_layer
from dwplan.planner.target import arithmetic_of
from dwplan.spec.problem import make_problem, read_options

FLOATS = isa.TARGET.arithmetic("float32")


def report_of(arithmetic):
    return copy.deepcopy(importlib.import_module(f"dwplan._loops.{arithmetic.module}").REPORT)


def planned_layer():
    dtype = np.dtype(np.float32)
    options = read_options(1, layout="NHWC", weights_layout="OIHW")
    problem = make_problem((1, 8, 8, 16), dtype, (16, 16, 3, 3), dtype, options)
    return plan_layer(Request(problem, isa.TARGET), "winograd")


@pytest.mark.kernels
@pytest.mark.parametrize("module", isa.runnable_modules(), ids=lambda module: module.name)
def test_every_module_keeps_the_contract(module):
    assert isa.tile_loop(arithmetic_of(module), Algorithm.INDIRECT) is not None


def test_a_change_to_any_entry_of_a_report_is_named():
    for section, entries in report_of(FLOATS).items():
        for name in entries:
            larger, lacking = report_of(FLOATS), report_of(FLOATS)
            larger[section][name] += 4096
            del lacking[section][name]
            for report in (larger, lacking):
                with pytest.raises(contract.ContractError, match=rf"{FLOATS.module}.* {name} "):
                    contract.check_loops(report, FLOATS, _kernels.REPORT)


@pytest.mark.parametrize("section", ["Algorithm", "constants", "scratch structs"])
def test_an_entry_that_the_planner_lacks_is_named(section):
    report = report_of(FLOATS)
    report[section]["NOVEL"] = 1
    with pytest.raises(contract.ContractError, match="NOVEL"):
        contract.check_loops(report, FLOATS, _kernels.REPORT)


@pytest.mark.parametrize("name", isa.available())
def test_a_change_to_any_entry_of_the_steps_is_named(name):
    built = importlib.import_module(f"dwplan._loops.{name}_steps").REPORT
    contract.check_steps(built, name)
    for section, entries in built.items():
        for entry, value in entries.items():
            with pytest.raises(contract.ContractError, match=f" {entry} "):
                contract.check_steps(built | {section: entries | {entry: value + 1}}, name)


def test_the_steps_are_checked_when_they_load(monkeypatch):
    monkeypatch.setitem(sizes.STEP_CONSTANTS, "ACCUMULATOR", 1)
    with pytest.raises(contract.ContractError, match=r"_steps .* ACCUMULATOR"):
        isa.step_loops.__wrapped__()


def test_matrix_strips_are_no_longer_than_the_loops_allow():
    strips = [pixels for name, pixels in sizes.CONSTANTS.items() if name.startswith("STRIP_BY")]
    assert max(strips) <= sizes.MOST_PIXELS <= 15  # see multiply_strips in product.pxi


def test_the_executor_is_checked(monkeypatch):
    monkeypatch.setattr(sizes, "MOST_STAGES", sizes.MOST_STAGES + 1)
    with pytest.raises(contract.ContractError, match="MOST_STAGES"):
        contract.check_executor(_kernels.REPORT)


def test_an_algorithm_that_a_module_lacks_is_refused():
    layer = planned_layer()
    packing = layer.offer.packing._replace(arithmetic=isa.TARGET.arithmetic("int8"))
    offer = layer.offer._replace(packing=packing, algorithm=Algorithm.ROWS_DOWN)
    layer = Layer(layer.request, layer.name, offer)
    with pytest.raises(contract.ContractError, match=r"int8.* has no loop for ROWS_DOWN"):
        executors.bind(Schedule([layer]))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda job: job.update(novel=1), contract.ContractError, "no field novel"),
        (lambda job: job["matrix"].update(novel=1), contract.ContractError, "matrix.novel"),
        (lambda job: job.pop("depth"), ValueError, "depth"),
        (lambda job: job["matrix"].pop("panel"), ValueError, "panel"),
    ],
)
def test_a_job_has_the_fields_of_its_struct(change, error, message):
    layer = planned_layer()
    job = layer.job()
    change(job)
    layer.job = lambda: job
    with pytest.raises(error, match=message):
        executors.bind(Schedule([layer]))


def test_describe_names_the_register_tile():
    plan = dwplan.plan_depthwise_conv((1, 32, 32, 64), np.ones((3, 3, 64), np.float32))
    assert "registers channels_rolling, " in plan.describe()
