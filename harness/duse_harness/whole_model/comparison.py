"""Whether a model with kernels gives what the unchanged model does.

Each kernel has passed the judge, but their roundings add up over the layers. So a result is held
to a bound on its whole error and on its worst element, which widen to a multiple of what the
unchanged model's own result moves by when its weights and inputs move in their last digits.
"""

import math
from collections.abc import Callable

import torch

from .. import tolerance
from ..layout import contiguous_slot, describe
from ..messages import Plan, Precision

Results = dict[str, torch.Tensor]


def nudged(tensor: torch.Tensor, precision: Precision, plan: Plan) -> torch.Tensor:
    if not tensor.is_floating_point() or tensor.element_size() == 1:
        return tensor
    usual = tolerance.tolerance_of(tensor.dtype, precision, plan)
    reach = max(usual["rounding"] or usual["nudge"], torch.finfo(tensor.dtype).eps)
    wide = tolerance.widen(tensor)
    moved = (wide * torch.empty_like(wide).uniform_(1 - reach, 1 + reach)).to(tensor.dtype)
    # Whole numbers are labels or masks.
    return torch.where(wide == wide.round(), tensor, moved)


def sizes_of(values: torch.Tensor) -> tuple[float, float]:
    """Gives the root mean square and the largest size."""
    sizes = values.abs().double()
    return float(sizes.square().mean().sqrt()), float(sizes.max())


def errors_of(wanted: torch.Tensor, got: torch.Tensor) -> tuple[float, float]:
    wanted, got = tolerance.widen(wanted), tolerance.widen(got.to(wanted.device))
    is_same = (wanted == got) | (wanted.isnan() & got.isnan())
    distances = tolerance.distance(wanted, got).nan_to_num(math.inf, math.inf)
    return sizes_of(distances.masked_fill(is_same, 0))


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
    for name, wanted in expected.items():
        got, forms = actual[name], [describe([contiguous_slot(t)]) for t in (actual[name], wanted)]
        if forms[0] != forms[1]:
            return f"{name} is {forms[0]}, not {forms[1]}"
        if not wanted.numel() or torch.equal(wanted, got.to(wanted.device)):
            continue
        if not tolerance.is_inexact(wanted):
            count = int((wanted != got.to(wanted.device)).sum())
            own = moved().get(name, wanted)
            if own.shape == wanted.shape and count > margin * int((wanted != own).sum()):
                return f"{count} of the {wanted.numel()} elements of {name} differ"
            continue
        whole, worst = errors_of(wanted, got)
        usual, largest = sizes_of(tolerance.widen(wanted).nan_to_num(0, 0, 0))
        relative = tolerance.tolerance_of(wanted.dtype, precision, plan)["relative"]
        allowed, allowed_worst = relative * usual, margin * relative * largest
        if whole > allowed or worst > allowed_worst:
            own = moved().get(name, wanted)
            shifts = errors_of(wanted, own) if own.shape == wanted.shape else (0.0, 0.0)
            if math.isfinite(shifts[1]):
                allowed = max(allowed, margin * shifts[0])
                allowed_worst = max(allowed_worst, margin * shifts[1])
        if whole > allowed:
            bound = f"where {allowed:.2e} is allowed"
            return f"{name} is off by {whole:.2e} in the root mean square, {bound}"
        if worst > allowed_worst:
            return (
                f"an element of {name} is off by {worst:.2e}, where {allowed_worst:.2e} is allowed"
            )
    return None
