"""Whether a model with kernels gives what the unchanged model does.

Each kernel has passed the judge, but their roundings add up over the layers. So a result is held
to a bound on its whole error and on its worst element, which widen to a multiple of what the
unchanged model's own result moves by when its weights and inputs move in their last digits.
"""

import math
from collections.abc import Callable
from functools import partial

import torch

from .. import tolerance
from ..layout import contiguous_slot, describe
from ..messages import Plan, Precision

Results = dict[str, torch.Tensor]
# An element whose error is larger is a jump, which no rounding explains.
JUMP = 100.0


def nudged(tensor: torch.Tensor, precision: Precision, plan: Plan) -> torch.Tensor:
    if not tensor.is_floating_point() or tensor.element_size() == 1:
        return tensor
    usual = tolerance.tolerance_of(tensor.dtype, precision, plan)
    reach = max(usual["rounding"] or usual["nudge"], torch.finfo(tensor.dtype).eps)
    wide = tolerance.widen(tensor)
    moved = (wide * torch.empty_like(wide).uniform_(1 - reach, 1 + reach)).to(tensor.dtype)
    # Whole numbers are labels or masks.
    return torch.where(wide == wide.round(), tensor, moved)


def floor_of(result: torch.Tensor) -> float:
    """Gives the median size. A mask may fill most of a result, so the largest size is left out,
    and each of the others counts once."""
    sizes = tolerance.widen(result).abs().nan_to_num(0, 0)
    others = sizes[(sizes > 0) & (sizes < sizes.max())]
    sizes = tolerance.sample_sizes(others if len(others) else sizes.max()).unique()
    return float(sizes.median()) if len(sizes) else 0.0


def describe_error(
    wanted: torch.Tensor,
    got: torch.Tensor,
    moved: Callable[[], torch.Tensor],
    relative: float,
    margin: float,
) -> str | None:
    """As in the judge, an error is measured against the element's own size plus the median."""
    measure = tolerance.Allowance(JUMP, floor_of(wanted) or floor_of(moved()))

    def errors_of(other: torch.Tensor) -> tuple[float, float, int]:
        errors = tolerance.errors_of(wanted, other, measure, wanted.device)
        return math.sqrt(errors.squares / wanted.numel()), errors.largest, errors.wrong_count

    whole, worst, jumps = errors_of(got)
    if jumps:
        return f"is far off in {jumps} of its {wanted.numel()} elements"
    allowed, allowed_worst = relative, margin * relative
    if (whole > allowed or worst > allowed_worst) and moved().shape == wanted.shape:
        own_whole, own_worst, _ = errors_of(moved())
        allowed = max(allowed, margin * own_whole)
        allowed_worst = max(allowed_worst, margin * own_worst)
    for error, bound, where in (
        (whole, allowed, "in the root mean square"),
        (worst, allowed_worst, "in one element"),
    ):
        if error > bound:
            return f"has a relative error of {error:.2e} {where}, where {bound:.2e} is allowed"
    return None


def find_difference(
    expected: Results,
    actual: Results,
    moved: Callable[[], Results],
    precision: Precision,
    plan: Plan,
) -> str | None:
    """`moved` gives the unchanged model's results for nudged weights and inputs."""
    for name in expected.keys() ^ actual.keys():
        return f"{name} is missing" if name in expected else f"{name} is new"
    margin = plan["margin"]

    def moved_one(name: str) -> torch.Tensor:
        return moved().get(name, expected[name])

    for name, wanted in expected.items():
        got, forms = actual[name], [describe([contiguous_slot(t)]) for t in (actual[name], wanted)]
        if forms[0] != forms[1]:
            return f"{name} is {forms[0]}, not {forms[1]}"
        if not wanted.numel() or torch.equal(wanted, got.to(wanted.device)):
            continue
        if not tolerance.is_inexact(wanted):
            count = int((wanted != got.to(wanted.device)).sum())
            own = moved_one(name)
            if own.shape == wanted.shape and count > margin * int((wanted != own).sum()):
                return f"{count} of the {wanted.numel()} elements of {name} differ"
            continue
        relative = tolerance.tolerance_of(wanted.dtype, precision, plan)["relative"]
        if error := describe_error(wanted, got, partial(moved_one, name), relative, margin):
            return f"{name} {error}"
    return None
