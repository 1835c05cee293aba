"""The highest rates of memory and of arithmetic that a device is seen to reach, by its timer."""

import contextlib
import ctypes
import time
from functools import partial

import torch

from .devices import Accelerator, Device
from .messages import Demand, Roofline
from .timers import Action
from .work import Work

# The most bytes that are moved to measure a rate: on the CPU, and as a share of an accelerator.
MOST_MOVED, LARGEST_SHARE = 256 << 20, 1 / 32
# The seconds for the bandwidths of all cases together, and for one type's arithmetic.
MEMORY_SECONDS, ARITHMETIC_SECONDS = 0.3, 0.3
FEWEST_ROUNDS, MOST_ROUNDS = 2, 200
# Square matrices double in width between these, until a product takes so many microseconds.
NARROWEST, WIDEST, LONG_ENOUGH = 128, 8192, 3000


class Peaks:
    def __init__(self, device: Device, cases: int) -> None:
        self.device, self.seconds = device, MEMORY_SECONDS / cases
        self.room = MOST_MOVED
        if isinstance(device, Accelerator):
            self.room = int(LARGEST_SHARE * device.capacity)
        self.no_inputs = torch.zeros(8, dtype=torch.uint8, device=device.place)
        self.bandwidths: dict[int, float] = {}
        self.flop_rates: dict[torch.dtype, float] = {}

    def roofline(self, work: Work, allows_16_bits: bool) -> Roofline | None:
        """`allows_16_bits` says that the tolerance may let a kernel round its operands."""
        if not work.bytes:
            return None
        size, arithmetic = min(work.bytes, self.room), None
        if size not in self.bandwidths:
            self.bandwidths[size] = self.bandwidth(size)
        dtypes = {dtype for dtype in work.dtypes if dtype.is_floating_point}
        # A device may multiply 8 bits faster than any product that is measured here.
        has_8_bits = any(own.itemsize == 1 and own != torch.bool for own in work.dtypes)
        if work.flops and dtypes and not has_8_bits:
            # Every card that has bfloat16 is as fast in float16.
            halves = {torch.bfloat16 if self.device.is_cpu else torch.float16}
            dtypes |= halves if allows_16_bits else set()
            # Many processors are faster in 32 bits than in 16.
            dtypes |= {torch.float32} if self.device.is_cpu and dtypes != {torch.float64} else set()
            for dtype in dtypes - self.flop_rates.keys():
                self.flop_rates[dtype] = self.flop_rate(dtype)
            arithmetic = Demand(amount=work.flops, rate=max(self.flop_rates[d] for d in dtypes))
        memory = Demand(amount=work.bytes, rate=self.bandwidths[size])
        return {"memory": memory, "arithmetic": arithmetic}

    def least_time(self, calls: list[Action], seconds: float) -> float:
        """Gives the shortest time of any of the calls, each of which follows a call of itself."""
        times, end = list[float](), time.monotonic() + seconds
        for done in range(MOST_ROUNDS):
            if done >= FEWEST_ROUNDS and time.monotonic() > end:
                break
            for call in calls:
                call()
                sample = self.device.timer.measure(call, lambda: None, self.no_inputs, True)
                times.append(sample["time"] - sample["preempted"])
        return max(min(times), 1e-3)

    def bandwidth(self, size: int) -> float:
        """Gives the bytes in a microsecond of the fastest way to read, write or copy so many."""
        half = max(size // 8, 1)
        data = torch.zeros(2 * half, dtype=torch.float32, device=self.device.place)
        source, target = data[:half], data[half:]
        calls: list[Action] = [data.sum, data.zero_, partial(target.copy_, source)]
        if self.device.is_cpu:
            # On one core the C library is faster, with wider loads and stores that pass the cache.
            libc, count = ctypes.CDLL(None), ctypes.c_size_t(data.nbytes)
            first, second = (ctypes.c_void_p(own.data_ptr()) for own in (source, target))
            calls += [
                partial(libc.memchr, first, 1, count),
                partial(libc.memset, first, 0, count),
                partial(libc.memcpy, second, first, ctypes.c_size_t(source.nbytes)),
            ]
        else:
            calls.append(partial(torch.neg, source, out=target))
        return float(data.nbytes / self.least_time(calls, self.seconds))

    def flop_rate(self, dtype: torch.dtype) -> float:
        """Gives the operations in a microsecond of the fastest product of square matrices."""
        width, best = NARROWEST, 0.0
        while True:
            calls, flops = self.products(width, dtype), 2 * width**3
            taken = self.least_time(calls, 0)
            best, width = max(best, flops / taken), 2 * width
            if taken > LONG_ENOUGH or width > WIDEST or 3 * width**2 * dtype.itemsize > self.room:
                return max(best, flops / self.least_time(calls, ARITHMETIC_SECONDS))

    def products(self, width: int, dtype: torch.dtype) -> list[Action]:
        left, right, result = torch.ones(3, width, width, dtype=dtype, device=self.device.place)
        calls: list[Action] = [partial(torch.mm, left, right.T, out=result)]
        if self.device.is_cpu and dtype == torch.float32:
            # PyTorch's BLAS may leave a processor's widest instructions unused, and oneDNN not.
            with contextlib.suppress(RuntimeError):
                call = partial(torch._C._nn.mkldnn_linear, left.to_mkldnn(), right.to_mkldnn())
                call()
                calls.append(call)
        return calls
