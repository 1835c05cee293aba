"""Memory that a judge shares with one runner: the interface, and its form on the host."""

import ctypes
import fcntl
import mmap
import os
from typing import Protocol

import torch

# conda's Python is built for an older C library, and lacks these.
MFD_CLOEXEC, MFD_ALLOW_SEALING, F_ADD_SEALS, F_SEAL_SEAL, F_SEAL_SHRINK = 1, 2, 1033, 1, 2


class SharedMemory(Protocol):
    """A block that another process can map through a file descriptor."""

    size: int

    def view(self, start: int, stop: int) -> torch.Tensor:
        """Gives some of the bytes as a tensor with a storage of its own."""


class HostMemory:
    def __init__(self, descriptor: int, size: int) -> None:
        self.size = size
        self.mapping = mmap.mmap(descriptor, size, mmap.MAP_SHARED | mmap.MAP_POPULATE)

    @classmethod
    def create(cls, size: int) -> tuple["HostMemory", int]:
        """Also gives the descriptor, which the caller closes."""
        descriptor = ctypes.CDLL(None).memfd_create(b"tensors", MFD_CLOEXEC | MFD_ALLOW_SEALING)
        os.ftruncate(descriptor, size)
        # The other process could otherwise pull pages from under this one.
        fcntl.fcntl(descriptor, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL)
        return cls(descriptor, size), descriptor

    def view(self, start: int, stop: int) -> torch.Tensor:
        return torch.frombuffer(self.mapping, dtype=torch.uint8, offset=start, count=stop - start)
