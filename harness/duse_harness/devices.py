"""A device as the judge and the runners use it: its shared memory and its timer."""

import importlib

import torch

from . import cuda_memory
from .cuda_memory import CudaMemory
from .memory import HostMemory, SharedMemory
from .messages import Fault, Setting, Sharing
from .timers import EventTimer, HostTimer, Timer

# Several processes share an accelerator, so each may keep only this share of it unused.
MOST_CACHED = 1 / 32


class Device:
    """What every device offers, in the CPU's form."""

    is_cpu = True

    def __init__(self) -> None:
        self.place = torch.device("cpu")
        self.sharing: Sharing = "host"
        self.timer: Timer = HostTimer()

    def create_memory(self, size: int) -> tuple[SharedMemory, int]:
        return CudaMemory.create(size) if self.sharing == "device" else HostMemory.create(size)

    def open_memory(self, descriptor: int, size: int) -> SharedMemory:
        is_on_device = self.sharing == "device"
        return CudaMemory.open(descriptor, size) if is_on_device else HostMemory(descriptor, size)

    def synchronize(self) -> None:
        """Waits for every stream."""

    def seed(self, value: int) -> None:
        """Unlike `torch.manual_seed`, this is quick enough to leave the caches warm."""
        torch.default_generator.manual_seed(value)

    def hoards_memory(self) -> bool:
        """Says whether this process's allocator keeps much of the device unused."""
        return False

    def release_memory(self) -> None:
        """Gives such memory back."""


class Accelerator(Device):
    """A GPU or an NPU. Making one creates this process's context."""

    is_cpu = False

    def __init__(self, setting: Setting) -> None:
        kind = setting["kind"]
        if kind == "npu":
            importlib.import_module("torch_npu")
        self.module = getattr(torch, kind)
        self.place = torch.zeros(1, device=kind).device
        # These are taken before a candidate loads, so that it cannot replace them.
        self.wait, self.seed_device = self.module.synchronize, self.module.manual_seed
        self.timer = EventTimer(self.module, self.place)
        self.capacity = self.module.get_device_properties(0).total_memory
        is_wanted = setting["sharing"] == "device" and kind == "cuda" and not torch.version.hip
        self.sharing = "device" if is_wanted and cuda_memory.is_supported() else "host"

    def synchronize(self) -> None:
        self.wait()

    def seed(self, value: int) -> None:
        super().seed(value)
        self.seed_device(value)

    def hoards_memory(self) -> bool:
        unused = self.module.memory_reserved() - self.module.memory_allocated()
        return bool(unused > MOST_CACHED * self.capacity)

    def release_memory(self) -> None:
        if self.hoards_memory():
            self.module.empty_cache()


def open_device(setting: Setting) -> Device:
    try:
        return Device() if setting["kind"] == "cpu" else Accelerator(setting)
    except RuntimeError as error:
        raise Fault("device", message=f"the device cannot be opened: {error}") from None
