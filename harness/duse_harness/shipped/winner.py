"""Putting the guard into a new model, or into a module that is built already."""

import copy
import functools
from typing import Any

import torch
from torch.nn import Module

from .attributes import GUARD, LAYERS, settings_of, snapshot_of
from .forms import Parameters, forms_of
from .guard import Dispatcher, Guard, apart_from_users_seeds


class Winner(Dispatcher):
    def guarded(self, base: Any) -> Any:
        """Gives a subclass whose `forward` asks the guard."""
        winner = self

        class Guarded(base):
            @functools.wraps(base.forward)
            def forward(self, *args: Any, **kwargs: Any) -> Any:
                if torch.compiler.is_compiling() or GUARD not in self.__dict__:
                    return base.forward(self, *args, **kwargs)
                return winner.call(self, base.forward, args, kwargs)

            def _apply(self, *args: Any, **kwargs: Any) -> Any:
                """Frees the kernel's copy of the weights when the module moves."""
                if GUARD in self.__dict__:
                    self.__dict__[GUARD].binding = None
                return super()._apply(*args, **kwargs)

            @property
            def kernel_calls(self) -> int:
                return self.__dict__[GUARD].kernel_calls

        return Guarded

    def snapshots_of(self, module: Module) -> dict[str, Any]:
        return {name: snapshot_of(own) for name, own in settings_of(module, self.verified).items()}

    def construct(self, module: Module, args: Any, kwargs: Any) -> None:
        """Runs the reference's constructor, which may change its arguments, and adds the guard."""
        tensors: list[torch.Tensor] = []
        arguments = Parameters(self.model_class.__init__, 1).complete(args, kwargs)
        form = forms_of(arguments, tensors)
        self.model_class.__init__(module, *args, **kwargs)
        vars(module)[GUARD] = guard = Guard(
            self.snapshots_of(module), arguments if tensors else None
        )
        if form != self.verified["arguments"]:
            guard.obstacle = f"the model was built with ({form})"

    @functools.cached_property
    def tasks_settings(self) -> dict[str, Any]:
        """The settings of the task's own model that matter, and that another's can be equal to."""
        with apart_from_users_seeds():
            arguments = [] if self.verified["function"] else self.reference.get_init_inputs()
            model = self.model_class(*arguments)
        wanted = {*self.verified["read"], *dict(model.named_modules()), LAYERS}
        snapshots = self.snapshots_of(model).items()
        return {
            n: own for n, own in snapshots if n in wanted and isinstance(own, str | torch.Tensor)
        }

    def use_kernel(self, module: Module) -> None:
        """Puts the kernel into a module that is built already, and computes what `Model` does."""
        if GUARD in vars(module):
            raise ValueError(f"this {type(module).__name__} has a kernel already")
        vars(module)[GUARD] = Guard(self.snapshots_of(module) | self.tasks_settings, None)
        base = type(module)

        class Guarded(self.guarded(base)):  # type: ignore[misc]
            def __reduce_ex__(self, _: Any) -> Any:
                """This class has no name to be loaded by, so the module is saved without it."""
                state = {
                    name: own for name, own in Module.__getstate__(self).items() if name != GUARD
                }
                return object.__new__, (base,), state

            def __deepcopy__(self, memo: dict[int, Any]) -> Any:
                memo[id(self)] = other = object.__new__(type(self))
                other.__setstate__(copy.deepcopy(self.__getstate__(), memo))
                return other

        Guarded.__name__ = Guarded.__qualname__ = base.__name__
        module.__class__ = Guarded
