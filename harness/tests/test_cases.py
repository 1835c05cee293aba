import random

import numpy
import pytest
import torch
from torch.overrides import TorchFunctionMode

from duse_harness.cases import InputLists
from duse_harness.messages import TaskFault


class Sizes(TorchFunctionMode):
    """Notes the size of each random tensor that is really made."""

    def __init__(self):
        super().__init__()
        self.made = []

    def __torch_function__(self, function, _, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        if function in (torch.randn, torch.Tensor.normal_):
            self.made.append(result.numel())
        return result


def drawn(make, number):
    lists = InputLists(make)
    with Sizes() as sizes:
        return lists.draw(number), sizes.made


def test_a_draw_makes_only_what_its_case_needs():
    def make():
        shared, lists = torch.randn(7), []
        for size in (2, 3, 1000):
            x = torch.empty(size, size).normal_().half().tril()
            x[0] = torch.randn(size).exp()
            lists.append([x.T, shared * x.shape[0], size])
        return lists

    (x, _, size), made = drawn(make, 1)
    assert made == [7, 9, 3] and size == 3
    assert x.dtype == torch.float16 and (x[:, 0] > 0).all()


def test_a_write_through_a_view_is_kept():
    def make():
        x, y = torch.zeros(4), torch.zeros(5)
        x[:2].copy_(torch.randn(2))
        y[:3].add_(torch.randn(3))
        return [[x], [y]]

    (y,), made = drawn(make, 1)
    assert made == [3] and y.count_nonzero() == 3


@pytest.mark.parametrize(
    "values",
    [
        lambda: torch.from_numpy(numpy.random.rand(8)),
        lambda: torch.tensor(torch.randn(8).tolist()),
        lambda: torch.from_numpy(torch.randn(8).numpy() + 1),
        lambda: random.choice([torch.rand, torch.randn])(8),
    ],
)
def test_values_that_pass_through_python_are_new_in_every_draw(values):
    lists = InputLists(lambda: [[values()], [values()]])
    assert len({float(lists.draw(1)[0].sum()) for _ in range(20)}) == 20


@pytest.mark.parametrize("lists", [[], [torch.ones(2)], [[1]] * 257])
def test_a_result_that_is_no_list_of_cases_is_the_tasks_fault(lists):
    with pytest.raises(TaskFault, match="get_inputs_dyn_list"):
        InputLists(lambda: lists)
