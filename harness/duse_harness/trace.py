"""One call under PyTorch's profiler, which says where its time goes and whose work that is."""

import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import DeviceType
from torch.profiler import ProfilerActivity, profile

from .messages import DeviceKind, Launch

MOST_LAUNCHES = 200


def trace(call: Callable[[], object], kind: DeviceKind) -> list[Launch]:
    """Gives nothing where the profiler cannot see the device."""
    if kind == "npu":
        return []
    activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if kind == "cuda" else [])]
    try:
        with profile(activities=activities) as traced:
            began = time.perf_counter()
            result = call()
            elapsed = 1e6 * (time.perf_counter() - began)
            if kind == "cuda":
                torch.cuda.synchronize()
        del result
        events = traced.events()
    except (RuntimeError, AssertionError):
        # The call has just passed many times, so the fault is the profiler's.
        return []
    launches = on_device(events) if kind == "cuda" else on_host(events, elapsed)
    return sorted(launches, key=lambda launch: -launch["time"])[:MOST_LAUNCHES]


def is_frameworks(event: Any) -> bool:
    return bool(event and (event.name.startswith("aten::") or is_frameworks(event.cpu_parent)))


def on_device(events: list[Any]) -> list[Launch]:
    """Lists the kernels. One is PyTorch's if an operation of PyTorch launched it."""
    times: dict[str, float] = defaultdict(float)
    for event in events:
        if event.device_type == DeviceType.CUDA and not getattr(event, "is_user_annotation", False):
            times[event.name] += event.time_range.elapsed_us()
    theirs = {kernel.name for event in events if is_frameworks(event) for kernel in event.kernels}
    return [{"name": n[:200], "time": t, "is_own": n not in theirs} for n, t in times.items()]


def on_host(events: list[Any], elapsed: float) -> list[Launch]:
    """Lists PyTorch's outermost operations. The rest of the call is the candidate's own."""
    times: dict[str, float] = defaultdict(float)
    for event in events:
        if is_frameworks(event) and not is_frameworks(event.cpu_parent):
            times[event.name] += event.time_range.elapsed_us()
    rest = max(elapsed - sum(times.values()), 0)
    theirs: list[Launch] = [{"name": n, "time": t, "is_own": False} for n, t in times.items()]
    return [{"name": "its own code", "time": rest, "is_own": True}, *theirs]
