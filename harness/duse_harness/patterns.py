"""Reshaping random numbers into the odd inputs that the plan names."""

import math
import random

import torch

from .messages import Shape


def applies_to(shape: Shape, values: torch.Tensor) -> bool:
    if values.is_floating_point():
        needed = 2 if shape.get("is_across") else 0
        return shape["kind"] != "skewed" and values.dim() >= needed
    return shape["kind"] == "skewed" or (shape["kind"] == "sorted" and not shape["is_across"])


def reshape(values: torch.Tensor, shape: Shape, longest_sorted: int) -> None:
    """Works in place, because the tensor may fill much of the device."""
    kind = shape["kind"]
    if kind == "scaled" and not shape["factor"]:
        values.zero_()
    elif kind == "scaled":
        values.mul_(shape["factor"])
    elif kind == "negative":
        values.abs_().add_(shape["offset"]).mul_(-shape["factor"])
    elif kind == "spiked":
        values[(-1,) * values.dim()] = random.choice((-1, 1)) * random.uniform(30, 60)
    elif kind == "tied":
        values.mul_(4).floor_().clamp_(-6, 5).add_(0.5).div_(4.1)
    elif kind == "sorted" and values.dim():
        sort_some(values, shape["is_across"], longest_sorted)
    elif kind == "skewed":
        flat = values.view(-1)
        flat[len(flat) // 16 :] = flat.min() if shape["is_low"] else flat.max()


def sort_some(values: torch.Tensor, is_across: bool, longest: int) -> None:
    """Sorts the first rows, up along the last dimension or down along the channels or rows."""
    part = values.movedim(min(1, values.dim() - 2), -1) if is_across else values
    while part.numel() > longest and part.dim() > 1:
        rows = longest // math.prod(part.shape[1:])
        part = part[:rows] if rows else part[0]
    is_cut = part.numel() > longest
    part = part[:longest] if is_cut else part
    in_order = part.sort(descending=is_across).values
    if is_cut and values.is_floating_point():
        # The largest values of a longer row must lie in its sorted part.
        values.mul_(0.5)
    part.copy_(in_order)


def reordered(stored: torch.Tensor) -> torch.Tensor:
    """Moves the rows on by one. Rising integers are offsets, which no other order is valid for."""
    if not stored.dim() or (stored.dim() == 1 and is_offsets(stored)):
        return stored
    return torch.cat([stored[1:], stored[:1]])


def is_offsets(values: torch.Tensor) -> bool:
    return not values.is_floating_point() and bool((values.long().diff() >= 0).all())
