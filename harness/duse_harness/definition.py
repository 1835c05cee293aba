"""The cases of a task in the form of SOL-ExecBench and flashinfer-bench."""

import ast
import importlib
import math
import operator
from collections.abc import Callable
from functools import partial
from types import ModuleType
from typing import Any

import torch

from .cases import Case
from .definition_inputs import dtype_named, random_tensor
from .messages import Definition, Json, TaskFault, Workload
from .shipped.forms import Parameters

OPERATORS: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.UAdd: operator.pos,
    ast.USub: operator.neg,
}


def cases_of(definition: Definition, reference: ModuleType) -> list[Case]:
    custom = definition["custom_inputs_entrypoint"]
    if custom and not hasattr(reference, custom):
        raise TaskFault(f"the definition's reference does not define {custom}")
    names, parameters = list(definition["inputs"]), list(Parameters(reference.run, 0).defaults)
    if names != parameters and sorted(names) == sorted(parameters):
        raise TaskFault(
            f"`inputs` must be in the order of run's parameters: {', '.join(parameters)}"
        )
    cases = []
    for workload in definition["workloads"]:
        axes = axes_of(definition, workload)
        fixed = fixed_inputs(definition, workload, axes)
        maker = getattr(reference, custom) if custom else None
        draw = partial(draw_arguments, definition, workload, axes, fixed, maker)
        label = ", ".join(f"{n}={v}" for n, v in (workload["axes"] | scalars_of(workload)).items())
        stored = [n for n, name in enumerate(names) if torch.is_tensor(fixed.get(name))]
        outputs = {
            number: f"{spec['dtype']}{shape_of(spec, axes)}"
            for number, spec in enumerate(definition["outputs"].values())
            if spec["shape"] is not None and not spec["dtype"].startswith("float4")
        }
        cases.append(Case(draw, workload["tolerance"], label or None, stored, outputs))
    return cases


def axes_of(definition: Definition, workload: Workload) -> dict[str, int]:
    """Gives the value of every axis. An expression may use one that is defined after it."""
    declared = definition["axes"]

    def value_of(node: ast.expr, pending: tuple[str, ...]) -> float:
        match node:
            case ast.Constant(value=int(number) | float(number)):
                return number
            case ast.Name(id=name) if name in declared and name not in pending:
                return axis(name, pending)
            case ast.BinOp(left, op, right) if type(op) in OPERATORS:
                return OPERATORS[type(op)](value_of(left, pending), value_of(right, pending))
            case ast.UnaryOp(op, operand) if type(op) in OPERATORS:
                return OPERATORS[type(op)](value_of(operand, pending))
        raise ValueError(f"`{ast.unparse(node)}` is no number, other axis or arithmetic")

    def axis(name: str, pending: tuple[str, ...] = ()) -> int:
        spec = declared[name]
        if spec["type"] != "expr":
            return int(spec["value"] if spec["type"] == "const" else workload["axes"][name])
        try:
            tree = ast.parse(spec["expression"].strip(), mode="eval")
            return int(value_of(tree.body, (*pending, name)))
        except (SyntaxError, ValueError, ArithmeticError) as error:
            raise TaskFault(f"the axis `{name}` has no value: {error}") from None

    return {name: axis(name) for name in declared}


def shape_of(spec: Json, axes: dict[str, int]) -> list[int]:
    return [axes[extent] if extent in axes else int(extent) for extent in spec["shape"] or []]


def scalars_of(workload: Workload) -> dict[str, Any]:
    sources = workload["inputs"].items()
    return {name: source["value"] for name, source in sources if source["type"] == "scalar"}


def fixed_inputs(definition: Definition, workload: Workload, axes: dict[str, int]) -> Json:
    """Gives the inputs that are the same in every call: the scalars and the stored tensors."""
    fixed = scalars_of(workload)
    for name, spec in definition["inputs"].items():
        source = workload["inputs"].get(name, {"type": "random"})
        if source["type"] == "safetensors":
            tensor = read_tensor(source["path"], source["tensor_key"])
            wanted = dtype_named(spec["dtype"]), shape_of(spec, axes)
            if (found := (tensor.dtype, list(tensor.shape))) != wanted:
                forms = "{}{}, where the definition has {}{}".format(*found, *wanted)
                raise TaskFault(f"`{name}` is stored in {source['path']} as {forms}")
            fixed[name] = tensor if spec["shape"] is not None else tensor.item()
        elif source["type"] == "random" and spec["shape"] is None:
            # Kernels specialise on scalars, and every judge of a search must have the same.
            with torch.random.fork_rng(devices=[]):
                torch.default_generator.manual_seed(len(fixed))
                fixed[name] = random_tensor(name, spec, []).abs().item()
    return fixed


def read_tensor(path: str, key: str) -> torch.Tensor:
    try:
        safetensors = importlib.import_module("safetensors")
    except ImportError:
        raise TaskFault("stored tensors need a package: `pip install safetensors`") from None
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            return file.get_tensor(key)
    except safetensors.SafetensorError as error:
        raise TaskFault(f"cannot read `{key}` from {path}: {error}") from None


def draw_arguments(
    definition: Definition,
    workload: Workload,
    axes: dict[str, int],
    fixed: Json,
    make_custom: Callable[[Json, torch.device], Json] | None,
) -> list[Any]:
    custom = [name for name, source in workload["inputs"].items() if source["type"] == "custom"]
    given = fixed
    if custom and make_custom:
        made = make_custom(axes | scalars_of(workload), torch.empty(0).device)
        if lacking := [name for name in custom if name not in made]:
            raise TaskFault(f"{make_custom.__name__} does not give the input `{lacking[0]}`")
        given = fixed | {name: made[name] for name in custom}
    return [
        given[name] if name in given else random_tensor(name, spec, shape_of(spec, axes))
        for name, spec in definition["inputs"].items()
    ]
