"""Guard zones around tensors, and around the functions that a runner calls off the clock."""

from typing import Any

import torch

# Elements on either side of a tensor.
GUARD = 256
# NaN in every type of float.
CANARY = 0xFF


class Guarded:
    """A dense tensor that starts as NaN, between two zones that must stay so."""

    def __init__(self, like: torch.Tensor, strides: Any, device: Any) -> None:
        self.zone = GUARD * like.element_size()
        self.whole = torch.full(
            [like.nbytes + 2 * self.zone], CANARY, dtype=torch.uint8, device=device
        )
        self.tensor = self.whole.view(like.dtype).as_strided(like.shape, strides, GUARD)

    def is_intact(self) -> bool:
        zones = self.whole[: self.zone], self.whole[-self.zone :]
        return all(zone.eq(CANARY).all() for zone in zones)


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
