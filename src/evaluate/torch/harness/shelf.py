"""Tensors in memory that two processes share."""

import ctypes
import fcntl
import math
import mmap
import os

import torch
from children import Json

ALIGNMENT = 64
# conda's Python is built for an older C library, and lacks these.
MFD_CLOEXEC, MFD_ALLOW_SEALING, F_ADD_SEALS, F_SEAL_SEAL, F_SEAL_SHRINK = 1, 2, 1033, 1, 2


class Shelf:
    def __init__(self) -> None:
        self.handle = ctypes.CDLL(None).memfd_create(b"tensors", MFD_CLOEXEC | MFD_ALLOW_SEALING)
        # The other process could otherwise pull pages from under this one.
        fcntl.fcntl(self.handle, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL)
        self.bytes = torch.empty(0, dtype=torch.uint8)

    def put(self, tensors: list[torch.Tensor]) -> list[Json]:
        layout = [describe(tensor) for tensor in tensors]
        for place, tensor in zip(self.get(layout), tensors, strict=True):
            place.copy_(tensor)
        return layout

    def get(self, layout: list[Json]) -> list[torch.Tensor]:
        spans, end = [], 0
        for entry in layout:
            size = math.prod(entry["shape"]) * dtype_of(entry).itemsize
            spans.append((end, end + size))
            end += size + -size % ALIGNMENT
        if end > len(self.bytes):
            if end > os.fstat(self.handle).st_size:
                os.ftruncate(self.handle, end)
            self.bytes = torch.frombuffer(mmap.mmap(self.handle, end), dtype=torch.uint8)
        return [
            self.bytes[start:stop].view(dtype_of(entry)).view(entry["shape"])
            for entry, (start, stop) in zip(layout, spans, strict=True)
        ]


def describe(tensor: torch.Tensor) -> Json:
    return {"shape": list(tensor.shape), "dtype": str(tensor.dtype).removeprefix("torch.")}


def dtype_of(entry: Json) -> torch.dtype:
    return getattr(torch, entry["dtype"])
