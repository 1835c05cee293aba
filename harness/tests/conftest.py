import pytest


@pytest.fixture
def plan():
    """The parts of duse's plan that these tests need."""
    fp32 = {"relative": 1e-4, "nudge": 3e-5, "rounding": None}
    return {"tolerances": {"fp32": fp32}, "margin": 4, "spare_elements": 8, "longest_sorted": 64}
