"""The elements of a result that are outside their allowance, and whether ties excuse them.

A rounding, a threshold or a selection may differ where the reference's own does, in a variant that
is as right as the reference: with nudged inputs, other ties or a higher precision.
"""

import math

import torch

from .messages import Plan
from .tolerance import (
    INFINITE_JUMP,
    MOST_DISPUTED,
    Allowance,
    Errors,
    allowed_distance,
    bytes_of,
    distance,
    errors_of,
    is_inexact,
    is_wrong,
    widen,
)


def has_repeats(tensor: torch.Tensor) -> bool:
    """Says whether a row of integers holds a value twice."""
    return bool((widen(tensor).sort().values.diff() == 0).any())


class Dispute:
    def __init__(
        self, expected: torch.Tensor, actual: torch.Tensor, allowance: Allowance, errors: Errors
    ) -> None:
        self.expected, self.allowance, self.count = expected, allowance, errors.wrong_count
        self.places = torch.cat(errors.wrong).to(expected.device)
        self.wanted, self.got = self.pick(expected), self.pick(actual)
        self.error = distance(self.wanted, self.got).nan_to_num(math.inf, INFINITE_JUMP)
        self.allowed = allowed_distance(self.wanted, allowance)
        self.is_near = torch.zeros_like(self.places, dtype=torch.bool)
        self.has_jumped = torch.zeros_like(self.is_near)
        # The most elements that the reference itself has moved at once, and its longest jump.
        self.own_count, self.farthest = 0, 0.0
        # The places that the variants have moved, and how many each was the first to move.
        self.moved, self.novelties = self.places[:0].cpu(), list[int]()
        # No order of ties gives an index twice, as long as the reference's never do.
        is_index = expected.dtype in (torch.int32, torch.int64) and expected.dim() > 0
        is_small = expected.numel() <= MOST_DISPUTED
        self.repeats = is_index and is_small and has_repeats(actual) and not has_repeats(expected)

    def pick(self, tensor: torch.Tensor) -> torch.Tensor:
        as_bytes = bytes_of(tensor).view(-1, tensor.element_size())
        return widen(as_bytes[self.places].view(tensor.dtype).flatten())

    def add(self, variant: torch.Tensor, device: torch.device) -> None:
        errors, own = errors_of(self.expected, variant, self.allowance, device), self.pick(variant)
        self.own_count = max(self.own_count, errors.wrong_count)
        self.farthest = max(self.farthest, errors.farthest)
        moved = torch.cat([self.moved, *(places.cpu() for places in errors.wrong)]).unique()
        self.novelties.append(len(moved) - len(self.moved))
        self.moved, self.repeats = moved, self.repeats and not has_repeats(variant)
        self.has_jumped |= is_wrong(self.wanted, own, self.allowance)
        self.is_near |= own == self.got
        if is_inexact(own):
            self.is_near |= self.error <= self.allowed + distance(self.wanted, own).nan_to_num(0, 0)

    def is_too_frequent(self, plan: Plan) -> bool:
        most = plan["margin"] * self.own_count + plan["spare_elements"]
        return self.count > min(most, MOST_DISPUTED)

    def is_within_a_jump(self) -> torch.Tensor:
        """Less than twice the longest jump is one step of a rounding, or any choice among ties."""
        return self.error < 2 * self.farthest

    def is_excused(self) -> torch.Tensor:
        return self.is_near | (self.has_jumped & self.is_within_a_jump())

    def is_settled(self, plan: Plan, allows_unseen: bool = False) -> bool:
        """Odd inputs can have more ties than the variants get to. With `allows_unseen`, elements
        that none has moved are held to the number that the last variants were the first to move."""
        open_places = ~self.is_excused()
        unseen = plan["margin"] * max(self.novelties[-4:], default=0) * allows_unseen
        is_plausible = open_places.sum() <= unseen and self.is_within_a_jump()[open_places].all()
        return bool(is_plausible) and not self.repeats and not self.is_too_frequent(plan)

    def describe(self) -> str:
        """Says how many elements are wrong, and where the worst is that has no excuse."""
        is_excused = self.is_excused()
        errors = self.error if is_excused.all() else self.error.where(~is_excused, -1)
        worst, place = int(errors.argmax()), list[int]()
        rest = int(self.places[worst])
        for extent in reversed(self.expected.shape):
            rest, subscript = divmod(rest, extent)
            place.insert(0, subscript)
        got, wanted = self.got[worst].item(), self.wanted[worst].item()
        values = f"{got} for the reference's {wanted}"
        if is_inexact(self.wanted):
            digits = 16 if self.wanted.dtype == torch.float64 else 7
            values = (
                f"{got:.{digits}g} for the reference's {wanted:.{digits}g} (off by"
                f" {abs(got - wanted):.2e}, {float(self.allowed[worst]):.2e} is allowed)"
            )
        text = f"{self.count} of {self.expected.numel()} elements are wrong. The worst is at"
        return f"{text} {place}: {values}{'. A row holds an index twice' * self.repeats}"
