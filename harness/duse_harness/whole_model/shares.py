"""How a step's time divides among a model's modules."""

import functools
import itertools
import time
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch
from torch.nn import Module

from ..devices import Accelerator
from .calls import Forward, wrapped
from .step import Steps

# A case is repeated for these seconds, or for fewer among many, within these counts.
SECONDS, FEWEST_STEPS, MOST_STEPS = 1.0, 5, 200
CALIBRATION_CALLS = 200
# The time outside every watched module belongs to the root, which has this name.
ROOT = ""


def record_event(accelerator: ModuleType) -> Any:
    event = accelerator.Event(enable_timing=True)
    event.record()
    return event


class Timeline:
    """Marks each moment at which the work passes to another module. On an accelerator a mark is an
    event in the stream, so that the device is not made to wait."""

    def __init__(self, steps: Steps) -> None:
        self.steps, self.owner = steps, ROOT
        self.now: Callable[[], Any] = time.perf_counter
        if isinstance(steps.device, Accelerator):
            self.now = functools.partial(record_event, steps.device.module)
        self.marks: list[tuple[str, Any]] = []
        # Autograd numbers its nodes as they are made. This has the next number at each mark.
        self.numbers: list[int] = []

    def mark(self, owner: str) -> None:
        self.owner = owner
        self.numbers.append(torch.autograd._get_sequence_nr())
        self.marks.append((owner, self.now()))

    def wrap(self, name: str, forward: Forward) -> Forward:
        def timed(*args: Any, **kwargs: Any) -> Any:
            caller = self.owner
            self.mark(name)
            try:
                return forward(*args, **kwargs)
            finally:
                self.mark(caller)

        return timed

    def take_intervals(self) -> list[tuple[str, float]]:
        """Gives the seconds from each mark to the next, and starts anew."""
        self.steps.device.synchronize()
        pairs, is_cpu = itertools.pairwise(self.marks), self.steps.device.is_cpu
        self.marks, self.numbers = [], []
        return [
            (owner, end - start if is_cpu else start.elapsed_time(end) / 1e3)
            for (owner, start), (_, end) in pairs
        ]

    def cost_of_a_mark(self) -> float:
        nothing = self.wrap(ROOT, lambda: None)
        for _ in range(CALIBRATION_CALLS):
            nothing()
        return lower_quartile([seconds for _, seconds in self.take_intervals()])

    def follow_backward(self, roots: list[torch.Tensor]) -> None:
        """Has the backward pass mark where it passes to the nodes that another module made. It
        takes them in the reverse order of their numbers."""
        owners = list(zip(self.numbers, (owner for owner, _ in self.marks), strict=True))
        nodes, waiting = set(), [root.grad_fn for root in roots]
        while waiting:
            node = waiting.pop()
            if node is not None and node not in nodes and node.next_functions:
                nodes.add(node)
                waiting += [following for following, _ in node.next_functions]
        previous = ROOT
        for node in sorted(nodes, key=lambda own: -own._sequence_nr()):
            while len(owners) > 1 and owners[-1][0] > node._sequence_nr():
                owners.pop()
            if owners[-1][1] != previous:
                previous = owners[-1][1]
                node.register_prehook(lambda _, owner=previous: self.mark(owner))

    def time_step(self, model: Module, case: list[Any]) -> list[tuple[str, float]]:
        steps, arguments = self.steps, self.steps.arguments(case)
        model.zero_grad()
        steps.device.seed(0)
        steps.device.synchronize()
        self.mark(ROOT)
        output = steps.forward(model, arguments)
        self.mark(ROOT)
        if not steps.is_training:
            return self.take_intervals()
        roots = steps.roots(output)
        self.follow_backward(roots)
        intervals = self.take_intervals()
        self.mark(ROOT)
        steps.backward(roots)
        self.mark(ROOT)
        return intervals + self.take_intervals()


def lower_quartile(values: list[float]) -> float:
    """Other programs only ever add time, so this is steadier than the median."""
    return sorted(values)[len(values) // 4]


def measure_shares(
    model: Module, names: list[str], cases: list[list[Any]], steps: Steps
) -> list[dict[str, float]]:
    """Gives each module's share of each case's step, without the named modules that it calls."""
    timeline, budget = Timeline(steps), SECONDS / len(cases) ** 0.5

    def measure(case: list[Any]) -> dict[str, float]:
        timeline.time_step(model, case)
        cost, totals = timeline.cost_of_a_mark(), list[dict[str, float]]()
        end = time.monotonic() + budget
        while len(totals) < FEWEST_STEPS or (len(totals) < MOST_STEPS and time.monotonic() < end):
            totals.append(dict.fromkeys([ROOT, *names], 0.0))
            for owner, seconds in timeline.time_step(model, case):
                totals[-1][owner] += max(seconds - cost, 0.0)
        usual = {name: lower_quartile([own[name] for own in totals]) for name in totals[0]}
        whole = sum(usual.values()) or 1.0
        return {name: seconds / whole for name, seconds in usual.items()}

    with wrapped({name: model.get_submodule(name) for name in names}, timeline.wrap):
        return [measure(case) for case in cases]
