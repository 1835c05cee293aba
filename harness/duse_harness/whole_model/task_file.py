"""The text of a task for a group of equal modules, which is tested against each of them."""

import itertools
import re
import sys
import textwrap
from types import ModuleType
from typing import Any

import torch
from torch.nn import Module

from ..cases import tensors_in
from ..shipped.forms import outputs_of
from ..shipped.sources import execute as execute_in
from . import draws, expressions
from .behaviour import fixed_constants, gives_the_same, has_constants, run_once
from .calls import Call
from .construction import Construction
from .corrections import Corrections
from .expressions import Expressions
from .library import library_comments
from .messages import Unwritable
from .signature import Signature
from .step import Steps, draw_cases, map_tensors

# Each pass of corrections reaches one level deeper into a blank module.
MOST_PASSES = 12
HELPERS = draws.HELPERS | expressions.HELPERS
NUMBERS = itertools.count()


def execute(text: str) -> ModuleType:
    """A dataclass looks its module up by name, so the module is registered."""
    module = ModuleType(f"task_{next(NUMBERS)}")
    sys.modules[module.__name__] = module
    execute_in(text, module, None)
    return module


class TaskWriter:
    def __init__(
        self, modules: list[Module], calls: list[Call], written: Expressions, steps: Steps
    ) -> None:
        self.modules, self.calls, self.written, self.steps = modules, calls, written, steps
        real, self.signature = modules[0], Signature(modules[0], calls)
        self.base = written.source.name_of(type(real))
        arguments = written.constructor_arguments(real)
        start = (
            "nn.Module.__init__(self)" if arguments is None else f"super().__init__({arguments})"
        )
        self.constructor, self.forward = [start], self.signature.definition(written)
        types = {own.dtype for own in real.parameters() if own.is_floating_point()}
        if arguments is not None and len(types) == 1 and types != {torch.float32}:
            self.constructor.append(f"self.to({types.pop()})")
        cases = [self._case(self.signature.inputs(call)) for call in calls]
        self.cases = list(dict.fromkeys(cases))
        self.comments = library_comments(real, run_once(real, calls[0], steps)[0])

    def _case(self, inputs: list[Any]) -> str:
        if not tensors_in(inputs):
            raise Unwritable("it takes no tensor")
        if type(self.modules[0]) is torch.nn.Embedding:
            # The ids that were seen need not reach both ends of the table.
            rows, ids = self.modules[0].num_embeddings, inputs[0]
            draw = f"torch.randint(0, {rows}, {tuple(ids.shape)}, dtype={ids.dtype})"
            return f"[\n    {draws.laid_out(draw, ids)},\n]"
        return "[\n" + "".join(f"    {self._input(own)},\n" for own in inputs) + "]"

    def _input(self, value: Any) -> str:
        if torch.is_tensor(value):
            draw = draws.laid_out(draws.draw_like(value), value)
            # The judge then asks for no gradient of a mask or a table.
            return f"({draw}).requires_grad_()" if value.requires_grad else draw
        if type(value) is dict:
            return f"{{{', '.join(f'{key!r}: {self._input(own)}' for key, own in value.items())}}}"
        if type(value) in (list, tuple):
            return expressions.sequence(type(value), list(map(self._input, value)))
        return self.written.of(value)

    def text(self) -> str:
        methods = [
            "def __init__(self):",
            *(f"    {own}" for own in self.constructor),
            "",
            *self.forward,
        ]
        inputs = f"def get_inputs():\n{indented(f'return {self.cases[0]}')}"
        if len(self.cases) > 1:
            listed = "return [\n" + "".join(f"{indented(own)},\n" for own in self.cases) + "]"
            inputs = f"def get_inputs_dyn_list():\n{indented(listed)}"
        model = f"class Model({self.base}):\n" + indented("\n".join(methods))
        source, own = self.written.source, [model, inputs, "def get_init_inputs():\n    return []"]
        users = "\n".join([*source.definitions, *own])
        helpers = [
            code
            for name, code in HELPERS.items()
            if name not in source.values and re.search(rf"(?<![\w.]){name}\(", users)
        ]
        parts = [source.import_lines(), *helpers, *source.definitions]
        return "\n\n\n".join([*parts, *self.comments, *own]) + "\n"

    def build(self, task: ModuleType) -> Module:
        return self.steps.place(task.Model())

    def correct(self) -> ModuleType:
        """Adds to the constructor until it builds the real module. Gives the task."""
        # A random tensor never comes out equal, so each statement is added only once.
        for _ in range(MOST_PASSES):
            task = execute(self.text())
            statements = Corrections(self.written).of("self", self.modules[0], self.build(task))
            if not (new := [own for own in statements if own not in self.constructor]):
                return task
            self.constructor += new
        raise Unwritable("its modules are nested too deeply")

    def test(self, task: ModuleType) -> None:
        model = self.build(task)
        if not any([self._computes(model, case) for case in draw_cases(task)]):
            raise Unwritable("it computes nothing")
        constants = fixed_constants(self.build(task), self.build(task))
        for module in self.modules:
            is_same = gives_the_same(model, module, self.calls, self.steps)
            if not is_same or not has_constants(module, constants):
                raise Unwritable("a copy of it gives other results than it does")

    def _computes(self, model: Module, case: list[Any]) -> bool:
        """Calls the model as the judge will. Says whether it gives more than views of its input."""
        with torch.set_grad_enabled(self.steps.is_training):
            arguments = map_tensors(torch.clone, self.steps.arguments(case))
        inputs = tensors_in(arguments)
        versions = {own.untyped_storage().data_ptr(): own._version for own in inputs}
        with torch.set_grad_enabled(self.steps.is_training):
            outputs = outputs_of(model(*arguments))
        changed = (t for t in inputs if versions.get(t.untyped_storage().data_ptr()) != t._version)
        if any(own.requires_grad for own in changed):
            raise Unwritable("it changes its input in place, which no task can under --backward")
        for own in outputs:
            if not isinstance(own, torch.Tensor | int | float):
                raise Unwritable(f"it returns an object of the class {type(own).__name__}")
        tensors = [own for own in outputs if torch.is_tensor(own)]
        if any(tensor.isnan().any() for tensor in tensors):
            raise Unwritable("it returns NaN for random inputs")
        if self.steps.is_training and not any(tensor.requires_grad for tensor in tensors):
            raise Unwritable("its outputs have no gradient")
        return any(versions.get(t.untyped_storage().data_ptr()) != t._version for t in tensors)


def indented(text: str) -> str:
    return textwrap.indent(text, "    ")


def write_task(
    modules: list[Module], calls: list[Call], construction: Construction, steps: Steps
) -> tuple[str, int]:
    """Gives the text and its number of cases. The module's own constructor is tried first, because
    it shows a kernel's author how the constants come about."""
    for replays in (True, False):
        try:
            writer = TaskWriter(modules, calls, Expressions(construction, replays), steps)
            writer.test(writer.correct())
            return writer.text(), len(writer.cases)
        except Unwritable as error:
            reason = str(error)
        except Exception as error:
            reason = f"a copy of it fails with {type(error).__name__}: {error}"
    raise Unwritable(reason)
