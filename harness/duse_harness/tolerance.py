"""How far a result may be from the reference's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch

from .messages import Plan, Precision, Tolerance

BY_DTYPE = {torch.float64: "fp64", torch.float16: "fp16", torch.bfloat16: "bf16"}
SAMPLE = 4096
# Elements compared at a time: few enough for a processor's cache, or for an accelerator's memory.
HOST_PIECE, DEVICE_PIECE = 1 << 17, 1 << 24
# More wrong elements than this are never put down to ties.
MOST_DISPUTED = 1 << 24
# This stands for the distance between a number and an infinity.
INFINITE_JUMP = 1e38


@dataclass(frozen=True)
class Allowance:
    """An element's error is its distance beyond `absolute`, over the sum of its own size and
    `floor`. That may reach `relative`, and the root mean square of all may reach `rms`."""

    relative: float = 0.0
    floor: float = 0.0
    rms: float = math.inf
    absolute: float = 0.0


@dataclass
class Errors:
    """The errors of the elements that are within the allowance, and the places of the others."""

    largest: float
    squares: float
    wrong_count: int
    wrong: list[torch.Tensor]
    # The largest distance of a wrong element that is not NaN.
    farthest: float


def tolerance_of(dtype: torch.dtype, precision: Precision, plan: Plan) -> Tolerance:
    return plan["tolerances"][BY_DTYPE.get(dtype, precision)]


def is_inexact(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_floating_point() or tensor.is_complex())


def widen(tensor: torch.Tensor) -> torch.Tensor:
    """Gives a type that every operation supports."""
    if is_inexact(tensor):
        return tensor.float() if tensor.element_size() < 4 else tensor
    return tensor.long()


def pieces(device: torch.device, *tensors: torch.Tensor) -> Iterator[list[torch.Tensor]]:
    size = HOST_PIECE if device.type == "cpu" else DEVICE_PIECE
    for parts in zip(*(tensor.reshape(-1).split(size) for tensor in tensors), strict=True):
        yield [part.to(device) for part in parts]


def bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    """Gives the elements' bytes in their logical order, starting on a word."""
    flat = tensor.reshape(-1)
    if flat.stride(0) != 1 or flat.storage_offset():
        flat = flat.new_empty(len(flat)).copy_(flat)
    return flat.view(torch.uint8)


def are_identical(one: torch.Tensor, other: torch.Tensor) -> bool:
    """Compares the bytes, several times as fast as the elements could be."""
    one, other = bytes_of(one), bytes_of(other)
    words = len(one) - len(one) % 8
    parts = pieces(one.device, one[:words].view(torch.int64), other[:words].view(torch.int64))
    return all(torch.equal(*part) for part in parts) and torch.equal(one[words:], other[words:])


def largest_size(tensor: torch.Tensor, device: torch.device) -> float:
    """Gives NaN or infinity if the tensor holds one."""
    if not is_inexact(tensor) or not tensor.numel():
        return 0.0
    return float(torch.stack([widen(own).abs().max() for (own,) in pieces(device, tensor)]).max())


def largest_finite(values: torch.Tensor) -> float:
    return float(values.nan_to_num(0, 0, 0).max()) if values.numel() else 0.0


def sample_sizes(tensor: torch.Tensor) -> torch.Tensor:
    """Gives the sizes above 0 of some elements. An odd stride does not fall into step with rows."""
    sizes = widen(tensor.flatten()[:: (tensor.numel() // SAMPLE) | 1]).abs().double().cpu()
    return sizes[sizes.isfinite() & (sizes > 0)]


def distance(wanted: torch.Tensor, got: torch.Tensor) -> torch.Tensor:
    difference = got - wanted
    return difference.abs() if is_inexact(wanted) else difference.double().abs()


def allowed_distance(wanted: torch.Tensor, allowance: Allowance) -> torch.Tensor:
    relative = allowance.relative * (wanted.abs() + allowance.floor)
    return relative.nan_to_num(0, 0, 0) + allowance.absolute


def is_wrong(wanted: torch.Tensor, got: torch.Tensor, allowance: Allowance) -> torch.Tensor:
    if not is_inexact(wanted):
        return wanted != got
    is_close = distance(wanted, got) <= allowed_distance(wanted, allowance)
    return ~(is_close | (wanted == got) | (wanted.isnan() & got.isnan()))


def errors_of(
    expected: torch.Tensor,
    actual: torch.Tensor,
    allowance: Allowance,
    device: torch.device,
    stops_at_first: bool = False,
) -> Errors:
    errors, start = Errors(0.0, 0.0, 0, [], 0.0), 0
    for wanted, got in pieces(device, expected, actual) if expected.numel() else ():
        wanted, got, start = widen(wanted), widen(got), start + len(wanted)
        if is_inexact(wanted):
            error = distance(wanted, got)
            if allowance.absolute:
                error.sub_(allowance.absolute).clamp_(min=0)
            error.div_(wanted.abs().add_(allowance.floor))
        else:
            error = (wanted != got).float()
        largest = float(error.max())
        if not largest <= (allowance.relative if is_inexact(wanted) else 0):
            mask = is_wrong(wanted, got, allowance)
            places = mask.nonzero().flatten()
            errors.wrong_count += len(places)
            if errors.wrong_count <= MOST_DISPUTED or not errors.wrong:
                errors.wrong.append(places + (start - len(wanted)))
            jumps = distance(wanted, got)[places].nan_to_num(0, INFINITE_JUMP)
            errors.farthest = max(errors.farthest, largest_finite(jumps))
            error = error.masked_fill_(mask, 0).nan_to_num_(0, 0, 0)
            largest = float(error.max())
        errors.largest = max(errors.largest, largest)
        errors.squares += float(error.dot(error))
        if stops_at_first and errors.wrong_count:
            break
    return errors
