"""What a judge tells a runner. The judge trusts no reply beyond what it can check."""

import base64
import pickle
from typing import Any, Literal, TypedDict

import torch
from torch.utils import _pytree as pytree

from .gradients import Gradients
from .layout import Slot
from .messages import Sample
from .state import Variable

SIGNATURES = "signatures.json"

# A `check` is an untimed call, a `watch` one under the `KernelWatcher`, and `twice` a training step
# with each pass made twice. The rest are for the reference: in a higher precision, under its two
# dispatch modes, and the two that find its state.
Mode = Literal["check", "time", "watch", "twice", "exact", "jitter", "sizes", "first", "second"]


class Signature(TypedDict):
    """The form of a call. The slots are the tensors among the arguments, then the gradients of the
    outputs, then the state."""

    slots: list[Slot]
    skeleton: str
    state: list[Variable]
    # The plain float tensors of the module that follow `--precision`.
    casts: list[str]
    gradients: Gradients | None
    # The reference's outputs, once they are known.
    outputs: list[Slot]


class Call(TypedDict):
    mode: Mode
    seed: int
    holds: bool


class Reply(TypedDict, total=False):
    sample: Sample
    outputs: list[Slot]
    is_captured: bool
    hoards_memory: bool
    saw_kernel: bool
    saw_framework: bool
    from_elsewhere: int
    wrote_outside: bool
    # The numbers of the results that are gradients which the model did not give.
    lacking: list[int]
    largest: float
    has_products: bool
    # The number and the form of each output that has a gradient.
    differentiable: list[tuple[int, Slot]]
    casts: list[str]
    state: list[Variable]


def split_arguments(arguments: list[Any]) -> tuple[list[torch.Tensor], str]:
    """Gives the tensors, and the rest as a text from which `join_arguments` builds the whole."""
    leaves, structure = pytree.tree_flatten(arguments)
    others = [(True, None) if torch.is_tensor(leaf) else (False, leaf) for leaf in leaves]
    skeleton = base64.b64encode(pickle.dumps((others, structure))).decode()
    return [leaf for leaf in leaves if torch.is_tensor(leaf)], skeleton


def join_arguments(tensors: list[torch.Tensor], skeleton: str) -> list[Any]:
    others, structure = pickle.loads(base64.b64decode(skeleton))
    remaining = iter(tensors)
    leaves = [next(remaining) if is_tensor else leaf for is_tensor, leaf in others]
    return list(pytree.tree_unflatten(leaves, structure))
