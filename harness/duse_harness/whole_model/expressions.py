"""Python expressions for live values: scalars, containers, configs, tensors and modules."""

import argparse
import dataclasses
import enum
import functools
import inspect
import math
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

import torch
from torch.nn import Module, Parameter

from .calls import PLAIN
from .construction import Construction
from .cut import is_from_torch
from .draws import draw_like
from .messages import Unwritable
from .source import Source

# A constant tensor with more elements is drawn at random, and so becomes a weight of the task.
MOST_LISTED = 32
# A longer expression, such as a vocabulary, would bury the task.
LONGEST = 20_000

HELPERS = {
    "blank": '''\
def blank(kind, **attributes):
    """Makes an instance without calling its class's __init__."""
    new = kind.__new__(kind)
    if isinstance(new, nn.Module):
        nn.Module.__init__(new)
    vars(new).update(attributes)
    return new'''
}


def sequence(kind: type, items: list[str]) -> str:
    joined = ", ".join(items)
    return f"[{joined}]" if kind is list else f"({joined}{',' * (len(items) == 1)})"


class Expressions:
    """With `replays`, a module is written as the call that made it, and otherwise as a blank."""

    def __init__(self, construction: Construction, replays: bool) -> None:
        self.construction, self.replays = construction, replays
        self.source = Source(self.of)
        self.open: list[int] = []

    def of(self, value: Any) -> str:
        if id(value) in self.open:
            raise Unwritable(f"it has a {type(value).__name__} that contains itself")
        self.open.append(id(value))
        try:
            text = self._write(value)
        finally:
            self.open.pop()
        if len(text) > LONGEST:
            raise Unwritable(f"it has a {type(value).__name__} that is too large to write down")
        return text

    def arguments(self, args: Any, kwargs: dict[str, Any]) -> str:
        if not all(name.isidentifier() for name in kwargs):
            return ", ".join([*map(self.of, args), f"**{self.of(kwargs)}"])
        named = [f"{name}={self.of(own)}" for name, own in kwargs.items()]
        return ", ".join([*map(self.of, args), *named])

    def constructor_arguments(self, module: Module) -> str | None:
        """Gives None if the module is to start as a blank."""
        recorded = self.construction.arguments_of(module)
        is_layer = is_from_torch(type(module)) and not any(module.children())
        if recorded is None or not (self.replays or is_layer):
            return None
        try:
            return self.arguments(*recorded)
        except Unwritable:
            return None

    def _call(self, function: Any, /, *args: Any, **kwargs: Any) -> str:
        return f"{self.source.name_of(function)}({self.arguments(args, kwargs)})"

    def _write(self, value: Any) -> str:
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f'float("{value}")'
        if kind is torch.device:
            # Like this worker, the judge sees only the one card that it runs on.
            return f'torch.device("{value}")'
        if kind in (*PLAIN, bytes, complex, range, slice, torch.Size):
            return repr(value)
        if kind in (list, tuple):
            return sequence(kind, list(map(self.of, value)))
        if kind is dict:
            return f"{{{', '.join(f'{self.of(k)}: {self.of(v)}' for k, v in value.items())}}}"
        if isinstance(value, Parameter):
            frozen = ", requires_grad=False" * (not value.requires_grad)
            return f"nn.Parameter({draw_like(value)}{frozen})"
        if isinstance(value, torch.Tensor):
            return self._constant(value.detach().cpu())
        if isinstance(value, Module):
            name, arguments = self.source.name_of(kind), self.constructor_arguments(value)
            return f"blank({name})" if arguments is None else f"{name}({arguments})"
        return self._object(value)

    def _constant(self, tensor: torch.Tensor) -> str:
        shape, dtype = tuple(tensor.shape), f"dtype={tensor.dtype}"
        if tensor.numel() <= MOST_LISTED and tensor.numel():
            return f"torch.tensor({self.of(tensor.tolist())}, {dtype})"
        if tensor.numel() and (tensor == (first := tensor.flatten()[0])).all():
            return f"torch.full({shape}, {self.of(first.item())}, {dtype})"
        for triangle in ("tril", "triu") if tensor.dim() > 1 else ():
            for diagonal in (0, 1, -1):
                if torch.equal(tensor, getattr(torch.ones_like(tensor), triangle)(diagonal)):
                    return f"torch.ones({shape}, {dtype}).{triangle}({diagonal})"
        return draw_like(tensor)

    def _object(self, value: Any) -> str:
        kind: Any = type(value)
        if isinstance(value, enum.Enum):
            return self._call(kind, value.value)
        if inspect.isclass(value) or inspect.isroutine(value):
            return self.source.name_of(value)
        if isinstance(value, functools.partial):
            return self._call(functools.partial, value.func, *value.args, **value.keywords)
        if isinstance(value, PurePath):
            return self._call(kind, str(value))
        if kind.__module__ == "numpy" and not getattr(value, "shape", True):
            return self.of(value.item())
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            return self._call(kind, *value)
        if isinstance(value, dict | set | frozenset):
            items = dict(value) if isinstance(value, dict) else sorted(value, key=repr)
            return self._call(kind, items)
        if isinstance(value, SimpleNamespace | argparse.Namespace):
            return self._call(kind, **vars(value))
        if hasattr(value, "to_diff_dict"):
            # This is a Hugging Face config, which leaves its choice of attention out.
            fields = value.to_diff_dict() | {"attn_implementation": value._attn_implementation}
            for name in ("transformers_version", "model_type", "architectures"):
                fields.pop(name, None)
            return self._call(kind, **fields)
        if dataclasses.is_dataclass(value):
            given = [field.name for field in dataclasses.fields(value) if field.init]
            if set(getattr(value, "__dict__", given)) <= set(given):
                return self._call(kind, **{name: getattr(value, name) for name in given})
        if hasattr(value, "__dict__") and kind.__new__ is object.__new__:
            return f"blank({self.arguments([kind], vars(value))})"
        raise Unwritable(f"it has an object of the class {kind.__name__}, which cannot be copied")
