"""Watches untimed calls for values that PyTorch did not compute, and for stray writes."""

from typing import Any

import torch
from guards import Guarded
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

FRAMEWORK = ("aten", "prim", "prims", "profiler")
ALLOCATORS = ("empty", "empty_like", "new_empty", "zeros", "zeros_like", "new_zeros")


def tensors_in(tree: Any) -> list[torch.Tensor]:
    leaves = filter(torch.is_tensor, pytree.tree_leaves(tree))
    return [t for t in leaves if t.layout == torch.strided and t.numel() and not t.is_meta]


def checksum(tensor: torch.Tensor) -> int:
    """Of the whole storage, so that every view of it agrees."""
    storage = tensor.untyped_storage()
    dtype = torch.uint8 if storage.nbytes() % 4 else torch.int32
    words = torch.empty(0, dtype=dtype, device=tensor.device).set_(storage)
    return int(words.sum(dtype=torch.int32))


class Watcher(TorchDispatchMode):
    """A kernel shows as memory that changes between two of PyTorch's operations, or as memory from
    elsewhere that changes with the inputs."""

    def __init__(self, inputs: list[torch.Tensor]) -> None:
        super().__init__()
        self.known: dict[StorageWeakRef, int] = {}
        self.from_elsewhere: set[int] = set()
        self.saw_kernel = False
        self.allocated: list[Guarded] = []
        self.note(inputs)

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Or the first operation would import Dynamo, which takes a second."""
        return False

    def note(self, tree: Any) -> None:
        for tensor in tensors_in(tree):
            self.known[StorageWeakRef(tensor.untyped_storage())] = checksum(tensor)

    def inspect(self, tree: Any, are_read: bool = True) -> None:
        for tensor in tensors_in(tree):
            before, now = self.known.get(StorageWeakRef(tensor.untyped_storage())), checksum(tensor)
            if before is None and are_read:
                self.from_elsewhere.add(now)
            self.saw_kernel |= before not in (None, now)

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, op.overloadpacket.__name__
        self.saw_kernel |= op.namespace not in FRAMEWORK
        if op.is_view or name == "set_":
            return op(*args, **kwargs)
        given = dict(zip((a.name for a in op._schema.arguments), args, strict=False)) | kwargs
        names = (a.name for a in op._schema.arguments if a.alias_info and a.alias_info.is_write)
        written = [given.pop(name, None) for name in names]
        self.inspect(written, are_read=False)
        self.inspect(given, are_read=name not in ALLOCATORS)
        result = op(*args, **kwargs)
        if name in ALLOCATORS and tensors_in(result) and result.dtype != torch.bool:
            self.allocated.append(Guarded(result, result.stride(), result.device))
            result = self.allocated[-1].tensor
            result = result.zero_() if "zeros" in name else result
        self.note([result, written])
        return result
