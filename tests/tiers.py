"""Splitting the cases of a parametrized test between the default tier and the slow tier."""

import pytest


def mark_slow_except(values, *fast_values):
    """Return `values` as test parameters, all marked slow except `fast_values`."""
    assert set(fast_values) <= set(values)
    return [value if value in fast_values else pytest.param(value, marks=pytest.mark.slow) for value in values]
