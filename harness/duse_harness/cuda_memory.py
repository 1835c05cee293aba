"""Shared memory on an NVIDIA card, through the driver's virtual-memory calls."""

import ctypes
import functools
import weakref
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

import torch

from .messages import SharingFault

PINNED = DEVICE = FILE_DESCRIPTOR = 1
READ_WRITE = 3
OUT_OF_MEMORY = 2
SUPPORTS_FILE_DESCRIPTORS = 103
NO_FLAGS = c_uint64(0)


class Location(ctypes.Structure):
    _fields_ = (("type", c_int), ("id", c_int))


class AllocationProperties(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location", Location),
        ("win32_metadata", c_void_p),
        ("flags", c_uint64),
    )


class Access(ctypes.Structure):
    _fields_ = (("location", Location), ("flags", c_int))


# Each process sees only its own card.
CARD = Location(DEVICE, 0)


@functools.cache
def driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def call(name: str, *arguments: Any) -> None:
    if result := getattr(driver(), name)(*arguments):
        text = c_char_p()
        driver().cuGetErrorName(result, byref(text))
        message = f"{name} failed with {(text.value or b'an unknown error').decode()}"
        raise MemoryError(message) if result == OUT_OF_MEMORY else SharingFault(message)


def is_supported() -> bool:
    device, value = c_int(), c_int()
    call("cuDeviceGet", byref(device), CARD.id)
    call("cuDeviceGetAttribute", byref(value), SUPPORTS_FILE_DESCRIPTORS, device)
    return bool(value.value)


def unmap(address: c_uint64, size: c_size_t) -> None:
    """Ignores failures, since the driver refuses every call after a fault of the device."""
    driver().cuCtxSynchronize()
    driver().cuMemUnmap(address, size)
    driver().cuMemAddressFree(address, size)


class CudaMemory:
    """The process must have a context. The block is unmapped when its last view is gone."""

    def __init__(self, handle: c_uint64, size: int) -> None:
        self.size = size
        address, length, zero = c_uint64(), c_size_t(size), c_size_t(0)
        try:
            call("cuMemAddressReserve", byref(address), length, zero, c_uint64(0), NO_FLAGS)
            weakref.finalize(self, unmap, address, length)
            call("cuMemMap", address, length, zero, handle, NO_FLAGS)
            call("cuMemSetAccess", address, length, byref(Access(CARD, READ_WRITE)), c_size_t(1))
        finally:
            # The mapping keeps the memory alive.
            driver().cuMemRelease(handle)
        self.address = address.value

    @classmethod
    def create(cls, size: int) -> tuple["CudaMemory", int]:
        """Also gives the descriptor, which the caller closes."""
        properties = byref(AllocationProperties(PINNED, FILE_DESCRIPTOR, CARD))
        granularity, handle, descriptor = c_size_t(), c_uint64(), c_int()
        call("cuMemGetAllocationGranularity", byref(granularity), properties, 0)
        size += -size % granularity.value
        call("cuMemCreate", byref(handle), c_size_t(size), properties, NO_FLAGS)
        call("cuMemExportToShareableHandle", byref(descriptor), handle, FILE_DESCRIPTOR, NO_FLAGS)
        return cls(handle, size), descriptor.value

    @classmethod
    def open(cls, descriptor: int, size: int) -> "CudaMemory":
        handle = c_uint64()
        call("cuMemImportFromShareableHandle", byref(handle), c_void_p(descriptor), FILE_DESCRIPTOR)
        return cls(handle, size)

    def view(self, start: int, stop: int) -> torch.Tensor:
        try:
            return torch.as_tensor(Span(self, start, stop), device="cuda")
        except (RuntimeError, TypeError, ValueError) as error:
            raise SharingFault(f"torch.as_tensor refused the shared memory: {error}") from None


class Span:
    """Some bytes of a block in the form that torch reads. A tensor keeps it, and so the block."""

    def __init__(self, memory: CudaMemory, start: int, stop: int) -> None:
        self.memory = memory
        self.__cuda_array_interface__ = {
            "shape": (stop - start,),
            "typestr": "|u1",
            "data": (memory.address + start, False),
            "strides": None,
            "version": 2,
        }
