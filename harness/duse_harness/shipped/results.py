"""Giving a kernel's outputs the reference's layout and structure, which no judge compared."""

from typing import Any

import torch
from torch.utils import _pytree as pytree

from .binding import CPU_ALIGNMENT
from .forms import outputs_of
from .verified import VerifiedCall

# The type of each leaf of a result, and how the leaves are arranged.
Structure = tuple[list[type], Any]


def structure_of(result: Any) -> Structure:
    leaves, tree = pytree.tree_flatten(result)
    return [type(own) for own in leaves], tree


def as_verified(gradient: torch.Tensor | None) -> torch.Tensor | None:
    """Gives a backward pass a dense gradient. That of a sum, for one, is a single number."""
    if torch.is_grad_enabled():
        raise RuntimeError("this kernel's second derivative is not verified: use `Model` for it")
    if gradient is None or (gradient.is_contiguous() and not gradient.data_ptr() % CPU_ALIGNMENT):
        return gradient
    return gradient.clone(memory_format=torch.contiguous_format)


def like_reference(output: Any, strides: list[int] | None) -> torch.Tensor:
    output = output if type(output) is torch.Tensor else torch.as_tensor(output)
    if output.grad_fn:
        output.register_hook(as_verified)
        # PyTorch refuses a write to a view that an `autograd.Function` made.
        if output._is_view() and torch._C._autograd._get_creation_meta(output).name != "DEFAULT":
            output = output.clone()
    if not strides:
        return output.contiguous()
    if list(output.stride()) == strides:
        return output
    return output.new_empty_strided(output.shape, strides).copy_(output)


def arranged(result: Any, call: VerifiedCall, structure: Structure | None) -> Any:
    if call["returns"] == "tensor" and type(result) is torch.Tensor:
        return like_reference(result, call["strides"][0])
    outputs: list[Any] = list(map(like_reference, outputs_of(result), call["strides"]))
    if not structure:
        for place in call["gaps"]:
            outputs.insert(place, None)
        return outputs[0] if call["returns"] == "tensor" else tuple(outputs)
    remaining, leaves = iter(outputs), list[Any]()
    for kind in structure[0]:
        output: Any = None if kind is type(None) else next(remaining)
        leaves.append(kind(output) if kind in (int, float, bool) else output)
    return pytree.tree_unflatten(leaves, structure[1])
