"""What duse verified a kernel for."""

from typing import Literal, TypedDict


class VerifiedCall(TypedDict):
    # The number of arguments that the kernel was given.
    count: int
    # The numbers of the tensors whose gradients were checked.
    gradients: list[int]
    # What the reference returns: one tensor, a tuple of tensors and Nones, or another structure.
    returns: Literal["tensor", "tuple", "other"]
    # The places of those Nones.
    gaps: list[int]
    outputs: list[tuple[list[int], str]]
    # The strides of each output that is not contiguous.
    strides: list[list[int] | None]


class Verified(TypedDict):
    device: str
    # A card's compute capability.
    capability: list[int] | None
    # The 16-bit type that the model was cast to.
    dtype: str | None
    # Whether training steps were verified, and not calls without gradients.
    is_training: bool
    # Whether the reference asks if it is in `train()` or in `eval()`.
    reads_mode: bool
    updates_inputs: bool
    # The form of the constructor's arguments.
    arguments: str
    # The names of a definition's inputs and outputs.
    function: tuple[list[str], list[str]] | None
    # Each call, by its form.
    calls: dict[str, VerifiedCall]
    # The form of each tensor that the kernel gets from the reference, by dotted name.
    weights: dict[str, str]
    # The buffers among those that the judge never varied, such as masks and zeros.
    fixed: list[str]
    # The attributes that the reference reads in its calls.
    read: list[str]
    # The weights whose gradients were checked.
    learned: list[str]
    # The attributes that the reference updates in each call, and those that it fills when it likes.
    state: list[str]
    caches: list[str]
    # The dtype of each plain tensor that moves to the device with the model.
    plain: dict[str, str]
