"""A stand-in for a CUDA card, whose tensors are the CPU's and whose clock is the host's."""

import ctypes
import time
from types import SimpleNamespace

import torch

MEGAHERTZ = 1500
# What the driver says of each Triton kernel that it loads.
REGISTERS, SPILLED_WORDS = 40, 3


class Event:
    def __init__(self, enable_timing):
        assert enable_timing

    def record(self):
        self.time = time.perf_counter()

    def synchronize(self):
        pass

    def elapsed_time(self, end):
        return 1e3 * (end.time - self.time)


def spin(cycles):
    end = time.perf_counter() + cycles / MEGAHERTZ / 1e6
    while time.perf_counter() < end:
        pass


def as_tensor(data, device=None, real=torch.as_tensor, **options):
    """Reads a `__cuda_array_interface__`, and keeps its owner alive as torch does."""
    if not (interface := getattr(data, "__dict__", {}).get("__cuda_array_interface__")):
        return real(data, device=device, **options)
    assert device == "cuda" and interface["typestr"] == "|u1" and not interface["data"][1]
    array = (ctypes.c_uint8 * interface["shape"][0]).from_address(interface["data"][0])
    array.owner = data
    return torch.frombuffer(array, dtype=torch.uint8)


def zeros(*shape, device=None, real=torch.zeros, **options):
    return real(*shape, device="cpu" if device == "cuda" else device, **options)


class TritonLauncher:
    def __init__(self, source, metadata):
        pass

    def __call__(self, *arguments):
        pass


class TritonDriver:
    """Lets Triton compile for sm_90, and load a kernel. A launch does nothing."""

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        from triton.backends.compiler import GPUTarget

        return GPUTarget("cuda", 90, 32)

    launcher_cls = TritonLauncher
    utils = SimpleNamespace(
        get_device_properties=lambda device: {"max_shared_mem": 227 << 10},
        load_binary=lambda *_: (None, 0, REGISTERS, SPILLED_WORDS, 1024),
    )


def install():
    import triton

    triton.runtime.driver.set_active(TritonDriver())
    properties = SimpleNamespace(
        name="Stand-in", major=9, minor=0, multi_processor_count=1, total_memory=64 << 20
    )
    vars(torch.cuda).update(
        is_available=lambda: True,
        device_count=lambda: 2,
        get_device_properties=lambda index: properties,
        synchronize=lambda: None,
        empty_cache=lambda: None,
        memory_reserved=lambda: properties.total_memory,
        memory_allocated=lambda: 0,
        manual_seed=lambda seed: None,
        Event=Event,
        _sleep=spin,
    )
    torch.as_tensor, torch.zeros = as_tensor, zeros
