import math

import pytest
import torch

from duse_harness import tolerance
from duse_harness.dispute import Dispute
from duse_harness.tolerance import Allowance, are_identical, errors_of

CPU = torch.device("cpu")


def dispute(expected, actual, allowance):
    return Dispute(expected, actual, allowance, errors_of(expected, actual, allowance, CPU))


@pytest.mark.parametrize(
    "dtype",
    [torch.bool, torch.uint8, torch.uint16, torch.bfloat16, torch.float8_e4m3fn, torch.cfloat],
)
def test_every_type_is_compared_and_the_worst_element_named(dtype):
    expected = torch.ones(3, tolerance.HOST_PIECE)
    actual = expected.index_put((torch.tensor(2), torch.tensor(7)), torch.tensor(0.0))
    expected, actual = expected.to(dtype), actual.to(dtype)
    assert are_identical(expected, expected.clone()) and not are_identical(expected, actual)
    text = dispute(expected, actual, Allowance(0.01, 1)).describe()
    assert text.startswith(f"1 of {expected.numel()} elements are wrong. The worst is at [2, 7]")


def test_nan_and_infinity_match_only_themselves():
    expected = torch.tensor([math.nan, math.inf, 1, 0, math.inf])
    actual = torch.tensor([math.nan, math.inf, math.nan, -0.0, 3e38])
    assert torch.cat(errors_of(expected, actual, Allowance(0.1, 0), CPU).wrong).tolist() == [2, 4]


def test_large_integers_are_compared_exactly():
    expected = torch.tensor([1 << 62])
    assert errors_of(expected, expected + 1, Allowance(), CPU).wrong_count == 1


@pytest.mark.parametrize(
    ("actual", "is_settled"), [([6, 5], True), ([4, 5], True), ([7, 5], False), ([5, 6], False)]
)
def test_an_integer_may_differ_only_where_and_as_far_as_the_references(plan, actual, is_settled):
    own = dispute(torch.tensor([5, 5]), torch.tensor(actual), Allowance())
    own.add(torch.tensor([6, 5]), CPU)
    assert own.is_settled(plan) is is_settled


@pytest.mark.parametrize(("count", "is_settled"), [(12, True), (13, False)])
def test_it_may_differ_four_times_as_often_and_in_eight_more(plan, count, is_settled):
    expected = torch.zeros(20, dtype=torch.int8)
    own = dispute(expected, (torch.arange(20) < count).to(torch.int8), Allowance())
    for moved in torch.eye(20, dtype=torch.int8):
        own.add(moved, CPU)
    assert own.is_settled(plan) is is_settled


def test_nan_has_no_excuse(plan):
    own = dispute(torch.zeros(2), torch.tensor([math.nan, 0]), Allowance(1e-4, 1))
    for moved in 1e30, math.nan:
        own.add(torch.full([2], moved), CPU)
    assert not own.is_settled(plan)
