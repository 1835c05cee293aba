"""What a training step differentiates."""

from typing import TypedDict

import torch

from .layout import Slot


class Gradients(TypedDict):
    """The inputs and the outputs that have gradients, by their numbers among the tensors."""

    inputs: list[int]
    outputs: list[int]
    # The form of the gradient that each of those outputs is given.
    upstream: list[Slot]


def differentiable_inputs(tensors: list[torch.Tensor]) -> list[int]:
    """Gives the inputs that the task marks with `requires_grad`, or else all floats."""
    marked = [number for number, own in enumerate(tensors) if own.requires_grad]
    return marked or [
        number
        for number, own in enumerate(tensors)
        if own.is_complex() or (own.is_floating_point() and own.element_size() > 1)
    ]
