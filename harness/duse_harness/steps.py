"""One call of a model: its forward pass and, in training, its backward pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .orders import Signature, join_arguments
from .shipped.forms import outputs_of
from .state import State

# `torch.autograd.grad` imports SymPy, which would cost each candidate a second.
ENGINE = torch.autograd.Variable._execution_engine


@dataclass
class Step:
    """A call that is ready to be timed. With no `leaves`, it is a forward pass alone."""

    forward: Callable[..., Any]
    arguments: list[Any]
    # The inputs and the weights whose gradients are wanted.
    leaves: list[torch.Tensor]
    # The gradient of each differentiable output, by the output's number.
    upstream: dict[int, torch.Tensor]
    # The slots of the model's state.
    values: list[torch.Tensor]

    def run(self) -> tuple[Any, list[Any]]:
        """Gives the model's result, and for each leaf its gradient or None."""
        if not self.leaves:
            return self.forward(*self.arguments), []
        with torch.enable_grad():
            result = self.forward(*self.arguments)
        return result, self.differentiate(outputs_of(result))

    def differentiate(self, outputs: list[Any], keeps_graph: bool = False) -> list[Any]:
        """Passes over an output of the wrong form, which the judge will reject."""
        pairs = [
            (own, self.upstream[number])
            for number, own in enumerate(outputs)
            if number in self.upstream
            and getattr(own, "requires_grad", False)
            and own.shape == self.upstream[number].shape
        ]
        wanted = tuple(leaf for leaf in self.leaves if leaf.requires_grad)
        if not pairs or not wanted:
            return [None] * len(self.leaves)
        roots, upstream = zip(*pairs, strict=True)
        found = iter(
            ENGINE.run_backward(
                roots, upstream, keeps_graph, False, wanted, True, accumulate_grad=False
            )
        )
        return [next(found) if leaf.requires_grad else None for leaf in self.leaves]

    def run_twice(self) -> tuple[Any, list[Any]]:
        """Makes a second forward pass before the backward one, as a layer that is used twice does,
        and then repeats the backward one. That shows saved activations which are overwritten."""

        def other(tensor: torch.Tensor) -> torch.Tensor:
            is_flipped = tensor.is_floating_point() and tensor.element_size() > 1
            values = tensor.flip(list(range(tensor.dim()))) / 2 if is_flipped else tensor
            return torch.empty_like(tensor).copy_(values).requires_grad_(tensor.requires_grad)

        others = pytree.tree_map_only(torch.Tensor, other, self.arguments)
        with torch.enable_grad():
            result = self.forward(*self.arguments)
            self.forward(*others)
        self.differentiate(outputs_of(result), keeps_graph=True)
        return result, self.differentiate(outputs_of(result))


def prepare_step(
    forward: Callable[..., Any], state: State, signature: Signature, tensors: list[torch.Tensor]
) -> Step:
    """Splits the slots' tensors by their purpose, and gives the model its state."""
    end = len(tensors) - len(signature["state"])
    step = Step(forward, join_arguments(tensors, signature["skeleton"]), [], {}, tensors[end:])
    state.set(step.values)
    if gradients := signature["gradients"]:
        upstream = tensors[end - len(gradients["upstream"]) : end]
        step.upstream = dict(zip(gradients["outputs"], upstream, strict=True))
        step.leaves = [tensors[number].requires_grad_() for number in gradients["inputs"]]
        weights = zip(state.variables, step.values, strict=True)
        step.leaves += [
            state.homes.get(own["name"], it) for own, it in weights if own["is_learned"]
        ]
    return step


def plain_outputs(result: object, place: torch.device) -> list[torch.Tensor]:
    """Refuses a subclass, which could put its work off until it is read."""
    outputs = outputs_of(result)
    for own in outputs:
        if type(own) not in (torch.Tensor, torch.nn.Parameter, int, float, bool):
            raise TypeError(f"forward returned a {type(own).__name__}, not a plain Tensor")
        if torch.is_tensor(own) and own.device.type != place.type:
            raise TypeError(f"forward returned a tensor on {own.device}, not on {place.type}")
    return [torch.as_tensor(own).detach() for own in outputs]


def plain_results(
    step: Step, ran: tuple[Any, list[Any]], place: torch.device
) -> tuple[list[torch.Tensor], list[int]]:
    """Gives the outputs and the gradients, and the numbers of those that zeros stand in for."""
    outputs, gradients, dense = plain_outputs(ran[0], place), ran[1], []
    for leaf, own in zip(step.leaves, gradients, strict=False):
        dense.append(torch.zeros_like(leaf) if own is None else own.to_dense())
    lacking = [number for number, own in enumerate(gradients, len(outputs)) if own is None]
    return outputs + plain_outputs(dense, place), lacking
