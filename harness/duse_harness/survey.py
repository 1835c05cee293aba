"""What a winner's guard must know of the reference, as the reference's runner sees it."""

import contextlib
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.nn import Module

from . import models, precision
from .layout import name_of, slot_like
from .messages import Json, Precision
from .shipped.attributes import attributes_of, is_unchanged, snapshot_of
from .shipped.forms import Parameters, forms_of, is_flat, outputs_of, parameters_of
from .shipped.verified import Verified, VerifiedCall


def kind_of(result: Any) -> Any:
    if torch.is_tensor(result):
        return "tensor"
    return "tuple" if is_flat(result) else "other"


def modules_in(folder: Path) -> dict[str, str]:
    """Gives the text of each module that was imported from a folder, by its dotted path."""
    texts = {}
    for name, module in list(sys.modules.items()):
        for dotted in (name, f"{name}.__init__"):
            file = folder / f"{dotted.replace('.', '/')}.py"
            if getattr(module, "__dict__", {}).get("__file__") == str(file):
                texts[dotted] = module.__loader__.get_source(name)  # type: ignore[union-attr]
    return texts


class Survey:
    """Starts with a model that has not been called yet."""

    def __init__(self, model: Module, weights: Json, wanted: Precision) -> None:
        self.model, self.weights, self.precision = model, weights, wanted
        self.names = [*weights["state"], *weights["random"]]
        others = (own for own in attributes_of(model).items() if own[0] not in self.names)
        self.settings = {name: snapshot_of(value) for name, value in others}
        self.calls: dict[str, VerifiedCall] = {}
        self.state, self.read = set[str](), set[str]()
        self.reads_mode = any(isinstance(own, torch.jit.ScriptModule) for own in model.modules())

    @contextlib.contextmanager
    def noting_reads(self) -> Iterator[None]:
        prefixes = {id(layer): name for name, layer in self.model.named_modules()}

        def read(layer: Module, name: str) -> Any:
            self.reads_mode |= name == "training"
            if id(layer) in prefixes:
                self.read.add(f"{prefixes[id(layer)]}.{name}".lstrip("."))
            return object.__getattribute__(layer, name)

        Module.__getattribute__ = read
        try:
            yield
        finally:
            del Module.__getattribute__

    def call(self, arguments: list[Any]) -> Any:
        """Calls the model on the arguments of one case."""
        tensors: list[torch.Tensor] = []
        form = forms_of(parameters_of(self.model).complete(tuple(arguments), {}), tensors)
        with self.noting_reads():
            result = self.model(*arguments)
        outputs = [torch.as_tensor(own) for own in outputs_of(result)]
        self.calls[form] = {
            "count": len(arguments),
            "gradients": [number for number, own in enumerate(tensors) if own.requires_grad],
            "returns": kind_of(result),
            "gaps": [n for n, own in enumerate(result) if own is None] if is_flat(result) else [],
            "outputs": [(list(own.shape), name_of(own.dtype)) for own in outputs],
            "strides": [None if t.is_contiguous() else slot_like(t)["strides"] for t in outputs],
        }
        return result

    def conclude(self, place: torch.device, is_training: bool, updates_inputs: bool) -> Verified:
        now, saved = attributes_of(self.model), self.weights
        arguments = tuple(pickle.loads(saved["arguments"]))
        dtype = precision.DTYPES.get(self.precision)
        is_nvidia = place.type == "cuda" and not torch.version.hip

        def is_steady(name: str) -> bool:
            return name in self.settings and is_unchanged(self.settings[name], now[name])

        if not saved["function"]:
            arguments = Parameters(type(self.model).__init__, 1).complete(arguments, {})
        return {
            "device": place.type,
            "capability": list(torch.cuda.get_device_capability()) if is_nvidia else None,
            "dtype": name_of(dtype) if dtype else None,
            "is_training": is_training,
            "reads_mode": self.reads_mode,
            "updates_inputs": updates_inputs,
            "arguments": forms_of(arguments, []),
            "function": saved["function"],
            "calls": self.calls,
            "weights": {name: forms_of([now[name]], []) for name in self.names if name in now},
            "fixed": sorted(self.read.intersection(saved["fixed"]) - self.state),
            "read": sorted(self.read.intersection(now)),
            "learned": saved["learned"] if is_training else [],
            "state": sorted(self.state),
            "caches": [name for name in now if name not in self.names and not is_steady(name)],
            "plain": {
                name: name_of(own.dtype)
                for name, own in models.plain_tensors(self.model).items()
                if name in saved["plain"]
            },
        }
