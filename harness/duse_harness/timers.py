"""The clocks that time one call: the host's for the CPU, and events for an accelerator."""

import resource
import time
from collections.abc import Callable
from types import ModuleType
from typing import Protocol

import torch

from .messages import Sample

# This is more than any accelerator's L2 cache.
FLUSH_BYTES = 256 << 20
# Larger inputs do not fit in a processor's cache.
CACHED_BYTES = 32 << 20
# The stream is held for twice the time that a launch takes, within these microseconds.
SHORTEST_HOLD, LONGEST_HOLD = 200, 5000
UNTIMED_HOLD = 2000
CYCLES_PER_MICROSECOND = 2000
SCRAMBLE = 0x5555555555555555

Action = Callable[[], object]


class Timer(Protocol):
    def warm_up(self, prepare: Action, call: Action) -> None:
        """Makes untimed calls, each after `prepare`."""

    def measure(
        self, call: Action, capture: Action, inputs: torch.Tensor, is_timed: bool
    ) -> Sample:
        """Times `call`, then runs `capture`. `inputs` are the bytes that the call reads."""

    def clear_cache(self) -> None:
        """Empties the cache that a timed call finds empty, if there is one."""

    def clock_rate(self) -> float | None:
        """Gives the rate of the device's cores in MHz, as it is now."""


class HostTimer:
    def __init__(self) -> None:
        # These are taken before a candidate loads, so that it cannot replace them.
        self.clock, self.cpu_clock = time.perf_counter_ns, time.process_time_ns
        self.usage = resource.getrusage

    def warm_up(self, prepare: Action, call: Action) -> None:
        """The allocator may hand out two buffers in turn, and the timed call needs a warm one."""
        for _ in range(2):
            prepare()
            call()

    def measure(
        self, call: Action, capture: Action, inputs: torch.Tensor, is_timed: bool
    ) -> Sample:
        if is_timed and len(inputs) <= CACHED_BYTES:
            # The judge wrote them on another core.
            inputs.view(torch.int64).sum()
        clock, before, cpu_began = self.clock, self.usage(resource.RUSAGE_THREAD), self.cpu_clock()
        began = clock()
        call()
        elapsed = clock() - began
        worked, after = self.cpu_clock() - cpu_began, self.usage(resource.RUSAGE_THREAD)
        # A thread that never blocked was off its core only because other programs took it.
        was_preempted = after.ru_nivcsw > before.ru_nivcsw and after.ru_nvcsw == before.ru_nvcsw
        capture()
        return {
            "time": elapsed / 1e3,
            "preempted": max(elapsed - worked, 0) / 1e3 if was_preempted else 0,
            "host_time": None,
            "lag": 0,
            "overhead": (began - clock()) / 1e3,
        }

    def clear_cache(self) -> None:
        pass

    def clock_rate(self) -> float | None:
        return None


class EventTimer:
    """Times the current stream as Triton's `do_bench` does, and notices work on other streams."""

    def __init__(self, module: ModuleType, device: torch.device) -> None:
        self.clock, self.synchronize = time.perf_counter_ns, module.synchronize
        self.start, self.end = module.Event(enable_timing=True), module.Event(enable_timing=True)
        self.spin: Callable[[int], None] | None = getattr(module, "_sleep", None)
        self.device = device
        self.cache: torch.Tensor | None = None
        self.hold: float = UNTIMED_HOLD
        self.host_time: float | None = None

    def warm_up(self, prepare: Action, call: Action) -> None:
        """The second call, which finds Python's caches warm, gives the host's time."""
        for _ in range(2):
            prepare()
            self.synchronize()
            began = self.clock()
            call()
            launching = (self.clock() - began) / 1e3
            self.synchronize()
            self.host_time = (self.clock() - began) / 1e3
        self.hold = min(SHORTEST_HOLD + 2 * launching, LONGEST_HOLD)

    def measure(
        self, call: Action, capture: Action, inputs: torch.Tensor, is_timed: bool
    ) -> Sample:
        if self.cache is None:
            self.cache = torch.empty(FLUSH_BYTES // 4, dtype=torch.int32, device=self.device)
        began, words = self.clock(), inputs.view(torch.int64)
        # The inputs are wrong until the hold ends, so a stream that does not wait reads nonsense.
        words.bitwise_xor_(SCRAMBLE)
        self.synchronize()
        if self.spin:
            # An untimed call has its capture to queue too.
            hold = self.hold if is_timed else max(self.hold, UNTIMED_HOLD)
            self.spin(int(hold * CYCLES_PER_MICROSECOND))
        words.bitwise_xor_(SCRAMBLE)
        self.cache.zero_()
        self.start.record()
        call()
        self.end.record()
        if not is_timed:
            # In the stream's order, which misses what another stream has yet to write.
            capture()
        self.end.synchronize()
        ended = self.clock()
        self.synchronize()
        lag = (self.clock() - ended) / 1e3
        if is_timed:
            capture()
            self.synchronize()
        return {
            "time": 1e3 * self.start.elapsed_time(self.end),
            "preempted": 0,
            "host_time": self.host_time,
            "lag": lag,
            "overhead": (began - self.clock()) / 1e3,
        }

    def clear_cache(self) -> None:
        if self.cache is not None:
            self.cache.zero_()
        self.synchronize()

    def clock_rate(self) -> float | None:
        if not self.spin:
            return None
        cycles = 1000 * CYCLES_PER_MICROSECOND
        # The first spin holds the stream while the rest is queued.
        self.spin(cycles)
        self.start.record()
        self.spin(cycles)
        self.end.record()
        self.end.synchronize()
        return float(cycles / (1e3 * self.start.elapsed_time(self.end)))
