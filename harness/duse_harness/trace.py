"""One call under PyTorch's profiler, which says where its time goes and whose work that is."""

import re
import time
from collections import defaultdict
from typing import Any

import torch
from torch.autograd import DeviceType

# `torch.profiler`, which wraps this, imports Inductor. That would cost each candidate a second.
from torch.autograd.profiler import profile

from .messages import DeviceKind, Launch
from .timers import Action

MOST_LAUNCHES = 200
LONGEST_NAME = 56
# The CPU traces a quick call again, since the first finds the profiler's own code cold. It stops
# after so many calls, or microseconds in them.
MOST_TRACES, LONGEST_TRACED = 5, 20_000


def trace(prepare: Action, call: Action, kind: DeviceKind) -> list[Launch]:
    """Gives nothing where the profiler cannot see the device. `prepare` precedes each call."""
    if kind == "npu":
        return []
    traces: list[list[Launch]] = []
    try:
        for _ in range(MOST_TRACES if kind == "cpu" else 1):
            prepare()
            traces.append(trace_once(call, kind))
            if sum(map(total_time, traces)) > LONGEST_TRACED:
                break
    except (RuntimeError, AssertionError):
        # The call has just passed many times, so the fault is the profiler's.
        return []
    return sorted(min(traces, key=total_time), key=lambda own: -own["time"])[:MOST_LAUNCHES]


def total_time(launches: list[Launch]) -> float:
    return sum(launch["time"] for launch in launches)


def trace_once(call: Action, kind: DeviceKind) -> list[Launch]:
    with profile(use_device="cuda" if kind == "cuda" else None, use_kineto=True) as traced:
        began = time.perf_counter()
        result = call()
        elapsed = 1e6 * (time.perf_counter() - began)
        if kind == "cuda":
            torch.cuda.synchronize()
    del result
    events = traced.function_events
    return on_device(events) if kind == "cuda" else on_host(events, elapsed)


def operation_of(event: Any) -> str | None:
    """Names the outermost operation of PyTorch that an event is, or is part of."""
    if not event:
        return None
    own = event.name if event.name.startswith("aten::") else None
    return operation_of(event.cpu_parent) or own


def short_name(signature: str) -> str:
    """Leaves out a kernel's result, namespaces, parameters and any long template arguments."""
    name = signature.replace("(anonymous namespace)::", "").removeprefix("void ")
    if name.startswith("std::enable_if<"):
        name = name.partition("::type ")[2] or name
    name = re.sub(r"\w+::", "", name)
    plain = re.match(r"[^(<]*(<[^()<>]*>)?", name)
    name = plain[0].strip() if plain else name
    return name if len(name) <= LONGEST_NAME else name.partition("<")[0][:LONGEST_NAME]


def on_device(events: list[Any]) -> list[Launch]:
    """Lists the kernels. One is PyTorch's if an operation of PyTorch launched it, and then goes by
    that operation's name too."""
    launchers: dict[str, set[str]] = defaultdict(set)
    for event in events:
        if event.kernels and (operation := operation_of(event)):
            for kernel in event.kernels:
                launchers[kernel.name].add(operation)
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    for event in events:
        if event.device_type == DeviceType.CUDA and not getattr(event, "is_user_annotation", False):
            operations = " and ".join(sorted(launchers[event.name])[:2])
            times[operations, short_name(event.name)].append(event.time_range.elapsed_us())
    launches = list[Launch]()
    for (operations, kernel), each in times.items():
        name = f"{operations}: {kernel}" if operations else kernel
        name += f" ({len(each)} launches)" * (len(each) > 1)
        launches.append({"name": name, "time": sum(each), "is_own": not operations})
    return launches


def on_host(events: list[Any], elapsed: float) -> list[Launch]:
    """Lists PyTorch's outermost operations. The rest of the call is the candidate's own."""
    times: dict[str, float] = defaultdict(float)
    for event in events:
        if operation_of(event) and not operation_of(event.cpu_parent):
            times[event.name] += event.time_range.elapsed_us()
    rest = max(elapsed - sum(times.values()), 0)
    theirs: list[Launch] = [{"name": n, "time": t, "is_own": False} for n, t in times.items()]
    return [{"name": "its own code", "time": rest, "is_own": True}, *theirs]
