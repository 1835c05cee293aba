"""One step of a whole model: its forward pass, and in training its backward pass too."""

import dataclasses
from collections.abc import Iterator
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch.nn import Module
from torch.utils import _pytree as pytree

from .. import models
from .. import precision as precisions
from ..cases import Case, cases_of
from ..devices import Device
from ..messages import Precision, TaskFault

# Tensors are looked for this many containers and objects deep.
DEEPEST = 8


def load_model_file(path: str) -> ModuleType:
    file = models.load(path)
    for name in ("Model", "get_init_inputs"):
        if not hasattr(file, name):
            raise TaskFault(f"the file does not define {name}")
    return file


def draw(case: Case) -> list[Any]:
    """Gives arguments that are new even if the file sets a seed."""
    with mock.patch("torch.manual_seed", lambda _: torch.default_generator):
        return list(case.draw_arguments())


def draw_cases(file: ModuleType) -> list[list[Any]]:
    return [draw(case) for case in cases_of(file, None)]


def map_tensors(change: Any, value: Any) -> Any:
    return pytree.tree_map_only(torch.Tensor, change, value)


def named_leaves(value: Any, name: str, depth: int = 0) -> Iterator[tuple[str, torch.Tensor]]:
    """Names the tensors and numbers in a result, also inside an object such as a cache."""
    parts: list[tuple[str, Any]] = []
    if isinstance(value, torch.Tensor | int | float):
        yield name, torch.as_tensor(value)
    elif isinstance(value, dict):
        parts = [(f".{key}", own) for key, own in value.items()]
    elif isinstance(value, list | tuple):
        parts = [(f"[{index}]", own) for index, own in enumerate(value)]
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        parts = [(f".{own.name}", getattr(value, own.name)) for own in dataclasses.fields(value)]
    elif hasattr(value, "__dict__") and not callable(value):
        parts = [(f".{key}", own) for key, own in vars(value).items()]
    for suffix, part in parts if depth < DEEPEST else []:
        yield from named_leaves(part, name + suffix, depth + 1)


def named_tensors(model: Module) -> dict[str, torch.Tensor]:
    """Gives the parameters, the buffers and the plain tensors."""
    parameters = dict(model.named_parameters(remove_duplicate=False))
    buffers = dict(model.named_buffers(remove_duplicate=False))
    return parameters | buffers | models.plain_tensors(model)


class Steps:
    """Runs models on one device, in one precision and mode."""

    def __init__(self, device: Device, precision: Precision, is_training: bool) -> None:
        self.device, self.precision, self.is_training = device, precision, is_training
        self.upstream: dict[tuple[int, torch.Size, torch.dtype], torch.Tensor] = {}

    def place(self, model: Module) -> Module:
        """Moves a model to the device and the precision, with its plain tensors."""
        model.to(device=self.device.place, dtype=precisions.DTYPES.get(self.precision))
        for name, tensor in models.plain_tensors(model).items():
            if tensor.dim():
                models.write(model, name, tensor.to(self.device.place))
        return model.train(self.is_training)

    def arguments(self, case: list[Any]) -> list[Any]:
        """Gives a copy of a case for one step, which may change it."""

        def copy(tensor: torch.Tensor) -> torch.Tensor:
            own = precisions.cast(tensor.detach(), self.precision).to(self.device.place, copy=True)
            return own.requires_grad_(self.is_training and own.is_floating_point())

        return map_tensors(copy, case)

    def forward(self, model: Module, arguments: list[Any]) -> Any:
        with torch.set_grad_enabled(self.is_training):
            # A model may change its input in place, which autograd forbids for a leaf.
            return model(*(map_tensors(torch.clone, arguments) if self.is_training else arguments))

    def roots(self, output: Any) -> list[torch.Tensor]:
        """Gives the outputs that the backward pass starts from."""
        roots = [own for _, own in named_leaves(output, "") if own.requires_grad]
        if not roots:
            raise TaskFault("no output of the model has a gradient, so --backward has no step")
        return roots

    def backward(self, roots: list[torch.Tensor]) -> None:
        gradients = [self._upstream(number, root) for number, root in enumerate(roots)]
        torch.autograd.backward(roots, gradients)

    def step(self, model: Module, arguments: list[Any]) -> Any:
        output = self.forward(model, arguments)
        if self.is_training:
            self.backward(self.roots(output))
        return output

    def _upstream(self, number: int, root: torch.Tensor) -> torch.Tensor:
        """Gives random numbers that are the same in every process, and are drawn only once."""
        key = (number, root.shape, root.dtype)
        if key not in self.upstream:
            generator = torch.Generator().manual_seed(number)
            self.upstream[key] = torch.randn(root.shape, generator=generator).to(root.detach())
        return self.upstream[key]
