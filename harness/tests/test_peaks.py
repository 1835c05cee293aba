from types import SimpleNamespace

import pytest
import torch

from duse_harness import peaks
from duse_harness.devices import Device
from duse_harness.work import Work


@pytest.fixture
def measured(monkeypatch):
    """A device's peaks, where every call works for 4 microseconds, with room for 256 KiB."""
    monkeypatch.setattr(peaks, "MOST_MOVED", 256 << 10)
    monkeypatch.setattr(peaks, "MOST_ROUNDS", 1)
    device = Device()
    device.timer = SimpleNamespace(measure=lambda *_: {"time": 5.0, "preempted": 1.0})
    return peaks.Peaks(device, cases=1)


def test_the_bandwidth_is_that_of_the_tasks_size_as_far_as_there_is_room(measured):
    for size, moved in (4096, 4096), (1 << 40, 256 << 10):
        roofline = measured.roofline(Work(size, 0, {torch.float32}), False)
        assert roofline == {"memory": {"amount": size, "rate": moved / 4}, "arithmetic": None}
    assert measured.roofline(Work(0, 0, set()), False) is None


def test_the_peak_is_that_of_the_fastest_type_that_a_kernel_may_use(measured):
    def arithmetic(*dtypes, allows_16_bits=False):
        return measured.roofline(Work(64, 99, set(dtypes)), allows_16_bits)["arithmetic"]

    assert arithmetic(torch.float32) == {"amount": 99, "rate": 2 * peaks.NARROWEST**3 / 4}
    measured.flop_rates |= {torch.float64: 1, torch.float32: 2, torch.bfloat16: 8, torch.float16: 1}
    assert arithmetic(torch.float64, torch.int64)["rate"] == 1
    assert arithmetic(torch.float16)["rate"] == 2
    assert arithmetic(torch.float32, torch.bfloat16)["rate"] == 8
    assert arithmetic(torch.float32, allows_16_bits=True)["rate"] == 8
    assert arithmetic(torch.float32, torch.int8) is None
