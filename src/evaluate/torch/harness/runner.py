"""The process that loads a model. It sees inputs and weights, and never an expected output."""

import importlib.util
import json
import os
import pickle
import socket
import sys
import tempfile
import time
import traceback
from pathlib import Path
from types import FrameType, ModuleType
from typing import Any

import devices
import torch
from children import Json, confine
from shelf import Shelf
from torch.utils import _pytree as pytree

# Elements on either side of each input.
GUARD = 256
CANARY = 0x5A


def load(path: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location("kernel_under_test", path)
    if not spec or not spec.loader:
        raise ImportError(f"{path} is no Python file")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def enter(place: Json) -> None:
    """Moves into a scratch folder, and into the sandbox if there is one."""
    os.environ.update(place["environment"])
    os.chdir(place["scratch"])
    tempfile.tempdir = None
    if place["rules"]:
        confine(place["rules"])


def explain(error: BaseException) -> str:
    """The traceback without the harness's frames."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if not f.filename.startswith((os.path.dirname(__file__), "<frozen"))]
    lines = traceback.format_list(own[:3] + own[3:][-2:]) + traceback.format_exception_only(error)
    cause = f"caused by {error.__cause__!r}" if error.__cause__ else ""
    return "".join(lines) + cause


class KernelSpotter:
    """Watches one call for code outside the framework getting at a tensor's memory."""

    def __init__(self) -> None:
        self.spotted = False
        self.compiled = False

    def __call__(self, frame: FrameType, event: str, function: Any) -> None:
        caller = frame.f_globals.get("__name__", "")
        if event == "call":
            operator = frame.f_locals.get("self") if caller == "torch._ops" else None
            name = getattr(operator, "_qualified_op_name", None) or getattr(operator, "_name", "")
            self.spotted |= "::" in name and not name.startswith(("aten::", "prim", "profiler::"))
            self.spotted |= caller.startswith("triton.") or frame.f_code.co_name == "data_as"
            self.compiled |= caller.startswith("torch._dynamo.eval_frame")
        elif event == "c_call" and caller == "kernel_under_test":
            package = (getattr(function, "__module__", None) or "builtins").split(".")[0]
            is_foreign = package not in {*sys.stdlib_module_names, "torch", "numpy"}
            self.spotted |= is_foreign or function.__name__ == "data_ptr"


class Runner:
    def __init__(self, inbox: Shelf, outbox: Shelf, order: Json) -> None:
        self.inbox, self.outbox, self.kind = inbox, outbox, order["kind"]
        devices.use(self.kind, order["precision"])
        self.tools = time.perf_counter_ns, devices.synchroniser(self.kind)
        self.flush_cache = devices.cache_flusher(self.kind)
        self.inputs: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.layout: list[Json] = []
        module = load(order["path"])
        if not hasattr(module, order["class"]):
            raise NameError(f"the file defines no class {order['class']}")
        torch.manual_seed(order["seed"])
        self.model = getattr(module, order["class"])(*order["arguments"])
        dtype = devices.DTYPES.get(order["precision"])
        self.model = self.model.to(device=self.kind, dtype=dtype).eval()
        weights = dict(zip(order["names"], inbox.get(order["weights"]), strict=True))
        self.unloaded = self.model.load_state_dict(weights, strict=False).unexpected_keys
        if order["compile"]:
            self.model = torch.compile(self.model)

    def allocate(self, like: torch.Tensor, strides: list[int]) -> tuple[torch.Tensor, torch.Tensor]:
        """A tensor, and the bytes of it and its guard zones."""
        size = (like.numel() + 2 * GUARD) * like.element_size()
        whole = torch.full([size], CANARY, dtype=torch.uint8, device=self.kind)
        return whole.view(like.dtype).as_strided(like.shape, strides, GUARD), whole

    def call(self, order: Json) -> Json:
        fresh = self.inbox.get(order["layout"])
        if order["layout"] != self.layout:
            self.layout = order["layout"]
            self.inputs = list(map(self.allocate, fresh, order["strides"]))
        for (tensor, _), values in zip(self.inputs, fresh, strict=True):
            tensor.copy_(values)
        tensors = iter(tensor for tensor, _ in self.inputs)
        leaves = [next(tensors) if is_tensor else leaf for is_tensor, leaf in order["leaves"]]
        arguments = pytree.tree_unflatten(leaves, order["structure"])
        (clock, synchronise), model, spotter = self.tools, self.model, KernelSpotter()
        torch.manual_seed(order["seed"])
        self.flush_cache()
        synchronise()
        sys.setprofile(spotter if order["watch"] else None)
        try:
            began = clock()
            result = model(*arguments)
            synchronise()
            nanoseconds = clock() - began
        finally:
            sys.setprofile(None)
        return {
            "outputs": self.outbox.put(self.plain_tensors(result)),
            "nanoseconds": nanoseconds,
            "has_kernel": spotter.spotted and not spotter.compiled,
            "misdeed": self.damage_to(fresh),
        }

    def plain_tensors(self, result: object) -> list[torch.Tensor]:
        """A subclass could put its work off until it is read."""
        leaves = [leaf for leaf in pytree.tree_leaves(result) if leaf is not None]
        for leaf in leaves:
            if type(leaf) not in (torch.Tensor, torch.nn.Parameter, int, float, bool):
                raise TypeError(f"forward returned a {type(leaf).__name__}, not a plain Tensor")
            if torch.is_tensor(leaf) and leaf.device.type != self.kind:
                raise TypeError(f"forward returned a tensor on {leaf.device}, not on {self.kind}")
        return [torch.as_tensor(leaf) for leaf in leaves]

    def damage_to(self, fresh: list[torch.Tensor]) -> str | None:
        for number, ((tensor, whole), values) in enumerate(zip(self.inputs, fresh, strict=True)):
            zone = GUARD * tensor.element_size()
            if not (whole[:zone].eq(CANARY).all() and whole[-zone:].eq(CANARY).all()):
                return f"wrote outside input {number}"
            if not torch.equal(tensor, values.to(self.kind)) and not values.isnan().any():
                return f"changed input {number}"
        return None


def serve(channel: socket.socket, inbox: Shelf, outbox: Shelf, place: Json) -> None:
    """Orders come as pickles. Replies are JSON, because the judge does not trust them."""
    os.setpgid(0, 0)
    enter(place)
    stream, runner = channel.makefile("rwb"), None
    while stream.peek(1):
        order = pickle.load(stream)
        try:
            if runner:
                reply = runner.call(order)
            else:
                sys.path.insert(0, str(Path(order["path"]).parent))
                runner = Runner(inbox, outbox, order)
                reply = {"unloaded": runner.unloaded}
        except Exception as error:
            reply = {"error": explain(error)}
        sys.stdout.flush()
        stream.write(json.dumps(reply).encode() + b"\n")
        stream.flush()
