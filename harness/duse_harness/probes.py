"""The calls that only the reference gets, from which the judge learns a task."""

import sys
from typing import Any

import torch
from torch.nn import Module

from . import models, precision, state
from .layout import Layout, Slot, contiguous_slot, dtype_of
from .messages import Json, Setting
from .modes import Jitter, SizeWatcher
from .orders import Reply, Signature
from .shipped.forms import outputs_of
from .state import State
from .steps import Step, plain_outputs, plain_results, prepare_step
from .survey import Survey


class Probes:
    def __init__(self, model: Module, weights: Json, setting: Setting, place: torch.device) -> None:
        self.model, self.setting, self.place = model, setting, place
        self.survey = Survey(model, weights, setting["precision"])

    def call(self, mode: str, step: Step, reply: Reply) -> tuple[Any, list[Any]]:
        """Gives what `Step.run` would, and adds what it finds to the reply."""
        if mode == "first":
            reply["casts"] = self.find_casts(step)
            return None, []
        if mode == "second":
            return self.find_state(step, reply), []
        sizes = SizeWatcher()
        with sizes if mode == "sizes" else Jitter():
            result = step.run()
        reply["largest"] = min(sizes.largest, sys.float_info.max)
        reply["has_products"] = sizes.has_products
        return result

    def find_casts(self, step: Step) -> list[str]:
        """Names the plain float32 tensors that must be cast, if the reference leaves 16 bits."""
        plain = models.plain_tensors(self.model)
        names = [name for name, tensor in plain.items() if tensor.dtype == torch.float32]
        may_cast = bool(names) and self.setting["precision"] in precision.DTYPES
        try:
            outputs = plain_outputs(self.model(*step.arguments), self.place)
        except RuntimeError:
            if not may_cast:
                raise
            return names
        return names if may_cast and any(own.dtype == torch.float32 for own in outputs) else []

    def find_state(self, step: Step, reply: Reply) -> list[torch.Tensor]:
        """Gives the state's values. What only a first call changed is a cache, and no state."""
        before = state.snapshot(self.model)
        with torch.set_grad_enabled(self.setting["backward"]):
            outputs = outputs_of(self.survey.call(step.arguments))
        numbers = [n for n, own in enumerate(outputs) if getattr(own, "requires_grad", False)]
        reply["differentiable"] = [(n, contiguous_slot(outputs[n])) for n in numbers]
        reply["state"] = state.changed_since(before, self.model)
        self.survey.state |= {own["name"] for own in reply["state"]}
        return [own.to(self.place) for own in State(self.model, reply["state"]).detach()]

    def call_exactly(
        self, signature: Signature, inputs: Layout, slots: list[Slot]
    ) -> list[torch.Tensor]:
        """Calls a copy of the model in the next higher precision, and rounds its results."""
        tensors = inputs.tensors()
        floats = [t for t in [*tensors, *self.model.parameters()] if t.is_floating_point()]
        dtype = torch.float32 if any(t.element_size() < 4 for t in floats) else torch.float64
        wide = [t.to(dtype) if t.is_floating_point() else t.clone() for t in tensors]
        model = models.widened(self.model, dtype)
        variables = State(model, signature["state"])
        step = prepare_step(model, variables, signature, wide)
        results, _ = plain_results(step, step.run(), self.place)
        variables.get(step.values)
        inputs.fill(wide)
        return [own.to(dtype_of(slot)) for own, slot in zip(results, slots, strict=True)]
