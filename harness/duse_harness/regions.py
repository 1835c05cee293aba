"""How much of a storage some views of it cover."""

import math
from typing import NamedTuple

import torch
from torch.multiprocessing.reductions import StorageWeakRef

# Views are joined in a mask of at most so many entries. Past that, the largest stands for all.
LARGEST_MASK = 1 << 24


class View(NamedTuple):
    """The bytes of a tensor, without its values. They lie in runs of equal length."""

    storage: StorageWeakRef
    capacity: int
    offset: int
    run: int
    # The count and the stride of each dimension along which the runs repeat.
    repeats: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, tensor: torch.Tensor) -> "View":
        storage, width = tensor.untyped_storage(), tensor.element_size()
        run, repeats = width, list[tuple[int, int]]()
        for stride, count in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
            if stride * width <= run:
                # The runs touch or overlap, as those of a dense, expanded or unfolded tensor do.
                run += (count - 1) * stride * width
            elif repeats and repeats[-1][1] == stride * width:
                repeats[-1] = (repeats[-1][0] + count - 1, stride * width)
            elif count > 1:
                repeats.append((count, stride * width))
        offset = tensor.storage_offset() * width
        return cls(StorageWeakRef(storage), storage.nbytes(), offset, run, tuple(repeats))

    @property
    def size(self) -> int:
        """Leaves out a dimension along which the runs may overlap."""
        size = reach = self.run
        for count, stride in self.repeats:
            if stride >= reach:
                size, reach = size * count, reach + (count - 1) * stride
        return size


class Region:
    """The union of views of one storage."""

    def __init__(self) -> None:
        self.views: set[View] = set()
        self.largest = self.total = 0

    def add(self, view: View) -> None:
        if view not in self.views:
            self.views.add(view)
            self.largest, self.total = max(self.largest, view.size), self.total + view.size

    def has_all_of(self, view: View) -> bool:
        """Says whether it holds this very view, or the whole storage."""
        return view in self.views or (self.total >= view.capacity and self.size() == view.capacity)

    def size(self) -> int:
        """Gives its bytes, or fewer."""
        capacity = next(iter(self.views)).capacity if self.views else 0
        if len(self.views) < 2 or self.largest == capacity:
            return self.largest
        strides = (stride for view in self.views for _, stride in view.repeats)
        unit = math.gcd(*strides, *(n for view in self.views for n in (view.offset, view.run)))
        if capacity // unit > LARGEST_MASK:
            return self.largest
        mask = torch.zeros(capacity // unit, dtype=torch.bool, device="cpu")
        for view in self.views:
            counts, steps = zip(*view.repeats, (view.run // unit, unit), strict=True)
            mask.as_strided(counts, [step // unit for step in steps], view.offset // unit).fill_(1)
        return unit * int(mask.count_nonzero())
