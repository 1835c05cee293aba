"""The random inputs of a definition.

SOL-ExecBench chooses a float input's distribution by its name, and sets its tolerances for those
values, so the same names give the same kinds of values here. Its norms' weights and biases are
ones and zeros. Here they vary around those, or a kernel could leave them out.
"""

import math
import re
from collections.abc import Callable

import torch

from .messages import Json, TaskFault

Shape = list[int]


def causal_mask(shape: Shape, dtype: torch.dtype) -> torch.Tensor:
    return torch.full(shape, torch.finfo(dtype).min, dtype=dtype).triu_(1)


def binary_mask(shape: Shape) -> torch.Tensor:
    return torch.randint(0, 2, shape)


def probabilities(shape: Shape) -> torch.Tensor:
    return torch.randn(shape).softmax(-1)


def uniform(low: float, high: float) -> Callable[[Shape], torch.Tensor]:
    return lambda shape: torch.empty(shape).uniform_(low, high)


# The first pattern that matches an input's whole name gives its values.
BY_NAME: dict[str, Callable[[Shape], torch.Tensor]] = {
    r".*norm\d*_weight": uniform(0.5, 1.5),
    r".*norm\d*_bias": uniform(-0.1, 0.1),
    r"(x|text|aspect_ratio|drop|attention)_mask": binary_mask,
    r"cos|cos_cached|rope_cos": lambda shape: torch.randn(shape).cos_(),
    r"sin|sin_cached|rope_sin": lambda shape: torch.randn(shape).sin_(),
    r"(.*_)?(r?std|var|variance)\d*": lambda shape: torch.randn(shape).abs_().add_(0.1),
    r"A": uniform(-1, -0.001),
    r"A_log": uniform(-5, -1),
    r"A_cumsum": lambda shape: uniform(-0.1, 0)(shape).cumsum_(-1),
    r"g": uniform(-5, 0),
    r"(attn|attention|routing)_weights|probs": probabilities,
}
MATRIX = r"(weight|.*_(weights?|projs?|weight_matrix))\d*"
BINARY = r"binary|\{0, 1\}|0 or 1|1\.0 for valid|0\.0 for masked"


def dtype_named(name: str) -> torch.dtype:
    dtype = getattr(torch, "float4_e2m1fn_x2" if name == "float4_e2m1" else name, None)
    if not isinstance(dtype, torch.dtype):
        raise TaskFault(f"this PyTorch has no dtype `{name}`")
    return dtype


def random_tensor(name: str, spec: Json, shape: Shape) -> torch.Tensor:
    dtype = dtype_named(spec["dtype"])
    if dtype == torch.bool:
        return torch.randint(0, 2, shape, dtype=dtype)
    if not dtype.is_floating_point:
        limits = torch.iinfo(dtype)
        return torch.randint(max(limits.min, -1024), min(limits.max + 1, 1024), shape, dtype=dtype)
    if spec["dtype"].startswith("float4"):
        # Each byte holds two numbers, and the definition's shape counts the numbers.
        return torch.randint(0, 256, [*shape[:-1], shape[-1] // 2], dtype=torch.uint8).view(dtype)
    if dtype.itemsize == 1:
        return torch.randn(shape).clamp_(-2, 2).to(dtype)
    return random_floats(name, (spec["description"] or "").lower(), shape, dtype).to(dtype)


def random_floats(name: str, description: str, shape: Shape, dtype: torch.dtype) -> torch.Tensor:
    is_square = len(shape) >= 2 and shape[-1] == shape[-2]
    is_causal = "attention mask" in description and "causal" in description
    if is_square and (is_causal or name in ("attention_mask", "causal_mask")):
        return causal_mask(shape, dtype)
    if name.endswith("_mask") and re.search(BINARY, description):
        return binary_mask(shape)
    for pattern, draw in BY_NAME.items():
        if re.fullmatch(pattern, name):
            return draw(shape)
    if "softmax" in description and "output" in description:
        return probabilities(shape)
    values = torch.randn(shape, dtype=torch.promote_types(dtype, torch.float32))
    is_matrix = len(shape) >= 2 and re.fullmatch(MATRIX, name)
    return values.div_(math.sqrt(shape[-1])) if is_matrix else values
