"""A task's `forward`, which has a named parameter for each argument that the module was given."""

import inspect
from inspect import Parameter
from typing import Any

from torch.nn import Module

from ..cases import tensors_in
from .calls import Call, odd_part
from .expressions import Expressions
from .messages import Unwritable

VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


class Signature:
    """The parameters keep the module's own order, so that every call binds as it does there."""

    def __init__(self, module: Module, calls: list[Call]) -> None:
        own = inspect.signature(module.forward).parameters.values()
        named = {each.name: each for each in own if each.kind not in VARIADIC}
        positional = [name for name in named if named[name].kind != Parameter.KEYWORD_ONLY]
        counts = [len(call.args) for call in calls]
        unnamed = [f"argument{number}" for number in range(len(positional), max(counts))]
        if unnamed and len(set(counts)) > 1:
            raise Unwritable("it is called with varying numbers of unnamed arguments")
        keywords = dict.fromkeys(name for call in calls for name in call.kwargs)
        names = [*positional, *unnamed, *(name for name in keywords if name not in positional)]
        last = max([max(counts) - 1, *map(names.index, keywords)])
        self.names, self.by_position = names[: last + 1], min(counts)
        self.defaults: dict[str, Any] = {}
        for name in self.names[self.by_position :]:
            default = named[name].default if name in named else None
            if default is not Parameter.empty or self.defaults:
                self.defaults[name] = None if default is Parameter.empty else default
        if odd := odd_part(self.defaults):
            raise Unwritable(f"a default of its forward is {odd}")
        only = [name for name in self.names if name in named]
        only = [name for name in only if named[name].kind == Parameter.POSITIONAL_ONLY]
        self.by_position = max(self.by_position, len(only))

    def inputs(self, call: Call) -> list[Any]:
        """Gives a call's arguments in the parameters' order, with their need for gradients."""
        args, kwargs = call.arguments()
        tensors = tensors_in((args, kwargs))
        for number in call.gradients:
            tensors[number].requires_grad_()
        bound = self.defaults | dict(zip(self.names, args, strict=False)) | kwargs
        return [bound[name] for name in self.names]

    def definition(self, expressions: Expressions) -> list[str]:
        parameters = [
            f"{name}={expressions.of(self.defaults[name])}" if name in self.defaults else name
            for name in self.names
        ]
        by_name = [f"{name}={name}" for name in self.names[self.by_position :]]
        passed = ", ".join([*self.names[: self.by_position], *by_name])
        return [
            f"def forward({', '.join(['self', *parameters])}):",
            f"    return super().forward({passed})",
        ]
