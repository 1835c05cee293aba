"""A module's attributes, and noticing that they have changed."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.nn import Module, Parameter

from .forms import LITERALS

GUARD = "_kernel_guard"
# These attributes are PyTorch's own, in every module.
BUILT_IN = frozenset(vars(Module()))

# The dictionary that holds an attribute, and its key there.
Place = tuple[dict[str, Any], str]


def places_in(model: Module) -> Iterator[tuple[str, Place]]:
    """Gives every attribute, parameter, buffer and layer of a model, by dotted name."""
    for prefix, module in model.named_modules(remove_duplicate=False):
        for owner in (vars(module), module._parameters, module._buffers, module._modules):
            for key in owner.keys():
                if key not in BUILT_IN and key != GUARD:
                    yield f"{prefix}.{key}".lstrip("."), (owner, key)


def attributes_of(model: Module) -> dict[str, Any]:
    return {name: owner[key] for name, (owner, key) in places_in(model)}


def snapshot_of(value: Any) -> Any:
    """Gives what `is_unchanged` compares with. A layer's own attributes are compared separately."""
    if isinstance(value, torch.Tensor):
        return value.detach().clone()
    return type(value).__name__ if isinstance(value, Module) else value


def is_unchanged(before: Any, value: Any) -> bool:
    """Allows for a move to another device or dtype."""
    if isinstance(before, torch.Tensor) and isinstance(value, torch.Tensor):
        return not before.is_meta and bool(torch.equal(before.to(value), value))
    if isinstance(value, (*LITERALS, Module)):
        return type(before) is type(snapshot_of(value)) and bool(before == snapshot_of(value))
    return before is value


class CountsWrites:
    """A write through `.data` leaves a tensor's version as it is. One through this does not."""

    __torch_function__ = torch._C._disabled_torch_function_impl
    data = property(torch.Tensor.detach, torch.Tensor.data.__set__)


class CountedParameter(CountsWrites, Parameter):
    pass


class CountedTensor(CountsWrites, torch.Tensor):
    def __deepcopy__(self, _: object) -> torch.Tensor:
        return self.detach().clone()

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self.detach().__reduce_ex__(protocol)


COUNTED = {Parameter: CountedParameter, torch.Tensor: CountedTensor}
# Any other subclass may give its operations another meaning.
PLAIN = frozenset([*COUNTED, *COUNTED.values()])


class Watch:
    """Tells in about a microsecond whether some attributes are still what they were."""

    def __init__(self, places: list[Place], copied: list[torch.Tensor]) -> None:
        """`copied` are the tensors among them whose values matter too."""
        self.attributes = [(owner, key, owner[key]) for owner, key in places]
        tensors = [own for _, _, own in self.attributes if type(own) in PLAIN]
        self.tensors = [(own, own.data_ptr(), own.requires_grad) for own in tensors]
        self.versions = [(own, own._version) for own in copied if not own.is_inference()]
        for tensor, _ in self.versions:
            tensor.__class__ = COUNTED.get(type(tensor), type(tensor))
        # While these live, no new weights can get the same addresses.
        self.storages = [own.untyped_storage() for own in tensors]

    def is_current(self) -> bool:
        """Plain loops take half the time of `all`."""
        for owner, key, value in self.attributes:
            if owner.get(key) is not value:
                return False
        for tensor, address, requires_grad in self.tensors:
            if tensor.data_ptr() != address or tensor.requires_grad != requires_grad:
                return False
        for tensor, version in self.versions:
            if tensor._version != version:
                return False
        return True
