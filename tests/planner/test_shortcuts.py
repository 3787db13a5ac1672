"""Which epilogues the register tiles can apply. tests/graph/test_epilogues.py checks their bits."""

import pytest

from dwplan.planner.steps.epilogue import epilogue_fields
from dwplan.spec.expression import Operand, apply

RESULT, FIRST, SECOND = map(Operand, range(3))


def stages(expression):
    """The sources of the addend and of the slopes, and the floor, or None without a shortcut."""
    fields = epilogue_fields(expression, 2)
    shortcut = fields["shortcut"]
    found = shortcut["adds"], shortcut["slopes"], shortcut["floor"]
    return found if fields["has_shortcut"] else None


@pytest.mark.parametrize("terms", [(RESULT, SECOND), (SECOND, RESULT)])
def test_a_residual_may_be_either_term(terms):
    total = apply("add", *terms)
    assert stages(apply("maximum", total, 0.0)) == (2, 0, 0.0)
    assert stages(apply("prelu", total, FIRST)) == (2, 1, float("-inf"))


def test_slopes_need_no_residual():
    assert stages(apply("prelu", RESULT, FIRST)) == (0, 1, float("-inf"))


def test_other_orders_are_interpreted():
    total = apply("add", RESULT, SECOND)
    assert stages(apply("add", apply("prelu", RESULT, FIRST), SECOND)) is None
    assert stages(apply("maximum", apply("prelu", total, FIRST), 0.0)) is None
    assert stages(apply("prelu", apply("maximum", total, 0.0), FIRST)) is None
    assert stages(apply("add", RESULT, RESULT)) is None
