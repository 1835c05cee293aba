import time
from types import SimpleNamespace

import torch

from duse_harness import timers
from duse_harness.timers import EventTimer, HostTimer


def steps_of(is_timed):
    """Gives each step on a recording device, and whether the inputs were right at that moment."""
    steps, inputs, names = [], torch.zeros(64, dtype=torch.uint8), iter(["start", "end"])

    def step(name):
        return lambda *_: steps.append((name, not inputs.any()))

    def event(enable_timing):
        name = next(names)
        return SimpleNamespace(
            record=step(name), synchronize=step(f"wait for {name}"), elapsed_time=lambda _: 0.004
        )

    module = SimpleNamespace(Event=event, synchronize=step("wait for all"), _sleep=step("hold"))
    timer = EventTimer(module, torch.device("cpu"))
    timer.cache = SimpleNamespace(zero_=step("flush"))
    assert timer.measure(step("call"), step("capture"), inputs, is_timed)["time"] == 4
    return [name for name, _ in steps], [name for name, are_right in steps if not are_right]


def test_a_timed_call_is_queued_behind_a_hold_and_a_flush():
    steps, with_wrong_inputs = steps_of(True)
    assert steps[:8] == [
        *("wait for all", "hold", "flush", "start", "call", "end"),
        *("wait for end", "wait for all"),
    ]
    assert with_wrong_inputs == ["wait for all", "hold"]


def test_an_untimed_call_is_captured_before_any_wait():
    assert steps_of(False)[0][4:7] == ["call", "end", "capture"]


def test_the_hold_outlasts_the_launch_up_to_a_limit():
    module = SimpleNamespace(Event=lambda enable_timing: None, synchronize=lambda: None)
    timer, now = EventTimer(module, torch.device("cpu")), [0]
    timer.clock = lambda: now[0]
    for microseconds, hold in (100, 400), (10_000, timers.LONGEST_HOLD):
        timer.warm_up(lambda: None, lambda own=microseconds: now.insert(0, now[0] + 1000 * own))
        assert (timer.hold, timer.host_time) == (hold, microseconds)


def test_a_call_that_sleeps_was_not_preempted():
    inputs = torch.zeros(8, dtype=torch.uint8)
    sample = HostTimer().measure(lambda: time.sleep(0.01), lambda: None, inputs, True)
    assert sample["time"] >= 10_000 and sample["preempted"] == 0


def test_the_host_warms_both_buffers_that_an_allocator_may_alternate_between():
    steps = []
    HostTimer().warm_up(lambda: steps.append("prepare"), lambda: steps.append("call"))
    assert steps == ["prepare", "call"] * 2
