"""How a model's modules were made, and what they held before their first call."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch.nn import Module

from ..shipped.attributes import BUILT_IN

Arguments = tuple[tuple[Any, ...], dict[str, Any]]


@dataclass
class Contents:
    children: dict[str, Any]
    parameters: dict[str, Any]
    buffers: dict[str, Any]
    attributes: dict[str, Any]

    @classmethod
    def of(cls, module: Module) -> "Contents":
        plain = {name: own for name, own in vars(module).items() if name not in BUILT_IN}
        return cls(dict(module._modules), dict(module._parameters), dict(module._buffers), plain)


class Construction:
    def __init__(self) -> None:
        self.made: dict[int, tuple[Module, type, Arguments]] = {}
        self.contents: dict[int, Contents] = {}
        self.is_recording = False

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Notes the arguments of each module that is made."""

        def new(kind: type[Module], /, *args: Any, **kwargs: Any) -> Module:
            module = object.__new__(kind)
            if self.is_recording:
                self.made[id(module)] = module, kind, (args, kwargs)
            return module

        # This stays, because Python cannot give a class its inherited `__new__` back.
        Module.__new__ = staticmethod(new)
        self.is_recording = True
        try:
            yield
        finally:
            self.is_recording = False

    def note_contents(self, model: Module) -> None:
        """A first call may fill a cache, which the task's own first call must fill too."""
        self.contents = {id(module): Contents.of(module) for module in model.modules()}

    def contents_of(self, module: Module) -> Contents:
        return self.contents.get(id(module)) or Contents.of(module)

    def arguments_of(self, module: Module) -> Arguments | None:
        """A deep copy was made with no arguments, so it gets those of its original."""
        _, kind, own = self.made.get(id(module), (None, None, None))
        # A lazy layer has changed its class since.
        if own is None or kind is not type(module):
            return None
        if not any(own):
            for other, others_kind, given in self.made.values():
                if others_kind is kind and any(given) and repr(other) == repr(module):
                    return given
        return own
