"""The user's model, with faster kernels in some of its modules.

`ModelNew` has the constructor and the `state_dict` of `Model`. `use_kernels(model)` puts the
kernels into a model that exists already. A call that was not verified runs the module's own code.
"""

import importlib.util
import os
import sys
import warnings
import zlib
from types import ModuleType
from typing import Any, NamedTuple

import torch


class Kernel(NamedTuple):
    file: ModuleType
    # The dotted name of each module that it replaces, with that module's fingerprint.
    modules: dict[str, int]
    needs_dense_inputs: bool


KERNELS: list[Kernel] = []


def use_kernels(model: torch.nn.Module) -> torch.nn.Module:
    """Changes the model in place, and returns it."""
    modules = dict(model.named_modules())
    for kernel in KERNELS:
        for name, verified in kernel.modules.items():
            module = modules.get(name)
            if hasattr(module, "kernel_calls"):
                continue
            if module is None or fingerprint(module) != verified:
                message = f"`{name}` is not the module that duse verified, so it gets no kernel"
                warnings.warn(message, stacklevel=2)
                continue
            kernel.file.use_kernel(module)
            # An update in place would go to the copy.
            if kernel.needs_dense_inputs and not kernel.file.VERIFIED["updates_inputs"]:
                module.register_forward_pre_hook(_with_dense_inputs, with_kwargs=True)
    return model


def fingerprint(module: torch.nn.Module) -> int:
    """Covers the classes, the shapes and the scalar settings, which a kernel may have built in."""

    def is_scalar(value: object) -> bool:
        if isinstance(value, tuple | list):
            return all(map(is_scalar, value))
        return isinstance(value, int | float | str)

    facts: list[object] = [(name, *own.shape) for name, own in module.named_parameters()]
    for own in module.modules():
        public = {name: value for name, value in vars(own).items() if not name.startswith("_")}
        settings = [pair for pair in public.items() if pair[0] != "training" and is_scalar(pair[1])]
        facts.append((type(own).__name__ if own is not module else "", sorted(settings)))
    return zlib.crc32(repr(facts).encode())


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


def _add_kernel(name: str, modules: dict[str, int], needs_dense_inputs: bool, text: str) -> None:
    file = ModuleType(f"{__name__}_kernel_{len(KERNELS)}")
    sys.modules[file.__name__] = file
    exec(compile(text, f"<the kernel for {name}>", "exec"), vars(file))
    KERNELS.append(Kernel(file, modules, needs_dense_inputs))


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
