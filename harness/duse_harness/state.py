"""A module's state: what the reference changes in itself from one call to the next.

The judge sets it before each call as if it were an input, and checks it afterwards as an output.
"""

from typing import Any, TypedDict

import torch
from torch.nn import Module, Parameter

from . import models
from .guards import checksum


class Variable(TypedDict):
    name: str
    is_number: bool
    # A parameter or a buffer, which a candidate must have too.
    is_registered: bool
    # A weight in training, which the judge changes between calls, and the model leaves alone.
    is_learned: bool


def snapshot(model: Module) -> dict[str, Any]:
    """Gives for each attribute a form and a value that change when it does."""
    named = [*model.named_parameters(), *model.named_buffers(), *models.plain_attributes(model)]
    return {
        name: ((own.shape, own.dtype), checksum(own)) if torch.is_tensor(own) else (None, repr(own))
        for name, own in named
    }


def changed_since(before: dict[str, Any], model: Module) -> list[Variable]:
    plain, variables = dict(models.plain_attributes(model)), list[Variable]()
    for name, (form, value) in snapshot(model).items():
        if name in before and before[name] != (form, value):
            if before[name][0] != form:
                raise ValueError(f"`{name}` changes its shape at each call: make it an input")
            variables.append(
                Variable(
                    name=name, is_number=not form, is_registered=name not in plain, is_learned=False
                )
            )
    return variables


def as_tensor(value: Any) -> torch.Tensor:
    return torch.as_tensor(value, dtype=torch.float64 if isinstance(value, float) else None)


class State:
    """The variables of one model. A plain attribute that a candidate lacks is passed over."""

    def __init__(self, model: Module, variables: list[Variable]) -> None:
        self.model, self.variables = model, variables
        # Each call starts with the same tensors, since the last one's may be its inputs or outputs.
        self.homes: dict[str, torch.Tensor] = {}

    def missing(self) -> list[Variable]:
        return [variable for variable in self.variables if not self.has(variable["name"])]

    def has(self, name: str) -> bool:
        owner, _, attribute = name.rpartition(".")
        return hasattr(models.read(self.model, owner) if owner else self.model, attribute)

    def set(self, values: list[torch.Tensor]) -> None:
        for variable, value in zip(self.variables, values, strict=True):
            name = variable["name"]
            if not self.has(name):
                continue
            if variable["is_number"]:
                models.write(self.model, name, value.item())
                continue
            if name not in self.homes:
                own = models.read(self.model, name)
                fits = torch.is_tensor(own) and own.shape == value.shape
                is_placed = fits and (own.device == value.device or isinstance(own, Parameter))
                self.homes[name] = own if is_placed else value.clone()
            if self.homes[name].shape != value.shape:
                self.homes[name] = value.clone()
            self.homes[name].copy_(value)
            models.write(self.model, name, self.homes[name])

    def get(self, places: list[torch.Tensor]) -> None:
        for variable, place in zip(self.variables, places, strict=True):
            if (own := models.read(self.model, variable["name"])) is not None:
                place.copy_(as_tensor(own))

    def detach(self) -> list[torch.Tensor]:
        """Gives each variable memory of its own, and gives its value."""
        for name in (variable["name"] for variable in self.variables):
            own = models.read(self.model, name)
            if torch.is_tensor(own) and not isinstance(own, Parameter):
                models.write(self.model, name, own.clone())
        return [as_tensor(models.read(self.model, own["name"])) for own in self.variables]
