"""The process that loads a model. It sees inputs and weights, and never an expected output."""

import contextlib
import os
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

import torch
from torch.utils import _pytree as pytree

from . import guards, models, precision, precompile, state, trace
from .channel import Channel
from .devices import open_device
from .guards import Guarded, HeldOutputs, Originals, without_modes
from .layout import Layout, Slot, contiguous_slot, dtype_of, size_of
from .memory import SharedMemory
from .messages import Build, Fault, Json, Launch, SharingFault
from .modes import Jitter, KernelWatcher, SizeWatcher
from .orders import Call, Reply, Signature, join_arguments
from .process import confine, explain, fork
from .state import State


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
        self.originals = Originals(*owners)
        self.weights = models.read_weights(folder)
        name = "Model" if request["is_reference"] else "ModelNew"
        self.model = self.forward = models.construct(request["path"], name, self.weights)
        self.originals.restore()
        self.memories: dict[str, SharedMemory] = {}
        self.held, self.results = HeldOutputs(), list[torch.Tensor]()
        self.outputs: Layout | None = None
        self.state = State(self.model, [])
        if compiler:
            os.waitpid(compiler, 0)

    def install(self) -> list[str]:
        """Gives the names of the weights that the model lacks."""
        wanted = self.setting["precision"]
        missing = models.install(self.model, self.weights, self.device.place, wanted)
        if self.request["is_compiled"]:
            self.forward = torch.compile(self.model)
        return missing

    def pin(self, core: int) -> None:
        """Keeps every thread on one core, so that both sides have the same."""
        for thread in os.listdir("/proc/self/task"):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(int(thread), {core})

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
        if self.state.variables != signature["state"]:
            self.state = State(self.model, signature["state"])
        return self.state.missing()

    def warm_up(self) -> None:
        """Calls the model on the last call's inputs, to warm the caches and the allocator."""
        arguments, values = self._arguments(self.inputs.tensors())
        self.device.timer.warm_up(lambda: self.state.set(values), lambda: self.forward(*arguments))

    def trace(self) -> list[Launch]:
        arguments, values = self._arguments(self.inputs.tensors())
        self.state.set(values)
        return trace.trace(lambda: self.model(*arguments), self.setting["kind"])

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
            tensors = self.inputs.tensors()
            arguments, values = self._arguments(tensors)
            self.state.set(values)
            watched = [*tensors[: len(tensors) - len(values)], *self.state.homes.values()]
            kernels = KernelWatcher(watched, self.device) if mode == "watch" else None
            self.device.seed(call["seed"])
        result: Any = None

        def run() -> None:
            nonlocal result
            result = self.forward(*arguments)

        def run_specially() -> None:
            nonlocal result
            with kernels or contextlib.nullcontext():
                result = self._call_specially(mode, arguments, reply)

        def capture() -> None:
            self.originals.restore()
            with without_modes():
                self.results = self._plain_tensors(result)
                if kernels:
                    kernels.inspect([self.results, watched])
                if mode != "exact":
                    self.state.get(values)
                reply["outputs"] = [contiguous_slot(output) for output in self.results]
                reply["is_captured"] = self._capture(reply["outputs"])

        action = run if mode in ("check", "time") else run_specially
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
                self.held.add(self.results)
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

    def _arguments(self, tensors: list[torch.Tensor]) -> tuple[list[Any], list[torch.Tensor]]:
        """Splits the slots' tensors into the model's arguments and the values of its state."""
        count = len(tensors) - len(self.signature["state"])
        return join_arguments(tensors[:count], self.signature["skeleton"]), tensors[count:]

    def _capture(self, slots: list[Slot]) -> bool:
        memory = self.memories.get("outputs")
        if not memory or size_of(slots) > memory.size:
            return False
        if not self.outputs or self.outputs.slots != slots:
            self.outputs = Layout(slots, memory.view)
        self.outputs.fill(self.results)
        return True

    def _plain_tensors(self, result: object) -> list[torch.Tensor]:
        """Refuses a subclass, which could put its work off until it is read."""
        leaves = [own for own in pytree.tree_leaves(result) if own is not None]
        place = self.device.place
        for leaf in leaves:
            if type(leaf) not in (torch.Tensor, torch.nn.Parameter, int, float, bool):
                raise TypeError(f"forward returned a {type(leaf).__name__}, not a plain Tensor")
            if torch.is_tensor(leaf) and leaf.device.type != place.type:
                raise TypeError(f"forward returned a tensor on {leaf.device}, not on {place.type}")
        return [torch.as_tensor(leaf) for leaf in leaves]

    def _call_specially(self, mode: str, arguments: list[Any], reply: Reply) -> Any:
        if mode == "exact":
            return self._call_exactly()
        if mode == "first":
            return self._call_first(arguments, reply)
        if mode == "second":
            # What only the first call changed is a cache, and no state.
            before = state.snapshot(self.model)
            self.model(*arguments)
            reply["state"] = state.changed_since(before, self.model)
            return [own.to(self.device.place) for own in State(self.model, reply["state"]).detach()]
        sizes = SizeWatcher()
        with {"sizes": sizes, "jitter": Jitter()}.get(mode, contextlib.nullcontext()):
            result = self.model(*arguments)
        reply["largest"] = min(sizes.largest, sys.float_info.max)
        return result

    def _call_first(self, arguments: list[Any], reply: Reply) -> None:
        """Names the plain float32 tensors that must be cast, if the reference leaves 16 bits."""
        plain = models.plain_tensors(self.model)
        names = [name for name, tensor in plain.items() if tensor.dtype == torch.float32]
        may_cast = bool(names) and self.setting["precision"] in precision.DTYPES
        try:
            outputs = self._plain_tensors(self.model(*arguments))
            must_cast = may_cast and any(output.dtype == torch.float32 for output in outputs)
        except RuntimeError:
            if not may_cast:
                raise
            must_cast = True
        reply["casts"] = names if must_cast else []

    def _call_exactly(self) -> list[torch.Tensor]:
        """Calls a copy of the model in the next higher precision, and rounds its results."""
        tensors = self.inputs.tensors()
        floats = [t for t in [*tensors, *self.model.parameters()] if t.is_floating_point()]
        dtype = torch.float32 if any(t.element_size() < 4 for t in floats) else torch.float64
        wide = [t.to(dtype) if t.is_floating_point() else t.clone() for t in tensors]
        model = models.widened(self.model, dtype)
        (arguments, values), variables = self._arguments(wide), State(model, self.state.variables)
        variables.set(values)
        outputs = self._plain_tensors(model(*arguments))
        variables.get(values)
        self.inputs.fill(wide)
        slots = self.outputs.slots if self.outputs else []
        return [output.to(dtype_of(slot)) for output, slot in zip(outputs, slots, strict=True)]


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
