"""Expressions that draw a tensor like a real one.

A kernel's guard sees only shapes, so a draw keeps no more of the real structure than the module
needs. A causal mask, for one, becomes a random mask: no kernel can then rely on the triangle.
"""

import math

import torch

# An additive mask closes a place with a number below this.
CLOSED = -1e3
# The least and the most of a mask that is open, so that no kernel can pass over it.
LEAST_OPEN, MOST_OPEN = 0.1, 0.9

# The functions that a task gets if it calls them.
HELPERS = {
    "random_mask": '''\
def random_mask(shape, share):
    """About this share is True. Each row has both values, so that a softmax stays finite."""
    mask = torch.rand(shape) < share
    if mask.dim() and mask.shape[-1] > 1:
        first = torch.randint(0, mask.shape[-1], (*mask.shape[:-1], 1))
        mask.scatter_(-1, (first + 1) % mask.shape[-1], False).scatter_(-1, first, True)
    return mask''',
    "random_offsets": """\
def random_offsets(count, first, last):
    inner = torch.randint(first, last + 1, (count - 2,)).sort().values
    return torch.cat([torch.tensor([first]), inner, torch.tensor([last])])""",
    "strided": """\
def strided(tensor, strides):
    return torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype).copy_(tensor)""",
}


def number(value: float) -> str:
    """Two digits are enough for a scale."""
    return f"{float(f'{value:.2g}'):g}" if math.isfinite(value) else f'float("{value}")'


def scaled(draw: str, factor: float, offset: float = 0.0) -> str:
    text = draw if abs(factor - 1) < 0.05 else f"{number(factor)} * {draw}"
    return f"{text} {'+' if offset > 0 else '-'} {number(abs(offset))}" if offset else text


def draw_like(tensor: torch.Tensor) -> str:
    values, shape = tensor.detach().cpu(), tuple(tensor.shape)
    if not values.numel() or values.is_complex():
        text = (
            f"torch.randn({shape}, dtype=torch.complex64)"
            if values.numel()
            else f"torch.zeros({shape})"
        )
        natural = torch.complex64 if values.numel() else torch.float32
    elif values.dtype == torch.bool:
        text, natural = draw_mask(values), torch.bool
    elif values.is_floating_point():
        text, natural = draw_floats(values.double(), values.dtype), torch.float32
    else:
        text, natural = draw_integers(values.long()), torch.int64
    return text if values.dtype == natural else f"({text}).to({values.dtype})"


def laid_out(draw: str, tensor: torch.Tensor) -> str:
    """Gives a draw the tensor's strides."""
    return draw if tensor.is_contiguous() else f"strided({draw}, {tensor.stride()})"


def draw_mask(mask: torch.Tensor) -> str:
    share = min(max(float(mask.float().mean()), LEAST_OPEN), MOST_OPEN)
    return f"random_mask({tuple(mask.shape)}, {share:.2f})"


def draw_floats(values: torch.Tensor, dtype: torch.dtype) -> str:
    shape, is_closed = tuple(values.shape), values < CLOSED
    if is_closed.any() and ((values == 0) | (values == values.min())).all():
        lowest = float(values.min())
        is_least = lowest == torch.finfo(dtype).min
        closed = f"torch.finfo({dtype}).min" if is_least else number(lowest)
        return (
            f"torch.zeros({shape}, dtype={dtype}).masked_fill(~{draw_mask(~is_closed)}, {closed})"
        )
    if values.any() and values.numel() > 1 and ((values == 0) | (values == 1)).all():
        return f"{draw_mask(values == 1)}.float()"
    finite = values[values.isfinite()]
    if not finite.any():
        return f"torch.randn({shape})"
    low, high, mean = float(finite.min()), float(finite.max()), float(finite.mean())
    if low == high:
        return scaled(f"(0.5 + torch.rand({shape}))", mean)
    # Sines and cosines, as in a rotary table, stay within their bounds.
    if low >= 0 or 0.99 < max(high, -low) <= 1:
        return scaled(f"torch.rand({shape})", high - low, low)
    deviation = float(finite.std())
    return scaled(f"torch.randn({shape})", deviation, mean if abs(mean) > 0.1 * deviation else 0)


def marker_in(values: torch.Tensor) -> int | None:
    """Gives a value that stands apart, as the -100 or the 255 of an ignored label does."""
    distinct = values.unique().tolist()
    if len(distinct) > 1 and distinct[0] < 0 <= distinct[1]:
        return int(distinct[0])
    is_apart = len(distinct) > 1 and distinct[-1] > 2 * (distinct[-2] + 1) > 0
    return int(distinct[-1]) if is_apart and (values == distinct[-1]).sum() > 1 else None


def draw_integers(values: torch.Tensor) -> str:
    shape, low, high = tuple(values.shape), int(values.min()), int(values.max())
    if values.dim() == 1 and len(values) > 2:
        if len(values.unique()) == len(values) == high - low + 1:
            # Places to write to must stay distinct.
            return f"torch.randperm({len(values)})" + f" + {low}" * (low != 0)
        if low == 0 < high and (values.diff() >= 0).all():
            return f"random_offsets({len(values)}, {low}, {high})"
    if values.dim() > 1 and 0 <= low and high == 1:
        return f"{draw_mask(values == 1)}.long()"
    if (marker := marker_in(values)) is not None:
        rest = values[values != marker]
        draw = f"torch.randint({int(rest.min())}, {int(rest.max()) + 1}, {shape})"
        return f"{draw}.masked_fill({draw_mask(values == marker)}, {marker})"
    return f"torch.randint({min(low, 0) if low == high else low}, {high + 1}, {shape})"
