"""The statements that make a newly built module like the real one.

A constructor's arguments do not tell all: a model may draw its weights anew, tie or freeze them,
set an attribute or replace a child. For a blank module, these statements are the whole constructor.
"""

import contextlib
import enum
import keyword
from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import Module

from .behaviour import STATISTICS, are_close
from .calls import PLAIN
from .construction import Contents
from .draws import number
from .expressions import Expressions
from .messages import Unwritable

# Weights are drawn anew if they are enough to show that their scale is off by this factor.
FEWEST_WEIGHTS, OTHER_SCALE = 64, 1.5
DEEPEST = 6


def is_name(text: str) -> bool:
    return text.isidentifier() and not keyword.iskeyword(text)


def member(path: str, name: str) -> str:
    return f"{path}.{name}" if is_name(name) else f"getattr({path}, {name!r})"


def assignment(path: str, name: str, value: str) -> str:
    return f"{path}.{name} = {value}" if is_name(name) else f"setattr({path}, {name!r}, {value})"


def is_same_class(real: Any, built: Any) -> bool:
    """The task has its own copy of a class, which may have a number after its name."""
    return type(built).__name__.rstrip("0123456789") == type(real).__name__.rstrip(
        "0123456789"
    ) and (type(built) is type(real) or type(built).__module__ != type(real).__module__)


def are_alike(real: Any, built: Any, depth: int = 0) -> bool:
    """What cannot be compared passes here, and is left to the task's test."""
    if torch.is_tensor(real):
        return are_close(real, built)
    if depth > DEEPEST:
        return True
    if type(real) in PLAIN:
        return type(real) is type(built) and repr(real) == repr(built)
    if not is_same_class(real, built):
        return False
    if callable(real):
        return getattr(real, "__name__", None) == getattr(built, "__name__", None)
    if isinstance(real, enum.Enum):
        return real.name == built.name
    if isinstance(real, list | tuple):
        real, built = dict(enumerate(real)), dict(enumerate(built))
    elif hasattr(real, "to_diff_dict"):
        return real._attn_implementation == built._attn_implementation
    elif not isinstance(real, dict):
        real, built = getattr(real, "__dict__", {}), getattr(built, "__dict__", {})
    return len(real) == len(built) and all(
        are_alike(*pair, depth + 1) for pair in zip(real.values(), built.values(), strict=True)
    )


class Corrections:
    """One pass over a module's tree. A child that it replaces is corrected in the next pass."""

    def __init__(self, expressions: Expressions) -> None:
        self.expressions = expressions
        # For each real module and parameter: where it was first met, and what was built there.
        self.first: dict[int, tuple[str, Any]] = {}

    def of(self, path: str, real: Module, built: Module) -> Iterator[str]:
        wanted, have = self.expressions.construction.contents_of(real), Contents.of(built)
        for name in [*have.children, *have.parameters, *have.buffers]:
            if name not in wanted.children | wanted.parameters | wanted.buffers:
                yield f"delattr({path}, {name!r})"
        for name, value in wanted.attributes.items():
            if name not in have.attributes and name.startswith("_") and self.expressions.replays:
                # A library has marked the module for its own purposes.
                continue
            if name not in have.attributes or not are_alike(value, have.attributes[name]):
                # The task's test shows whether such an attribute is needed.
                with contextlib.suppress(Unwritable):
                    yield assignment(path, name, self.expressions.of(value))
        for name, value in wanted.parameters.items():
            if value is not None:
                yield from self._parameter(path, name, value, have.parameters.get(name))
            elif have.parameters.get(name, built) is not None:
                yield f"{path}.register_parameter({name!r}, None)"
        for name, value in wanted.buffers.items():
            is_learned = name in STATISTICS and have.buffers.get(name) is not None
            if name not in have.buffers or not (is_learned or are_alike(value, have.buffers[name])):
                unsaved = ", persistent=False" * (name in real._non_persistent_buffers_set)
                yield f"{path}.register_buffer({name!r}, {self.expressions.of(value)}{unsaved})"
        for name, child in wanted.children.items():
            own = have.children.get(name)
            if child is not None and id(child) in self.first:
                yield from self._tie(path, name, child, own)
            elif name not in have.children or not is_same_class(child, own):
                yield assignment(path, name, self.expressions.of(child))
            elif child is not None:
                self.first[id(child)] = member(path, name), own
                yield from self.of(member(path, name), child, own)

    def _tie(self, path: str, name: str, real: Any, built: Any) -> Iterator[str]:
        place, first = self.first[id(real)]
        if built is not first:
            yield assignment(path, name, place)

    def _parameter(self, path: str, name: str, real: torch.Tensor, built: Any) -> Iterator[str]:
        place = member(path, name)
        if id(real) in self.first:
            yield from self._tie(path, name, real, built)
            return
        self.first[id(real)] = place, built
        if built is None or (built.shape, built.dtype) != (real.shape, real.dtype):
            yield assignment(path, name, self.expressions.of(real))
            return
        if built.requires_grad != real.requires_grad:
            yield f"{place}.requires_grad_({real.requires_grad})"
        if real.is_floating_point() and real.numel() >= FEWEST_WEIGHTS:
            deviation, mean = map(float, torch.std_mean(real.detach().float()))
            own = float(built.detach().float().std())
            # The judge itself varies weights that are all the same.
            if deviation > 0 and not 1 / OTHER_SCALE < own / deviation < OTHER_SCALE:
                centre = number(mean) if abs(mean) > 0.1 * deviation else "0"
                yield f"nn.init.normal_({place}, {centre}, {number(deviation)})"
