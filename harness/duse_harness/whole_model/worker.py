"""The process that loads a whole model. One that gets kernels is confined, as a runner is, and
never sees an expected result."""

import contextlib
import ctypes
import functools
import os
import pickle
import random
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch.nn import Module

from .. import models, precision
from ..cases import cases_of
from ..channel import Channel
from ..devices import open_device
from ..layout import contiguous_slot, describe
from ..messages import Sample, TaskFault
from ..process import answer_requests, confine, pin_threads
from ..shipped.attributes import GUARD
from ..timers import HostTimer
from .comparison import Results, find_difference, nudged
from .construction import Construction
from .extraction import Extractor
from .fingerprint import fingerprint
from .messages import Extraction, Needs, Open, Placement, Selection
from .needs import FileWatch, KnownImports
from .placement import Placer, task_in
from .step import Steps, draw, load_model_file, map_tensors, named_leaves

INPUTS, RESULTS = "inputs.pt", "results.pt"
# glibc's M_TRIM_THRESHOLD and M_MMAP_THRESHOLD, with the values that they can grow to.
ALLOCATOR_SETTINGS = {-1: 64 << 20, -3: 32 << 20}


def steady_allocator() -> None:
    """The allocator adapts to a process's past, so that one side could pay for new pages in each
    step and the other not. That can be a fifth of a small model's time."""
    for parameter, value in ALLOCATOR_SETTINGS.items():
        ctypes.CDLL(None).mallopt(parameter, value)


class Worker:
    """Each public method answers the request of its name."""

    def open(self, open: Open) -> None:
        self.request, setting = open, open["setting"]
        os.chdir(open["scratch"])
        tempfile.tempdir = None
        if open["rules"]:
            confine(open["rules"])
        if open["imports"]:
            sys.meta_path.insert(0, KnownImports(open["imports"]))
        if open["watches_files"]:
            self.watch = FileWatch()
        steady_allocator()
        precision.use(setting["precision"])
        precision.freeze(setting["precision"])
        self.folder, self.device = Path(setting["folder"]), open_device(setting)
        self.steps = Steps(self.device, setting["precision"], setting["backward"])
        self.timer, self.case = HostTimer(), list[Any]()
        with self._in_users_folder():
            self.file = load_model_file(open["model"])
            self.cases = cases_of(self.file, None)

    def extract(self, selection: Selection) -> Extraction:
        with self._in_users_folder():
            extractor = Extractor(self.file, Construction(), self.steps)
        return extractor.extract(selection)

    def save_weights(self) -> list[str]:
        """Draws the weights that every worker gets. Gives the inputs of each case."""
        with self._in_users_folder():
            seed = random.SystemRandom().getrandbits(31)
            # Each worker makes the constructor's arguments itself, so they need not be pickled.
            task: Any = SimpleNamespace(
                Model=lambda: self.file.Model(*self.file.get_init_inputs()), get_init_inputs=list
            )
            models.save_weights(task, self.folder, self.steps.precision, seed)
            cases = [self.steps.arguments(draw(case)) for case in self.cases]
        return [describe([contiguous_slot(t) for _, t in named_leaves(own, "")]) for own in cases]

    def build(self, text: str | None, path: str) -> None:
        """Builds the unchanged model, or the `ModelNew` of a file that will have this path."""
        kind = self.file.Model
        if text is not None:
            sys.modules["model_with_kernels"] = file = ModuleType("model_with_kernels")
            file.__file__ = path
            exec(compile(text, "<the model with kernels>", "exec"), vars(file))
            kind = file.ModelNew
        weights = models.read_weights(self.folder)
        with self._in_users_folder():
            torch.manual_seed(weights["seed"])
            self.model: Module = kind(*self.file.get_init_inputs())
        if missing := models.install(self.model, weights, self.device.place, self.steps.precision):
            raise TaskFault(f"the model has no weights named {', '.join(missing)}")
        self.model.train(self.steps.is_training)

    def needs(self) -> Needs:
        """Gives the files that the model has read by the end of a step in each case."""
        with self._in_users_folder():
            # This imports what the model's functions would on any path.
            fingerprint(self.model)
            for case in self.cases:
                self.steps.step(self.model, self.steps.arguments(draw(case)))
        return self.watch.needs()

    def place(self, winner: str) -> Placement:
        with self._in_users_folder():
            placer = Placer(self.file, self.model, self.steps)
        return placer.place(task_in(winner))

    def draw(self, case: int) -> None:
        """Draws the inputs of both sides' next step."""
        seed = random.SystemRandom().getrandbits(31)
        torch.manual_seed(seed)
        with self._in_users_folder():
            torch.save((draw(self.cases[case]), seed + 1), self.folder / INPUTS)

    def step(self, warms_up: bool) -> Sample:
        """Times a step by the host's clock, until the device is done. That is what the user waits
        for, and it counts the launches, which a whole model is often bound by."""
        if warms_up:
            self._timed_step(self.case)
        self.case, self.seed = torch.load(self.folder / INPUTS, weights_only=False)
        self.buffers = [own.clone() for own in self.model.buffers()]
        return self._timed_step(self.case)

    def pin(self, core: int | None) -> int:
        """Keeps every thread on one core, which is the present one unless it is given."""
        core = ctypes.CDLL(None).sched_getcpu() if core is None else core
        pin_threads(core)
        return core

    def save_results(self) -> None:
        results = {name: own.cpu() for name, own in self._results().items()}
        torch.save(results, Path(self.request["scratch"]) / RESULTS)

    def compare(self, scratch: str) -> str | None:
        """Says how the results that the other side saved differ from those of the last step."""
        expected = {name: own.clone() for name, own in self._results().items()}
        try:
            actual = torch.load(Path(scratch) / RESULTS, weights_only=True)
        except (OSError, RuntimeError, pickle.UnpicklingError):
            return "its results are no plain tensors"
        moved = functools.cache(self._nudged_results)
        return find_difference(expected, actual, moved, self.steps.precision, self.request["plan"])

    def why_unused(self, modules: list[str]) -> str | None:
        """Says why no call of these modules went to their kernel, unless one did."""
        guards = [vars(self.model.get_submodule(name)).get(GUARD) for name in modules]
        if any(guard and guard.kernel_calls for guard in guards):
            return None
        warnings = (guard.warning for guard in guards if guard and guard.warning)
        return next(warnings, "its modules are not called, or their settings vary between builds")

    @contextlib.contextmanager
    def _in_users_folder(self) -> Iterator[None]:
        os.chdir(self.request["user_folder"])
        try:
            yield
        finally:
            os.chdir(self.request["scratch"])

    def _timed_step(self, case: list[Any]) -> Sample:
        self.output, self.arguments = None, self.steps.arguments(case)
        self.model.zero_grad()
        self.device.seed(self.seed)
        self.device.synchronize()

        def run() -> None:
            self.output = self.steps.step(self.model, self.arguments)
            self.device.synchronize()

        sample = self.timer.measure(run, lambda: None, torch.empty(0), is_timed=False)
        if not self.device.is_cpu:
            # The device goes on while the host is preempted.
            sample["preempted"] = 0
        return sample

    def _results(self) -> Results:
        inputs = dict(named_leaves(self.arguments, "inputs"))
        results = dict(named_leaves(self.output, "the output")) | inputs
        results |= {f"the buffer {name}": own for name, own in self.model.named_buffers()}
        for name, own in (inputs | dict(self.model.named_parameters())).items():
            if own.requires_grad and self.steps.is_training:
                gradient = torch.zeros_like(own) if own.grad is None else own.grad.to_dense()
                results[f"the gradient of {name}"] = gradient
        return {name: own.detach() for name, own in results.items()}

    def _nudged_results(self) -> Results:
        """Repeats the last step with nudged weights and inputs, and leaves the model as it was."""

        def nudge(tensor: torch.Tensor) -> torch.Tensor:
            return nudged(tensor, self.steps.precision, self.request["plan"])

        parameters, buffers = list(self.model.parameters()), list(self.model.buffers())
        kept = [(own, own.data) for own in parameters + buffers]
        for parameter in parameters:
            parameter.data = nudge(parameter.data)
        for buffer, before in zip(buffers, self.buffers, strict=False):
            buffer.data = before
        self._timed_step(map_tensors(nudge, self.steps.arguments(self.case)))
        results = self._results()
        for own, data in kept:
            own.data = data
        return results


def serve(channel: Channel) -> None:
    answer_requests(Worker(), channel)
