"""What a model with kernels may differ in from the unchanged one."""

import pytest
import torch

from duse_harness.whole_model.comparison import find_difference

VALUES = torch.linspace(-2, 2, 100_000)


def difference(plan, got, wanted=VALUES, moved=None):
    moved = wanted if moved is None else moved
    return find_difference({"y": wanted}, {"y": got}, lambda: {"y": moved}, "fp32", plan)


def with_first(value):
    return torch.cat([torch.tensor([value]), VALUES[1:]])


def test_roundings_pass(plan):
    assert difference(plan, VALUES * (1 + 1e-5)) is None
    assert difference(plan, with_first(torch.inf), with_first(torch.inf)) is None
    assert difference(plan, with_first(torch.nan), with_first(torch.nan)) is None


@pytest.mark.parametrize(
    ("got", "finding"),
    [
        (VALUES * 1.001, "e-04 in the root mean square"),
        (with_first(-2.01), "y has a relative error of 3.33e-03 in one element"),
        (with_first(torch.nan), "y is far off in 1 of its 100000 elements"),
        (VALUES.double(), "y is float64[100000], not float32[100000]"),
    ],
)
def test_a_bias_a_stray_element_and_another_form_do_not(plan, got, finding):
    assert finding in difference(plan, got)


@pytest.mark.parametrize("columns", [1, 90])
def test_masked_values_excuse_no_others(plan, columns):
    is_masked = torch.arange(100) < columns
    wanted = VALUES.view(-1, 100).masked_fill(is_masked, -1e9)
    assert difference(plan, wanted + 1e-6, wanted) is None
    assert "relative error" in difference(plan, wanted + 0.01, wanted)


def test_a_result_that_is_all_rounding_error_excuses_as_much(plan):
    wanted, moved, got = 1e-9 * torch.randn(3, 100, generator=torch.Generator().manual_seed(0))
    assert difference(plan, got, wanted, moved) is None
    assert difference(plan, got + 1e-6, wanted, moved)


def test_labels_may_differ_only_where_the_models_own_do(plan):
    wanted, got = torch.tensor([1, 2, 3]), torch.tensor([1, 2, 4])
    assert difference(plan, got, wanted) == "1 of the 3 elements of y differ"
    assert difference(plan, got, wanted, moved=torch.tensor([0, 2, 3])) is None
