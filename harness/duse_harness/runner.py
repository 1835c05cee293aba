"""The process that loads a model. It sees inputs and weights, and never an expected output."""

import contextlib
import os
import pickle
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from . import builds, guards, models, precision, precompile, state, steps, trace
from .cases import tensors_in
from .channel import Channel
from .devices import open_device
from .guards import Guarded, HeldOutputs, Originals, without_modes
from .kernel_resources import describe_kernels
from .layout import Layout, Slot, contiguous_slot, size_of
from .memory import SharedMemory
from .messages import Build, Fault, Json, Launch, Roofline, SharingFault
from .modes import KernelWatcher
from .orders import Call, Reply, Signature
from .peaks import Peaks
from .probes import Probes
from .process import confine, explain, fork, pin_threads
from .shipped.attributes import GUARD
from .state import State
from .steps import Step, plain_results, prepare_step
from .survey import modules_in
from .work import work_of


class Runner:
    """Building one does all that needs no turn on the device. Each public method is an order."""

    def __init__(self, request: Build, channel: Channel) -> None:
        self.request, self.channel, self.setting = request, channel, request["setting"]
        folder, compiler = Path(self.setting["folder"]), None
        precision.use(self.setting["precision"])
        if request["is_reference"]:
            precision.freeze(self.setting["precision"])
        else:
            guards.refuse_graphs()
            if self.setting["compiles_triton"]:
                precompile.copy_cache(folder)
                compiler = fork(lambda: precompile.precompile(request), keep=[])
        self.device = open_device(self.setting)
        if compiler:
            precompile.start_driver()
        owners = torch, torch.Tensor, torch.cuda, torch.cuda.Event, pytree, Runner, Layout, Guarded
        self.originals = Originals(*owners, steps)
        self.weights = models.read_weights(folder)
        name = "Model" if request["is_reference"] else "ModelNew"
        with builds.noting_compilations() as self.compilations:
            self.model = self.forward = models.construct(request["path"], name, self.weights)
        self.originals.restore()
        self.memories: dict[str, SharedMemory] = {}
        self.held, self.results = HeldOutputs(), list[torch.Tensor]()
        self.outputs: Layout | None = None
        self.state = State(self.model, [])
        self.launches: list[Launch] = []
        self.peaks: Peaks | None = None
        if compiler:
            os.waitpid(compiler, 0)

    def report_loops(self, file: str, flags: list[list[str]]) -> None:
        """duse gives this order itself, before the candidate's turn on the device."""
        python = Path(self.request["path"]).read_text()
        builds.write_report(self.compilations, python, Path(self.request["scratch"], file), flags)

    def install(self) -> list[str]:
        """Gives the names of the weights that the model lacks."""
        wanted = self.setting["precision"]
        missing = models.install(self.model, self.weights, self.device.place, wanted)
        self.model.train(self.setting["backward"])
        if self.request["is_reference"]:
            self.probes = Probes(self.model, self.weights, self.setting, self.device.place)
        if self.request["is_compiled"]:
            self.forward = torch.compile(self.model)
        return missing

    def pin(self, core: int) -> None:
        """Keeps every thread on one core, so that both sides have the same."""
        pin_threads(core)

    def map(self, name: str, size: int) -> None:
        descriptor = self.channel.take_descriptor()
        self.memories[name], self.outputs = self.device.open_memory(descriptor, size), None
        os.close(descriptor)

    def declare(self, signature: Signature) -> list[state.Variable]:
        """Takes the form of the next calls. Gives the variables that the model lacks."""
        self.signature, slots = signature, signature["slots"]
        self.shared = self.inputs = Layout(slots, self.memories["inputs"].view)
        if not self.device.is_cpu and self.device.sharing == "host":
            copy = torch.empty_like(self.shared.whole, device=self.device.place)
            self.inputs = Layout(slots, lambda start, stop: copy[start:stop])
        models.cast_attributes(self.model, signature["casts"], self.setting["precision"])
        models.set_destinations(self.model, signature["outputs"])
        if self.state.variables != signature["state"]:
            self.state = State(self.model, signature["state"])
        return self.state.missing()

    def warm_up(self) -> None:
        """Calls the model on the last call's inputs, to warm the caches and the allocator."""
        step = prepare_step(self.forward, self.state, self.signature, self.inputs.tensors())
        self.device.timer.warm_up(lambda: self.state.set(step.values), step.run)

    def trace(self) -> list[Launch]:
        step = self._plain_step()

        def prepare() -> None:
            self.state.set(step.values)
            self.device.timer.clear_cache()

        self.launches = trace.trace(prepare, step.run, self.setting["kind"])
        return self.launches

    def describe_kernels(self) -> list[str]:
        if self.setting["kind"] != "cuda":
            return []
        return describe_kernels(self._plain_step().run, self.launches, self.request["scratch"])

    def roofline(self, cases: int, allows_16_bits: bool) -> Roofline | None:
        """Counts the work of a call on the loaded inputs, and measures the device's rates."""
        step = self._plain_step()
        inputs = tensors_in([step.arguments, step.upstream, self.state.homes])
        work = work_of(step, inputs, list(self.model.parameters()))
        self.peaks = self.peaks or Peaks(self.device, cases)
        return self.peaks.roofline(work, allows_16_bits)

    def survey(self, updates_inputs: bool) -> Json:
        """Gives what a winner's file needs of the reference, once every case has been learned."""
        verified = self.probes.survey.conclude(
            self.device.place, self.setting["backward"], updates_inputs
        )
        return {"verified": verified, "modules": modules_in(Path(self.request["path"]).parent)}

    def load_weights(self, seed: int | None) -> None:
        models.load_varied(self.model, self.weights, seed)

    def call_another(self, seed: int) -> None:
        """Calls a second instance with other weights, which must leave the first one alone."""
        other = type(self.model)(*pickle.loads(self.weights["arguments"]))
        models.install(other, self.weights, self.device.place, self.setting["precision"])
        models.cast_attributes(other, self.signature["casts"], self.setting["precision"])
        models.load_varied(other.train(self.setting["backward"]), self.weights, seed)
        variables = State(other, self.signature["state"])
        # The first call with some kinds of result goes to the reference.
        for _ in range(2):
            prepare_step(other, variables, self.signature, self.inputs.tensors()).run()

    def close_guard(self) -> Json:
        """Sends all later calls of a winner's file to its reference. Says how the others went."""
        guard = vars(self.model.run.__self__ if self.weights["function"] else self.model)[GUARD]
        takes_outputs = guard.binding and getattr(guard.binding.kernel, "takes_outputs", False)
        guard.obstacle = "the reference is being tested"
        return {"warning": guard.warning, "takes_outputs": bool(takes_outputs)}

    def release_outputs(self) -> list[int]:
        """Gives the numbers of the held outputs that a later call overwrote."""
        with without_modes():
            overwritten = self.held.release()
        self.release_memory()
        return overwritten

    def call(self, call: Call) -> Reply:
        mode, reply = call["mode"], Reply()
        with without_modes():
            if self.inputs is not self.shared:
                self.inputs.whole.copy_(self.shared.whole)
            tensors, is_plain = self.inputs.tensors(), mode in ("check", "time")
            forward = self.forward if is_plain else self.model
            step = prepare_step(forward, self.state, self.signature, tensors)
            watched = [*tensors[: len(tensors) - len(step.values)], *self.state.homes.values()]
            kernels = KernelWatcher(watched, self.device) if mode == "watch" else None
            self.device.seed(call["seed"])
        result: Any = None

        def run() -> None:
            nonlocal result
            result = step.run()

        def run_specially() -> None:
            nonlocal result
            if mode in ("watch", "twice"):
                with kernels or contextlib.nullcontext():
                    result = step.run_twice() if mode == "twice" else step.run()
            elif mode == "exact":
                slots = self.outputs.slots if self.outputs else []
                result = self.probes.call_exactly(self.signature, self.inputs, slots), []
            else:
                result = self.probes.call(mode, step, reply)

        def capture() -> None:
            self.originals.restore()
            with without_modes():
                self.results, reply["lacking"] = plain_results(step, result, self.device.place)
                if kernels:
                    kernels.inspect([self.results, watched])
                if mode != "exact":
                    self.state.get(step.values)
                reply["outputs"] = [contiguous_slot(output) for output in self.results]
                reply["is_captured"] = self._capture(reply["outputs"])

        action = run if is_plain else run_specially
        timer, whole = self.device.timer, self.inputs.whole
        reply["sample"] = timer.measure(action, capture, whole, is_timed=mode == "time")
        with without_modes():
            if self.inputs is not self.shared:
                self.shared.whole.copy_(self.inputs.whole)
            if kernels:
                reply["saw_kernel"] = kernels.saw_kernel
                reply["saw_framework"] = kernels.saw_framework
                reply["from_elsewhere"] = hash(frozenset(kernels.from_elsewhere))
                reply["wrote_outside"] = not all(own.is_intact() for own in kernels.allocated)
            if call["holds"]:
                self.held.add(self.results, spared=list(step.upstream.values()))
        result = kernels = None
        if reply["is_captured"]:
            self.results = []
        self.device.synchronize()
        reply["hoards_memory"] = self.device.hoards_memory()
        return reply

    def release_memory(self) -> None:
        self.device.synchronize()
        self.device.release_memory()

    def collect(self) -> None:
        """Hands over outputs that had no room when they were made."""
        with without_modes():
            self._capture([contiguous_slot(output) for output in self.results])
        self.results = []
        self.release_memory()

    def _plain_step(self) -> Step:
        return prepare_step(self.model, self.state, self.signature, self.inputs.tensors())

    def _capture(self, slots: list[Slot]) -> bool:
        memory = self.memories.get("outputs")
        if not memory or size_of(slots) > memory.size:
            return False
        if not self.outputs or self.outputs.slots != slots:
            self.outputs = Layout(slots, memory.view)
        self.outputs.fill(self.results)
        return True


def describe_failure(error: Exception, runner: Runner) -> Json:
    """Also says whether memory ran out, and whether the device still works."""
    if isinstance(error, SharingFault):
        return {"sharing": str(error)}
    is_usable, message = True, explain(error)
    # The frames hold the failed call's tensors.
    traceback.clear_frames(error.__traceback__)
    try:
        runner.release_memory()
    except RuntimeError:
        is_usable = False
    is_out_of_memory = isinstance(error, MemoryError | torch.cuda.OutOfMemoryError) or any(
        words in str(error) for words in ("out of memory", "can't allocate memory")
    )
    return {"error": message, "is_usable": is_usable, "is_out_of_memory": is_out_of_memory}


def serve(channel: Channel) -> None:
    """duse sends the first message, and then hands the channel to a judge."""
    request: Build = channel.receive()
    os.chdir(request["scratch"])
    tempfile.tempdir = None
    if request["rules"]:
        confine(request["rules"])
    try:
        runner = Runner(request, channel)
        reply: Json = {"Ok": None}
    except Fault as fault:
        reply = {"Err": fault.reply}
    except Exception as error:
        reply = {"Err": {"fault": "rejected", "kind": "build", "message": explain(error)}}
    while True:
        sys.stdout.flush()
        channel.send(reply)
        name, arguments = channel.receive()
        try:
            reply = {"answer": getattr(runner, name)(**arguments)}
        except Exception as error:
            reply = describe_failure(error, runner)
