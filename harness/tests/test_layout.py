import os

import pytest
import torch

from duse_harness.layout import Layout, size_of, slot_like, spans_of
from duse_harness.memory import HostMemory

TENSORS = [torch.rand(3, 5).T, torch.tensor(True), torch.empty(0, 2), torch.arange(1024)]
SLOTS = [slot_like(tensor) for tensor in TENSORS]


@pytest.fixture
def ends():
    memory, descriptor = HostMemory.create(size_of(SLOTS))
    views = memory.view, HostMemory(descriptor, memory.size).view
    os.close(descriptor)
    return [Layout(SLOTS, view) for view in views]


def test_tensors_reach_the_other_end_with_their_strides(ends):
    ends[0].fill(TENSORS)
    for sent, received in zip(TENSORS, ends[1].tensors(), strict=True):
        assert torch.equal(sent, received) and sent.stride() == received.stride()


def test_a_stray_write_is_put_down_to_the_nearest_tensor(ends):
    spans = spans_of(SLOTS)[0]
    for byte, slot in (
        (spans[0][0] - 1, 0),
        (spans[0][1], 0),
        (spans[1][0] - 1, 1),
        (spans[3][1], 3),
    ):
        ends[0].arm_guards()
        assert ends[0].overrun_slot() is None
        ends[1].whole[byte] = 0
        assert ends[0].overrun_slot() == slot
