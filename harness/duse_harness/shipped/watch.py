"""Noticing, in about a microsecond, that a module has changed."""

import weakref
from typing import Any

import torch
from torch.nn import Module, Parameter
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.weak import WeakIdKeyDictionary

from .attributes import HOOKS, Place

DATA = torch.Tensor.data
# For each counted tensor, the view that all its `.data` come from, and share a version with.
VIEWS = WeakIdKeyDictionary()


class CountsWrites:
    """A write through `.data` leaves a tensor's version as it is. Here it changes a view's."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def view_of_data(self) -> torch.Tensor:
        if self not in VIEWS:
            with torch.inference_mode(False):
                VIEWS[self] = DATA.__get__(self)
        return VIEWS[self]

    @property
    def data(self) -> torch.Tensor:
        return self.view_of_data().detach()

    @data.setter
    def data(self, values: torch.Tensor) -> None:
        if (view := VIEWS.pop(self, None)) is not None:
            torch.autograd.graph.increment_version(view)
        DATA.__set__(self, values)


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
# The watches over weights of which a kernel has a copy.
WATCHES: "weakref.WeakSet[Watch]" = weakref.WeakSet()


def note_step(optimiser: Any, *_: object) -> None:
    """A fused optimiser changes weights and leaves their versions as they are."""
    if WATCHES:
        stepped = {id(own) for group in optimiser.param_groups for own in group["params"]}
        for watch in WATCHES:
            watch.is_stepped |= not stepped.isdisjoint(watch.counted)


register_optimizer_step_post_hook(note_step)


class Watch:
    def __init__(self, module: Module, places: list[Place]) -> None:
        layers = list(module.modules())[1:]
        places = places + [(vars(own), "forward") for own in layers]
        self.attributes: list[Any] = [(owner, key, owner.get(key)) for owner, key in places]
        tensors = [own for _, _, own in self.attributes if type(own) in PLAIN]
        self.addresses = [(own, own.data_ptr()) for own in tensors]
        self.lists = [getattr(own, name) for own in layers for name in (*HOOKS, "_modules")]
        self.lists.append(module._modules)
        self.length = sum(map(len, self.lists))
        self.versions: list[tuple[torch.Tensor, int]] = []
        self.counted, self.is_stepped = set[int](), False

    def count_writes(self, tensors: list[Any]) -> None:
        """Watches the values of these tensors, which covers their addresses too."""
        for tensor in tensors:
            if type(tensor) in PLAIN and not tensor.is_inference():
                tensor.__class__ = COUNTED.get(type(tensor), type(tensor))
                # A plain view has the same version, and gives it several times as fast.
                views = tensor.detach(), tensor.view_of_data()
                self.versions += [(own, own._version) for own in views]
                self.counted.add(id(tensor))
                WATCHES.add(self)
        self.addresses = [pair for pair in self.addresses if id(pair[0]) not in self.counted]

    def is_current(self) -> bool:
        """Plain loops take half the time of `all`."""
        for owner, key, value in self.attributes:
            if owner.get(key) is not value:
                return False
        for tensor, address in self.addresses:
            if tensor.data_ptr() != address:
                return False
        for tensor, version in self.versions:
            if tensor._version != version:
                return False
        return not self.is_stepped and sum(map(len, self.lists)) == self.length
