"""A call under PyTorch's profiler, which says where its time goes and whose work that is."""

import re
import time
from collections import defaultdict
from typing import Any

import torch
from torch.autograd import DeviceType

# `torch.profiler`, which wraps this, imports Inductor. That would cost each candidate a second.
from torch.autograd.profiler import profile, record_function

from .messages import DeviceKind, Launch
from .timers import Action

MOST_LAUNCHES = 200
LONGEST_NAME = 56
# A trace on the CPU stops after so many calls, or microseconds in them.
MOST_CALLS, LONGEST_TRACED = 8, 20_000
MARK = "duse: one call"


def trace(prepare: Action, call: Action, kind: DeviceKind) -> list[Launch]:
    """Gives nothing where the profiler cannot see the device. `prepare` precedes each call."""
    if kind == "npu":
        return []
    try:
        launches = trace_device(prepare, call) if kind == "cuda" else trace_host(prepare, call)
    except (RuntimeError, AssertionError, IndexError):
        # The call has just passed many times, so the fault is the profiler's.
        return []
    return sorted(launches, key=lambda launch: -launch["time"])[:MOST_LAUNCHES]


def trace_device(prepare: Action, call: Action) -> list[Launch]:
    prepare()
    with profile(use_device="cuda", use_kineto=True) as traced:
        call()
        torch.cuda.synchronize()
    return on_device(traced.function_events)


def trace_host(prepare: Action, call: Action) -> list[Launch]:
    """Lists the fastest of a few calls, since the first ones find the allocator's pages cold."""
    times: list[float] = []
    with profile(use_kineto=True) as traced:
        while len(times) < MOST_CALLS and sum(times) < LONGEST_TRACED:
            prepare()
            with record_function(MARK):
                began = time.perf_counter()
                result = call()
                times.append(1e6 * (time.perf_counter() - began))
            del result
    events = traced.function_events
    span = [own.time_range for own in events if own.name == MARK][times.index(min(times))]
    return on_host([e for e in events if span.start <= e.time_range.start <= span.end], min(times))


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
