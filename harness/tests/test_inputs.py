import pytest
import torch

from duse_harness import inputs, patterns
from duse_harness.inputs import Sources


def under(shape, plan, make, **options):
    pattern = {"shape": shape, "is_signed": True, "is_first_only": False} | options
    with Sources(pattern, plan, []):
        return make()


@pytest.mark.parametrize(("is_normal", "mean", "deviation"), [(True, 0, 1), (False, 0.5, 12**-0.5)])
def test_a_large_tensor_has_its_distribution_and_does_not_repeat(is_normal, mean, deviation):
    torch.manual_seed(1)
    inputs.fill(values := torch.empty(5, inputs.PERIOD), is_normal)
    assert torch.allclose(values.mean(1), torch.tensor(float(mean)), atol=0.01)
    assert torch.allclose(values.std(1), torch.tensor(float(deviation)), atol=0.01)
    assert (values[0] == values[1]).sum() < 1000


def test_a_pattern_keeps_the_structure_that_the_task_builds(plan):
    shape = {"kind": "negative", "factor": 1, "offset": 0.5}
    x, y = under(shape, plan, lambda: [torch.rand(4, 4).triu(), torch.rand(9)], is_first_only=True)
    assert torch.equal(x <= -0.5, torch.ones(4, 4).triu().bool()) and y.min() >= 0


def test_skewed_integers_stay_in_their_range(plan):
    values = under({"kind": "skewed", "is_low": False}, plan, lambda: torch.randint(3, 9, (32, 10)))
    assert values.min() >= 3 and (values == 8).sum() >= 300


def test_the_largest_values_of_a_long_row_end_up_together():
    values = torch.linspace(0.6, 1, 1000)[torch.randperm(1000)]
    patterns.sort_some(values, is_across=False, longest=64)
    assert values.topk(3).indices.tolist() == [63, 62, 61]


def test_channels_are_sorted_downwards():
    patterns.sort_some(values := torch.randn(2, 5, 3), is_across=True, longest=64)
    assert (values.diff(dim=1) <= 0).all()
