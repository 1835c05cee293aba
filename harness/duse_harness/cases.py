"""The cases of a task in KernelBench's or AIKG's form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from types import ModuleType
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree

from .messages import Bounds, TaskFault

LIST_MAKER = "get_inputs_dyn_list"
MOST_CASES = 256
# These take a tensor's values out of PyTorch, where it is not known which case they go to.
READERS = ("item", "tolist", "numpy", "__array__", "__bool__", "__int__", "__float__", "__index__")


@dataclass
class Case:
    draw_arguments: Callable[[], Sequence[Any]]
    tolerance: Bounds | None
    # Without one, the case goes by the forms of its arguments.
    label: str | None = None
    # The numbers of the arguments that are read from a file, and so are the same in every call.
    stored: Sequence[int] = ()
    # The form of each output that the task declares as a tensor, by the output's number.
    outputs: dict[int, str] = field(default_factory=dict)


def cases_of(task: ModuleType, tolerance: Bounds | None) -> list[Case]:
    """A task that defines both functions has its `get_inputs` judged, as KernelBench would."""
    if hasattr(task, "get_inputs"):
        return [Case(task.get_inputs, tolerance)]
    if not hasattr(task, LIST_MAKER):
        raise TaskFault(f"the file does not define get_inputs or {LIST_MAKER}")
    lists = InputLists(getattr(task, LIST_MAKER))
    return [Case(partial(lists.draw, number), tolerance) for number in range(len(lists.needed))]


def tensors_in(tree: Any) -> list[torch.Tensor]:
    return [own for own in pytree.tree_leaves(tree) if torch.is_tensor(own)]


def storages_in(tree: Any) -> list[StorageWeakRef]:
    dense = (own for own in tensors_in(tree) if own.layout == torch.strided)
    return [StorageWeakRef(own.untyped_storage()) for own in dense]


class Recorder(TorchFunctionMode):
    """Numbers the calls to PyTorch, and finds the calls that each tensor's values come from."""

    def __init__(self) -> None:
        super().__init__()
        self.functions: list[Any] = []
        # For each call that makes or changes tensors, its result with no values in it.
        self.stand_ins: dict[int, Any] = {}
        self.origins: dict[StorageWeakRef, set[int]] = {}
        self.common: set[int] = set()

    def origins_of(self, tree: Any) -> set[int]:
        return set[int]().union(*(self.origins.get(own, ()) for own in storages_in(tree)))

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        number, name = len(self.functions), getattr(function, "__name__", "")
        self.functions.append(function)
        result = function(*args, **(kwargs or {}))
        origins = self.origins_of((args, kwargs)) | {number}
        if written := storages_in(args[0] if name == "__setitem__" else result):
            self.origins |= dict.fromkeys(written, origins)
            without_values = partial(torch.empty_like, device="meta")
            self.stand_ins[number] = pytree.tree_map_only(torch.Tensor, without_values, result)
        elif name in READERS:
            self.common |= origins
        return result


class Replayer(TorchFunctionMode):
    """Makes only the needed calls, in a function that makes the same ones as when recorded."""

    def __init__(self, recorder: Recorder, needed: set[int]) -> None:
        super().__init__()
        self.recorder, self.needed, self.count = recorder, needed, 0

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        number, self.count = self.count, self.count + 1
        if self.recorder.functions[number : number + 1] != [function]:
            raise LookupError("the calls differ from the recorded ones")
        if number in self.recorder.stand_ins and number not in self.needed:
            return self.recorder.stand_ins[number]
        return function(*args, **(kwargs or {}))


class InputLists:
    """A function that makes the inputs of all cases at once. Every call of a kernel needs new
    values, so a draw for one case leaves out the work for the others."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self.make, self.recorder, self.can_replay = make, Recorder(), True
        with self.recorder:
            lists = list(make())
        if not lists or not all(isinstance(own, list | tuple) for own in lists):
            raise TaskFault(f"{LIST_MAKER} must return a list with a list of inputs for each case")
        if len(lists) > MOST_CASES:
            raise TaskFault(f"{LIST_MAKER} gives {len(lists)} cases, and the most is {MOST_CASES}")
        self.needed = [self.recorder.origins_of(own) | self.recorder.common for own in lists]

    def draw(self, number: int) -> Sequence[Any]:
        if self.can_replay:
            try:
                with Replayer(self.recorder, self.needed[number]):
                    arguments = list(self.make())[number]
                if not any(own.is_meta for own in tensors_in(arguments)):
                    return arguments
            except torch.cuda.OutOfMemoryError:
                raise
            except Exception:
                # The function looks at another case's values. A real fault shows again below.
                pass
            self.can_replay = False
        return list(self.make())[number]
