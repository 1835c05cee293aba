"""Whether two modules do the same: by their operations, and by their results."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.nn import Module, Parameter
from torch.overrides import TorchFunctionMode, resolve_name
from torch.utils import _pytree as pytree

from .. import models
from ..layout import slot_like
from .calls import PLAIN, Call, weights_of
from .step import Steps, named_leaves, named_tensors

# A batch norm's buffers, which are weights as its parameters are.
STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
LEAST_ROUNDING = 1e-5


class Operations(TorchFunctionMode):
    """Lists each operation with its scalar arguments, and with where its tensors came from."""

    def __init__(self, known: dict[str, torch.Tensor]) -> None:
        super().__init__()
        self.lines: list[str] = []
        self.names = torch.utils.weak.WeakTensorKeyDictionary()
        for name in sorted(known):
            self.names[known[name]] = name

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name = resolve_name(function) or getattr(function, "__name__", "")
        self.lines.append(f"{name}{self.describe((args, kwargs))}")
        for number, leaf in enumerate(pytree.tree_leaves(result)):
            if torch.is_tensor(leaf):
                self.names[leaf] = f"%{len(self.lines)}.{number}"
        return result

    def describe(self, value: Any) -> str:
        def describe_leaf(leaf: Any) -> Any:
            if torch.is_tensor(leaf):
                return self.names.get(leaf, "tensor")
            return leaf if isinstance(leaf, (*PLAIN, slice)) else type(leaf).__name__

        return repr(pytree.tree_map(describe_leaf, value))


def run_once(module: Module, call: Call, steps: Steps) -> tuple[list[str], list[torch.Tensor]]:
    """Gives a call's operations and its results."""
    args, kwargs = call.arguments()
    operations = Operations(named_tensors(module) | dict(named_leaves((args, kwargs), "input")))
    steps.device.seed(0)
    with torch.set_grad_enabled(steps.is_training), operations:
        output = module.forward(*args, **kwargs)
    results = [tensor.detach() for _, tensor in named_leaves(output, "")]
    return [*operations.lines, operations.describe(output)], results


def do_the_same(one: Module, other: Module, calls: Iterable[Call], steps: Steps) -> bool:
    """Says whether two modules run the same operations on weights of the same shapes."""
    if weights_of(one) != weights_of(other):
        return False
    try:
        return all(run_once(one, own, steps)[0] == run_once(other, own, steps)[0] for own in calls)
    except Exception:
        # One of them does not take the other's call.
        return False


def constants_of(module: Module) -> dict[str, torch.Tensor]:
    """Gives the tensors that are not learned, such as a mask, whose values a kernel may rely on."""
    return {
        name: tensor
        for name, tensor in named_tensors(module).items()
        if not isinstance(tensor, Parameter) and not name.endswith(STATISTICS)
    }


def fixed_constants(one: Module, again: Module) -> dict[str, torch.Tensor]:
    """Gives the constants that two instances of one class agree on, and so are not random."""
    others = constants_of(again)
    return {name: own for name, own in constants_of(one).items() if are_close(own, others[name])}


def has_constants(module: Module, constants: dict[str, torch.Tensor]) -> bool:
    return all(are_close(own, models.read(module, name)) for name, own in constants.items())


def are_close(one: torch.Tensor, other: Any) -> bool:
    """Allows for a few roundings, since a device may sum in another order each time."""
    if not torch.is_tensor(other) or (one.shape, one.dtype) != (other.shape, other.dtype):
        return False
    other = other.to(one.device)
    if not one.is_floating_point() or not one.numel():
        return torch.equal(one, other)
    rounding = max(4 * torch.finfo(one.dtype).eps, LEAST_ROUNDING)
    size = float(one.detach().abs().nan_to_num(0, 0, 0).median())
    return torch.allclose(one, other, rounding, rounding * size, equal_nan=True)


def gives_the_same(copy: Module, module: Module, calls: Iterable[Call], steps: Steps) -> bool:
    """Says whether `copy`, once it has the module's weights, gives the module's results."""
    if weights_of(copy) != weights_of(module):
        return False
    for call in calls:
        for name in named_tensors(copy):
            if torch.is_tensor(tensor := models.read(module, name)):
                # A call may change a buffer, but leaves a parameter alone.
                models.write(
                    copy, name, tensor if isinstance(tensor, Parameter) else tensor.clone()
                )
        got, wanted = run_once(copy, call, steps)[1], run_once(module, call, steps)[1]
        if list(map(slot_like, got)) != list(map(slot_like, wanted)):
            return False
        if not all(map(are_close, wanted, got)):
            return False
    return True
