"""A module's attributes, and the settings among them, which a kernel may take for constants."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import Module

from .forms import LITERALS, form_of
from .verified import Verified

GUARD = "_kernel_guard"
# These attributes are PyTorch's own, in every module.
BUILT_IN = frozenset(vars(Module()))
# A recurrent layer lists its weights a second time under these names.
DERIVED = ("_flat_weights", "_flat_weight_refs")
HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
# The setting that stands for a module's own list of layers.
LAYERS = "its layers"
# The same table, computed in two ways, may differ by this share.
ROUNDING = 1e-5

# The dictionary that holds an attribute, and its key there.
Place = tuple[dict[str, Any], str]


def places_in(model: Module) -> Iterator[tuple[str, Place]]:
    """Gives every attribute, parameter, buffer and layer of a model, by dotted name."""
    for prefix, module in model.named_modules(remove_duplicate=False):
        for owner in (vars(module), module._parameters, module._buffers, module._modules):
            for key in owner.keys():
                if key not in BUILT_IN and key not in (GUARD, *DERIVED):
                    yield f"{prefix}.{key}".lstrip("."), (owner, key)


def attributes_of(model: Module) -> dict[str, Any]:
    return {name: owner[key] for name, (owner, key) in places_in(model)}


def settings_of(module: Module, verified: Verified) -> dict[str, Any]:
    free = {*verified["weights"], *verified["state"], *verified["caches"]} - {*verified["fixed"]}
    settings = {name: own for name, own in attributes_of(module).items() if name not in free}
    return settings | {LAYERS: list(module._modules)}


def snapshot_of(value: Any) -> Any:
    """Gives a tensor's copy, a text for what has a form, and any other object itself."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    if isinstance(value, Module):
        hooks = [len(getattr(value, name)) for name in HOOKS]
        return repr((type(value).__name__, list(value._modules), hooks, "forward" in vars(value)))
    if isinstance(value, (*LITERALS, list, tuple, dict, set)) or hasattr(value, "__qualname__"):
        return form_of(value, [])
    return value


def is_unchanged(snapshot: Any, value: Any) -> bool:
    """Allows for a move to another device or dtype."""
    if isinstance(snapshot, torch.Tensor):
        if snapshot.is_meta or not torch.is_tensor(value) or snapshot.shape != value.shape:
            return False
        rounding = ROUNDING if value.is_floating_point() else 0
        return bool(torch.allclose(snapshot.to(value), value, rounding, 0, equal_nan=True))
    now = snapshot_of(value)
    return now is snapshot or (
        isinstance(now, str) and isinstance(snapshot, str) and now == snapshot
    )
