"""A device as the judge and the runners use it: its shared memory and its timer."""

import importlib

import torch

from . import cuda_memory
from .cuda_memory import CudaMemory
from .memory import HostMemory, SharedMemory
from .messages import Setting, Sharing
from .timers import EventTimer, HostTimer, Timer

# A task is large if its tensors take more than this share of an accelerator's memory.
LARGE = 1 / 32


class Device:
    """The CPU."""

    def __init__(self) -> None:
        self.place = torch.device("cpu")
        self.sharing: Sharing = "host"
        self.timer: Timer = HostTimer()

    @property
    def is_cpu(self) -> bool:
        return isinstance(self.timer, HostTimer)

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

    def release_memory(self, footprint: int) -> None:
        """Returns cached memory if the task is large, since three processes share the device."""


class Accelerator(Device):
    """A GPU or an NPU. Making one creates this process's context."""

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

    def release_memory(self, footprint: int) -> None:
        if footprint > LARGE * self.capacity:
            self.module.empty_cache()


def open_device(setting: Setting) -> Device:
    return Device() if setting["kind"] == "cpu" else Accelerator(setting)
