"""Where tensors lie in a block of memory, with a guard zone around each."""

import math
from collections.abc import Callable
from typing import TypedDict

import torch

from .guards import CANARY

# The size of a guard zone in bytes, and the alignment of each tensor.
ZONE = 4096


class Slot(TypedDict):
    """The form of one dense tensor."""

    shape: list[int]
    strides: list[int]
    dtype: str


def slot_like(tensor: torch.Tensor) -> Slot:
    """Keeps the order of the tensor's dimensions in memory, where it is dense."""
    strides = torch.empty_like(tensor, device="meta").stride()
    return {"shape": list(tensor.shape), "strides": list(strides), "dtype": name_of(tensor.dtype)}


def contiguous_slot(tensor: torch.Tensor) -> Slot:
    shape = list(tensor.shape)
    strides = [math.prod(shape[index + 1 :]) for index in range(len(shape))]
    return {"shape": shape, "strides": strides, "dtype": name_of(tensor.dtype)}


def name_of(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def dtype_of(slot: Slot) -> torch.dtype:
    return getattr(torch, slot["dtype"])


def describe(slots: list[Slot]) -> str:
    return ", ".join(f"{slot['dtype']}{slot['shape']}" for slot in slots) or "no tensor"


def spans_of(slots: list[Slot]) -> tuple[list[tuple[int, int]], int]:
    """Gives the first and the end byte of each slot, and the size of the whole."""
    spans, end = [], ZONE
    for slot in slots:
        size = math.prod(slot["shape"]) * dtype_of(slot).itemsize
        spans.append((end, end + size))
        end += size + -size % ZONE + ZONE
    return spans, end


def size_of(slots: list[Slot]) -> int:
    return spans_of(slots)[1]


class Layout:
    """Slots placed in the memory that `view` gives parts of."""

    def __init__(self, slots: list[Slot], view: Callable[[int, int], torch.Tensor]) -> None:
        self.slots = slots
        spans, size = spans_of(slots)
        self.whole = view(0, size)
        self.bytes = [
            view(start, stop) if stop > start else self.whole[:0] for start, stop in spans
        ]
        edges = [0, *(edge for span in spans for edge in span), size]
        self.zones = [self.whole[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True)]

    def tensors(self) -> list[torch.Tensor]:
        """Gives new views each time, because a model may reshape its input in place."""
        return [
            own.view(dtype_of(slot)).as_strided(slot["shape"], slot["strides"])
            for own, slot in zip(self.bytes, self.slots, strict=True)
        ]

    def fill(self, tensors: list[torch.Tensor]) -> None:
        for place, tensor in zip(self.tensors(), tensors, strict=True):
            place.copy_(tensor)

    def arm_guards(self) -> None:
        for zone in self.zones:
            zone.fill_(CANARY)

    def overrun_slot(self) -> int | None:
        """Gives the slot beside a guard zone that was written to."""
        if torch.cat(self.zones).eq(CANARY).all():
            return None
        for number, zone in enumerate(self.zones):
            if (damaged := zone.ne(CANARY).nonzero()).numel():
                is_underrun = int(damaged[0]) > len(zone) // 2
                return max(0, min(number if is_underrun else number - 1, len(self.slots) - 1))
        return None
