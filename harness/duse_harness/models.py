"""Building a model from a file, and the tensors and numbers that it holds."""

import copy
import importlib.util
import pickle
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch.nn import Module

from . import precision as precisions
from .layout import Slot
from .messages import Definition, Precision
from .shipped.attributes import BUILT_IN
from .shipped.forms import FunctionModel

WEIGHTS = "weights.pt"


def load(path: str) -> ModuleType:
    sys.path.insert(0, str(Path(path).parent))
    spec = importlib.util.spec_from_file_location("kernel_under_test", path)
    if not spec or not spec.loader:
        raise ImportError(f"{path} is no Python file")
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def plain_attributes(model: Module) -> Iterator[tuple[str, Any]]:
    """Gives the tensors and numbers that are neither parameters nor buffers, by dotted name."""
    for prefix, module in model.named_modules():
        for name, value in vars(module).items():
            if name not in BUILT_IN and isinstance(value, torch.Tensor | int | float):
                yield f"{prefix}.{name}".lstrip("."), value


def plain_tensors(model: Module) -> dict[str, torch.Tensor]:
    return {name: value for name, value in plain_attributes(model) if torch.is_tensor(value)}


def unsaved_tensors(model: Module) -> dict[str, torch.Tensor]:
    """Gives the tensors that `state_dict` leaves out."""
    saved = model.state_dict()
    return plain_tensors(model) | {n: t for n, t in model.named_buffers() if n not in saved}


def read(model: Module, name: str) -> Any:
    """Gives an attribute by its dotted name, or None."""
    value: Any = model
    for part in name.split("."):
        value = getattr(value, part, None)
    return value


def write(model: Module, name: str, value: Any) -> None:
    owner, _, attribute = name.rpartition(".")
    setattr(model.get_submodule(owner), attribute, value)


def save_weights(
    task: ModuleType,
    folder: Path,
    precision: Precision,
    seed: int,
    definition: Definition | None = None,
) -> None:
    """Draws the weights that the reference and every candidate get."""
    function = (list(definition["inputs"]), list(definition["outputs"])) if definition else None
    arguments = [] if function else list(task.get_init_inputs())
    pickled = pickle.dumps(arguments)
    torch.manual_seed(seed)
    model = FunctionModel(task.run, *function) if function else task.Model(*arguments)
    state, parameters = model.state_dict(), dict(model.named_parameters(remove_duplicate=False))
    # Weights that start as all ones or zeros are varied, or a kernel could leave them out.
    for name, tensor in state.items():
        is_learned = name in parameters or name.endswith(("running_mean", "running_var"))
        if is_learned and tensor.is_floating_point() and tensor.numel():
            if not tensor.any():
                tensor.normal_(0, 0.1)
            elif tensor.min() == tensor.max():
                tensor.mul_(torch.empty_like(tensor).uniform_(0.5, 1.5))
    # One small variance shows a missing epsilon. More of them would make a deep model overflow.
    for name in [name for name in state if name.endswith("running_var")][:1]:
        state[name][-1] *= 0.01
    # Other tensors count as weights only if they are random. A candidate makes the rest itself.
    unsaved = unsaved_tensors(model)
    # Nor can a kernel be shown to follow a buffer that is always the same zeros or integers.
    dull = {n: t for n, t in state.items() if n not in parameters and not is_varied(t)}
    again = task.Model(*pickle.loads(pickled)) if unsaved or dull else model

    def is_repeated(name: str, tensor: torch.Tensor) -> bool:
        return torch.is_tensor(other := read(again, name)) and torch.equal(tensor, other)

    random = {name: tensor for name, tensor in unsaved.items() if not is_repeated(name, tensor)}
    state = {name: precisions.cast(tensor, precision) for name, tensor in state.items()}
    saved: dict[str, Any] = {"arguments": pickled, "seed": seed, "state": state, "random": random}
    saved["plain"], saved["function"] = list(plain_tensors(model)), function
    saved["fixed"] = [name for name, tensor in dull.items() if is_repeated(name, tensor)]
    saved["learned"] = [n for n, t in model.named_parameters() if t.requires_grad and n in state]
    torch.save(saved, folder / "partial")
    (folder / "partial").rename(folder / WEIGHTS)


def read_weights(folder: Path) -> dict[str, Any]:
    return torch.load(folder / WEIGHTS, map_location="cpu", mmap=True, weights_only=False)


def construct(path: str, name: str, weights: dict[str, Any]) -> Module:
    module = load(path)
    if weights["function"] and hasattr(module, "run"):
        return FunctionModel(module.run, *weights["function"])
    if weights["function"]:
        raise NameError("the file defines no function `run`")
    if not hasattr(module, name):
        raise NameError(f"the file defines no class {name}")
    arguments = pickle.loads(weights["arguments"])
    torch.manual_seed(weights["seed"])
    # This fills `torch.empty` with NaN, for a buffer that the model keeps.
    torch._C._set_deterministic_algorithms(True, warn_only=True)
    model = getattr(module, name)(*arguments)
    torch._C._set_deterministic_algorithms(False)
    return model


def install(
    model: Module, weights: dict[str, Any], device: torch.device, precision: Precision
) -> list[str]:
    """Moves a model to the device and loads the weights. Gives the names that it lacks."""
    missing = []
    for name, tensor in weights["random"].items():
        own = read(model, name)
        if torch.is_tensor(own) and own.shape == tensor.shape:
            own.copy_(tensor)
        else:
            missing.append(name)
    model.to(device=device, dtype=precisions.DTYPES.get(precision)).eval()
    # `to` passes over these, so those that the reference has are moved by name.
    for name, tensor in plain_tensors(model).items():
        if name in weights["plain"] and tensor.dim():
            write(model, name, tensor.to(device))
    return missing + list(model.load_state_dict(weights["state"], strict=False).unexpected_keys)


def set_destinations(model: Module, outputs: list[Slot]) -> None:
    """Tells a `run` that takes its outputs as arguments what they are."""
    if isinstance(model, FunctionModel):
        model.destinations[:] = [(slot["shape"], slot["dtype"]) for slot in outputs]


def is_varied(tensor: torch.Tensor) -> bool:
    return bool(tensor.is_floating_point() and tensor.element_size() > 1 and tensor.any())


def varied(tensors: list[torch.Tensor], seed: int) -> list[torch.Tensor]:
    """Gives other weights of the same sizes and signs, which are the same for one seed."""
    generator = torch.Generator().manual_seed(seed)

    def vary(tensor: torch.Tensor) -> torch.Tensor:
        factors = torch.empty(tensor.shape).uniform_(0.5, 1.5, generator=generator)
        return torch.empty_like(tensor).copy_(tensor * factors)

    return [vary(own) if is_varied(own) else own for own in tensors]


def load_varied(model: Module, weights: dict[str, Any], seed: int | None) -> None:
    """Loads the task's weights, or with a seed others, as a user would."""
    names, tensors = weights["state"].keys(), list(weights["state"].values())
    tensors = tensors if seed is None else varied(tensors, seed)
    model.load_state_dict(dict(zip(names, tensors, strict=True)), strict=False)


def cast_attributes(model: Module, names: list[str], precision: Precision) -> None:
    for name in names:
        if torch.is_tensor(tensor := read(model, name)):
            write(model, name, precisions.cast(tensor, precision))


def widened(model: Module, dtype: torch.dtype) -> Module:
    """Gives a copy whose floats all have this type."""
    wide = copy.deepcopy(model).to(dtype)
    for name, tensor in plain_tensors(wide).items():
        write(wide, name, tensor.to(dtype) if tensor.is_floating_point() else tensor)
    return wide
