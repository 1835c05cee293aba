"""Dispatch modes, which see each of PyTorch's operations during an untimed call."""

import math
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._python_dispatch import TorchDispatchMode

from .cases import tensors_in
from .devices import Device
from .guards import Guarded, checksum
from .tolerance import largest_size

FRAMEWORK = ("aten", "prim", "prims", "profiler")
# These choose elements along a dimension, and give their indices.
SELECTORS = ("topk", "sort", "kthvalue", "median", "max", "min", "argmax", "argmin")
# Another formula for the same value rounds differently in each of these.
ARITHMETIC = ("add", "sub", "mul", "div", "pow", "exp", "log", "reciprocal", "mm", "bmm")
PRODUCTS = ("mm", "bmm", "addmm", "baddbmm")
LAST_PLACES = 4
ALLOCATORS = ("empty", "empty_like", "new_empty", "zeros", "zeros_like", "new_zeros")


def dense_tensors_in(tree: Any) -> list[torch.Tensor]:
    leaves = tensors_in(tree)
    return [t for t in leaves if t.layout == torch.strided and t.numel() and not t.is_meta]


class EagerMode(TorchDispatchMode):
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Keeps the first operation from importing Dynamo, which takes a second."""
        return False


class KernelWatcher(EagerMode):
    """Looks for a kernel and for stray writes. A kernel shows as memory that changes between two
    of PyTorch's operations, or as memory from elsewhere that changes with the inputs."""

    def __init__(self, inputs: list[torch.Tensor], device: Device) -> None:
        super().__init__()
        self.device = device
        self.known: dict[StorageWeakRef, int] = {}
        self.from_elsewhere: set[int] = set()
        self.saw_kernel = self.saw_framework = False
        self.allocated: list[Guarded] = []
        self.note(inputs)

    def note(self, tree: Any) -> None:
        for tensor in dense_tensors_in(tree):
            self.known[StorageWeakRef(tensor.untyped_storage())] = checksum(tensor)

    def inspect(self, tree: Any, are_read: bool = True) -> None:
        for tensor in dense_tensors_in(tree):
            before, now = self.known.get(StorageWeakRef(tensor.untyped_storage())), checksum(tensor)
            if before is None and are_read:
                self.from_elsewhere.add(now)
            self.saw_kernel |= before not in (None, now)

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        self.saw_kernel |= op.namespace not in FRAMEWORK
        if op.is_view or name == "set_":
            return op(*args, **kwargs)
        self.saw_framework |= "empty" not in name
        given = dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs
        names = (a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write)
        written = [given.pop(name, None) for name in names]
        self.inspect(written, are_read=False)
        self.inspect(given, are_read=name not in ALLOCATORS)
        result = op(*args, **kwargs)
        if name in ALLOCATORS and dense_tensors_in(result) and result.dtype != torch.bool:
            # The first allocation is freed before the second, since it may be gigabytes.
            like, device, result = torch.empty_like(result, device="meta"), result.device, None
            self.device.release_memory()
            self.allocated.append(Guarded(like, device))
            result = self.allocated[-1].tensor
            result = result.zero_() if "zeros" in name else result
        self.note([result, written])
        return result


class Jitter(EagerMode):
    """Varies what no nudge of the inputs reaches: the choice among values that are equal because
    they saturate, and the last places of what the model computes from constants, such as angles."""

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, parameters = kwargs or {}, op._schema.arguments
        given = {own.name: own.default_value for own in parameters}
        given |= dict(zip(given, args, strict=False)) | kwargs
        is_selector = op.overloadpacket.__name__ in SELECTORS and not op._schema.is_mutable
        if not is_selector or given.get("dim") is None or given.get("stable") or not args[0].dim():
            result = op(*args, **kwargs)
            return round_otherwise(result) if op.overloadpacket.__name__ in ARITHMETIC else result
        values, dim = args[0], given["dim"]
        order = noise_like(values, torch.float32).argsort(dim)
        result = op(values.gather(dim, order), *args[1:], **kwargs)
        chosen = result if torch.is_tensor(result) else result[1]
        kept = chosen if chosen.dim() == order.dim() else chosen.unsqueeze(dim)
        indices = order.gather(dim, kept).view(chosen.shape)
        return indices if torch.is_tensor(result) else (result[0], indices)


def noise_like(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Gives numbers from -1 to 1, and leaves the model's own random numbers as they are."""
    generator = torch.Generator(tensor.device)
    generator.seed()
    return torch.empty_like(tensor, dtype=dtype).uniform_(-1, 1, generator=generator)


def round_otherwise(result: Any) -> Any:
    """Leaves whole numbers, which may be indices, and 16 bits, whose tolerance is wide enough."""
    if not dense_tensors_in(result) or result.dtype not in (torch.float32, torch.float64):
        return result
    noise = noise_like(result, result.dtype).mul_(LAST_PLACES * torch.finfo(result.dtype).eps)
    return result.where(result == result.round(), noise.mul_(result).add_(result))


class SizeWatcher(EagerMode):
    """Finds the largest product of tensors that the reference forms on its way."""

    def __init__(self) -> None:
        super().__init__()
        self.largest, self.has_products = 0.0, False

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = op(*args, **(kwargs or {})), op.overloadpacket.__name__
        self.has_products |= name in PRODUCTS or "conv" in name or "rnn" in name
        if "attention" in name:
            # Its scores never leave the operation.
            self.largest = max(self.largest, math.prod(largest_size(t, t.device) for t in args[:2]))
        elif name in PRODUCTS:
            self.largest = max(self.largest, largest_size(result, result.device))
        return result
