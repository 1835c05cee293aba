"""The user's model, with faster kernels in some of its modules.

`ModelNew` has the constructor and the `state_dict` of `Model`. `use_kernels(model)` puts the
kernels into a model that exists already. A call that was not verified runs the module's own code.
"""

import functools
import importlib.util
import os
import sys
import warnings
from types import ModuleType
from typing import Any, NamedTuple

import torch

from .fingerprint import fingerprint


class Kernel(NamedTuple):
    file: ModuleType
    # The dotted name of each module that it replaces, with that module's fingerprint.
    modules: dict[str, int]
    # The tensors, such as a mask, whose values it may have built in.
    constants: list[str]
    needs_dense_inputs: bool


KERNELS: list[Kernel] = []


def use_kernels(model: torch.nn.Module) -> torch.nn.Module:
    """Changes the model in place, and returns it."""
    modules = dict(model.named_modules())
    # One module may refer to another, so all are looked at before any is changed.
    fitting = [(kernel, name) for kernel in KERNELS for name in _fitting(kernel, modules)]
    for kernel, name in fitting:
        kernel.file.use_kernel(modules[name])
        # An update in place would go to the copy.
        if kernel.needs_dense_inputs and not kernel.file.VERIFIED["updates_inputs"]:
            modules[name].register_forward_pre_hook(_with_dense_inputs, with_kwargs=True)
    return model


def _fitting(kernel: Kernel, modules: dict[str, torch.nn.Module]) -> list[str]:
    """Gives the kernel's modules that are as verified and lack it, and warns of changed ones."""
    task, names = kernel.file.WINNER.reference, []
    with torch.random.fork_rng(devices=[]):
        reference = task.Model(*task.get_init_inputs()) if kernel.constants else None
    for name, verified in kernel.modules.items():
        module = modules.get(name)
        if hasattr(module, "kernel_calls"):
            continue
        is_same = module is not None and fingerprint(module) == verified
        if is_same and all(_agree(reference, module, own) for own in kernel.constants):
            names.append(name)
        else:
            message = f"`{name}` is not the module that duse verified, so it gets no kernel"
            warnings.warn(f"{message}; after an edit, run `duse apply` again", stacklevel=1)
    return names


def _agree(reference: Any, module: Any, constant: str) -> bool:
    """Allows for the rounding of the coarser type."""
    pair = [functools.reduce(getattr, constant.split("."), own) for own in (reference, module)]
    if pair[0].shape != pair[1].shape or pair[1].is_meta:
        return False
    if not pair[0].is_floating_point():
        return torch.equal(pair[0].cpu(), pair[1].cpu())
    coarser = max((own.dtype for own in pair), key=lambda own: torch.finfo(own).eps)
    one, other = (own.to("cpu", coarser).double() for own in pair)
    rounding = 4 * torch.finfo(coarser).eps
    size = float(one.abs().nan_to_num(0, 0, 0).median().nan_to_num(0))
    return torch.allclose(one, other, rounding, rounding * size, equal_nan=True)


def _dense(value: Any) -> Any:
    """Copies the views with gaps or repeats, since a kernel is verified on dense tensors."""
    if isinstance(value, torch.Tensor):
        if value.is_contiguous():
            return value
        is_dense = torch.empty_like(value, device="meta").stride() == value.stride()
        return value if is_dense else value.clone()
    if type(value) is dict:
        return {key: _dense(own) for key, own in value.items()}
    return type(value)(map(_dense, value)) if type(value) in (tuple, list) else value


def _with_dense_inputs(_: torch.nn.Module, args: Any, kwargs: Any) -> Any:
    return _dense((args, kwargs))


def _add_kernel(
    name: str, modules: dict[str, int], constants: list[str], needs_dense_inputs: bool, text: str
) -> None:
    file = ModuleType(f"{__name__}_kernel_{len(KERNELS)}")
    sys.modules[file.__name__] = file
    exec(compile(text, f"<the kernel for {name}>", "exec"), vars(file))
    KERNELS.append(Kernel(file, modules, constants, needs_dense_inputs))


def _import_model_file(*places: str) -> ModuleType:
    """Imports the first of the files that exists, unless the program has imported it already."""
    here = os.path.dirname(os.path.realpath(__file__))
    paths = [os.path.normpath(os.path.join(here, own)) for own in places]
    path = next(filter(os.path.exists, paths), paths[0])
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if file and os.path.realpath(file) == os.path.realpath(path) and hasattr(module, "Model"):
            return module
    folder, name = os.path.dirname(path), os.path.basename(path).removesuffix(".py")
    spec = importlib.util.spec_from_file_location(name + "_" * (name in sys.modules), path)
    assert spec and spec.loader
    # The model's file imports the modules beside it.
    sys.path.insert(0, folder)
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module
