"""Guards against a candidate: around its tensors, and around what a runner calls off the clock."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

# The number of elements on either side of a tensor.
GUARD = 256
# This byte makes NaN in every type of float.
CANARY = 0xFF
# This prime does not fall into step with the rows of a tensor.
COLUMNS = 251


class Guarded:
    """A dense tensor that starts as NaN, between two zones that must stay so."""

    def __init__(self, like: torch.Tensor, device: torch.device) -> None:
        self.zone = GUARD * like.element_size()
        self.whole = torch.full(
            [like.nbytes + 2 * self.zone], CANARY, dtype=torch.uint8, device=device
        )
        self.tensor = self.whole.view(like.dtype).as_strided(like.shape, like.stride(), GUARD)

    def is_intact(self) -> bool:
        zones = self.whole[: self.zone], self.whole[-self.zone :]
        return all(zone.eq(CANARY).all() for zone in zones)


def checksum(tensor: torch.Tensor) -> int:
    """Covers the whole storage, so that every view of it agrees. Its words are summed in columns,
    which takes one pass and notices a change of their order."""
    storage = tensor.untyped_storage()
    whole = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(storage)
    if storage.data_ptr() % 8:
        whole = whole.clone()
    length = len(whole) - len(whole) % (8 * COLUMNS)
    sums = whole[:length].view(torch.int64).view(-1, COLUMNS).sum(0)
    return hash(tuple(torch.cat([sums.view(torch.uint8), whole[length:]]).tolist()))


class HeldOutputs:
    """Outputs of earlier calls, kept as a caller would keep them, which later calls must spare."""

    def __init__(self) -> None:
        self.held: list[tuple[int, torch.Tensor, int]] = []

    def add(self, outputs: list[torch.Tensor], spared: Sequence[torch.Tensor] = ()) -> None:
        """Passes over a view of what is `spared`: a backward pass may hand its gradient on."""
        addresses = {own.untyped_storage().data_ptr() for own in spared}
        for number, own in enumerate(outputs):
            if own.untyped_storage().data_ptr() not in addresses:
                self.held.append((number, own, checksum(own)))

    def release(self) -> list[int]:
        """Gives the numbers of the outputs that have changed."""
        held, self.held = self.held, []
        return sorted({number for number, own, before in held if checksum(own) != before})


class Originals:
    """Puts back what a candidate replaced, which could otherwise do its work off the clock."""

    def __init__(self, *owners: Any) -> None:
        self.kept = [(owner, dict(vars(owner))) for owner in owners]

    def restore(self) -> None:
        for owner, kept in self.kept:
            for name, value in list(vars(owner).items()):
                if name not in kept:
                    if isinstance(owner, type) and hasattr(owner.__base__, name):
                        delattr(owner, name)
                elif value is not kept[name]:
                    setattr(owner, name, kept[name])


@contextlib.contextmanager
def without_modes() -> Iterator[None]:
    """Switches off the modes that a candidate left on, which would see the runner's operations."""
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        yield


def refuse_graphs() -> None:
    """A replay would hide PyTorch's operations, which would pass for the candidate's kernel."""

    def refuse(*_: object, **__: object) -> None:
        raise RuntimeError("CUDA graphs are not allowed: launch your kernels from forward")

    torch.cuda.CUDAGraph.capture_begin = refuse
