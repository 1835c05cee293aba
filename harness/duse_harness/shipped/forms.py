"""The form of a call: all that must be as it was verified, which is all but its tensors' values."""

import enum
import functools
import inspect
import numbers
import zlib
from collections.abc import Callable
from typing import Any

import torch
from torch.utils import _pytree as pytree

LITERALS = (
    numbers.Number,
    str,
    bytes,
    type(None),
    enum.Enum,
    slice,
    range,
    torch.dtype,
    torch.device,
)


@functools.lru_cache(maxsize=4096)
def tensor_form(dtype: torch.dtype, shape: torch.Size, strides: tuple[int, ...] | None) -> str:
    layout = f" with strides {list(strides)}" if strides else ""
    return f"{str(dtype).removeprefix('torch.')}{list(shape)}{layout}"


def form_of(value: Any, tensors: list[torch.Tensor]) -> str:
    """Describes an argument, and adds the tensors in it to `tensors`."""
    if isinstance(value, torch.Tensor):
        tensors.append(value)
        return tensor_form(
            value.dtype, value.shape, None if value.is_contiguous() else value.stride()
        )
    if isinstance(value, LITERALS):
        return repr(value)
    if isinstance(value, list | tuple):
        return f"({forms_of(value, tensors)})"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key}: {form_of(own, tensors)}' for key, own in value.items())}}}"
    if isinstance(value, set | frozenset):
        return f"{{{forms_of(sorted(value, key=repr), tensors)}}}"
    if type(value).__name__ == "ndarray":
        return f"an array {value.dtype}{list(value.shape)} with CRC {zlib.crc32(value.tobytes())}"
    name = getattr(value, "__qualname__", None)
    if name or not hasattr(value, "__dict__"):
        return name or object.__repr__(value)
    return type(value).__name__ + form_of(vars(value), tensors)


def forms_of(values: Any, tensors: list[torch.Tensor]) -> str:
    return ", ".join([form_of(value, tensors) for value in values])


def is_flat(result: Any) -> bool:
    """Says whether a result is a plain tuple of tensors and Nones."""
    return type(result) is tuple and all([own is None or torch.is_tensor(own) for own in result])


def outputs_of(result: Any) -> list[Any]:
    """Gives the tensors and numbers in a result. Its usual kinds take no time."""
    if isinstance(result, torch.Tensor):
        return [result]
    leaves = result if is_flat(result) else pytree.tree_leaves(result)
    return [own for own in leaves if own is not None]


class Parameters:
    """A function's positional parameters, which put a call into one order however it is written."""

    def __init__(self, function: Callable[..., Any], skipped: int) -> None:
        found = list(inspect.signature(function).parameters.values())[skipped:]
        self.defaults = {own.name: own.default for own in found if own.kind < own.VAR_POSITIONAL}

    def complete(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """Gives every argument by position. Unknown keywords come last, as a dictionary."""
        if not kwargs and len(args) >= len(self.defaults):
            return args
        rest, later = dict(kwargs), list(self.defaults.items())[len(args) :]
        values = [rest.pop(name, default) for name, default in later]
        return *args, *values, *([rest] if rest else [])


class FunctionModel(torch.nn.Module):
    """A definition's `run` as a model. It may also take its outputs as its last arguments."""

    def __init__(self, run: Callable[..., Any], inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.run, self.output_names = run, outputs
        defaults = list(Parameters(run, 0).defaults.values())
        self.takes_outputs = defaults.count(inspect.Parameter.empty) == len(inputs) + len(outputs)
        # The shape and the dtype of each output in the next call, for a `run` that takes them.
        self.destinations: list[tuple[list[int], str]] = []

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.takes_outputs:
            device = next(own.device for own in args if isinstance(own, torch.Tensor))
            outputs = [
                torch.empty(shape, dtype=getattr(torch, dtype), device=device)
                for shape, dtype in self.destinations
            ]
            self.run(*args, *outputs)
            return outputs[0] if len(outputs) == 1 else tuple(outputs)
        result = self.run(*args, **kwargs)
        if isinstance(result, dict):
            return {name: result[name] for name in self.output_names}
        return result


def parameters_of(model: torch.nn.Module) -> Parameters:
    return Parameters(model.run if isinstance(model, FunctionModel) else model.forward, 0)
