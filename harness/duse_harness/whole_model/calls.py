"""The calls that a model's modules really get."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.nn import Module

from ..cases import MOST_CASES, tensors_in
from ..layout import slot_like
from .step import Steps, map_tensors

PLAIN = (type(None), bool, int, float, str, torch.dtype, torch.device)
CONTAINERS = (list, tuple, dict, torch.Size)

Forward = Callable[..., Any]


@dataclass
class Call:
    """The arguments of a call, with copies of its tensors in the host's memory."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    # The strides of each tensor, made dense, and its device.
    layouts: list[tuple[list[int], torch.device]]
    # The numbers of the tensors that have needed a gradient.
    gradients: set[int] = field(default_factory=set)

    def arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Gives new copies, laid out as the module got them."""
        layouts = iter(self.layouts)

        def restore(tensor: torch.Tensor) -> torch.Tensor:
            strides, device = next(layouts)
            new = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=device)
            return new.copy_(tensor)

        return map_tensors(restore, (self.args, self.kwargs))


@dataclass
class Seen:
    """What one module was called with."""

    calls: dict[str, Call] = field(default_factory=dict)
    has_more_forms: bool = False
    # Whether an input was a view with gaps or repeats, which no task can have.
    has_sparse_views: bool = False
    # Why its calls cannot be a task's cases.
    obstacle: str | None = None


@contextlib.contextmanager
def wrapped(modules: dict[str, Module], wrap: Callable[[str, Forward], Forward]) -> Iterator[None]:
    """Wraps each `forward`. Hooks would cost more, and switch PyTorch's fast paths off."""
    own = {name: vars(module).get("forward") for name, module in modules.items()}
    for name, module in modules.items():
        vars(module)["forward"] = functools.wraps(module.forward)(wrap(name, module.forward))
    try:
        yield
    finally:
        for name, module in modules.items():
            del vars(module)["forward"]
            if own[name]:
                vars(module)["forward"] = own[name]


def odd_part(value: Any) -> str | None:
    """Describes the first part of a value that is no tensor, scalar or plain container."""
    if type(value) in CONTAINERS:
        parts = value.values() if isinstance(value, dict) else value
        return next(filter(None, map(odd_part, parts)), None)
    if type(value) in (torch.Tensor, torch.nn.Parameter):
        is_plain = value.layout == torch.strided and not value.is_nested
        return None if is_plain else "a sparse or nested tensor"
    return None if type(value) in PLAIN else f"an object of the class {type(value).__name__}"


def form_of(value: Any) -> str:
    """Tells calls apart by all but their tensors' values."""
    return repr(map_tensors(slot_like, value))


def weights_of(module: Module) -> list[tuple[str, torch.Size, torch.dtype, bool]]:
    named = [*module.named_parameters(), *module.named_buffers()]
    return sorted((name, own.shape, own.dtype, own.requires_grad) for name, own in named)


def record_calls(model: Module, cases: list[list[Any]], steps: Steps) -> dict[str, Seen]:
    """Runs each case. Gives the modules that were called, in the model's order."""
    modules, seen = dict(model.named_modules()), dict[str, Seen]()
    # Like layers share one copy of a call, or a deep model's would fill the memory.
    copies: dict[tuple[type, str, str], Call] = {}

    def note(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        own, module = seen.setdefault(name, Seen()), modules[name]
        if odd := odd_part((args, kwargs)):
            own.obstacle = f"it is called with {odd}"
        if torch._C._is_any_autocast_enabled():
            own.obstacle = "it runs under autocast, in whose place duse has --precision"
        if own.obstacle:
            return
        tensors = tensors_in((args, kwargs))
        layouts = [(slot_like(tensor)["strides"], tensor.device) for tensor in tensors]
        if [strides for strides, _ in layouts] != [list(tensor.stride()) for tensor in tensors]:
            own.has_sparse_views = True
        form = form_of((args, kwargs))
        if form not in own.calls and len(own.calls) == MOST_CASES:
            own.has_more_forms = True
            return
        key = (type(module), repr(weights_of(module)), form)
        if key not in copies:
            args, kwargs = map_tensors(lambda t: t.detach().to("cpu", copy=True), (args, kwargs))
            copies[key] = Call(args, kwargs, layouts)
        own.calls[form] = copies[key]
        copies[key].gradients |= {number for number, t in enumerate(tensors) if t.requires_grad}

    def wrap(name: str, forward: Forward) -> Forward:
        def recording(*args: Any, **kwargs: Any) -> Any:
            note(name, args, kwargs)
            return forward(*args, **kwargs)

        return recording

    with wrapped(modules, wrap):
        for case in cases:
            steps.forward(model, steps.arguments(case))
    return {name: seen[name] for name in modules if name in seen}
