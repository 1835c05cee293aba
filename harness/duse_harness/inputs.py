"""The task's inputs, drawn anew for each call."""

import math
import random
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from . import patterns
from . import precision as precisions
from .cases import Case
from .devices import Device
from .gradients import Gradients, differentiable_inputs
from .layout import Slot, dtype_of, slot_like
from .messages import Pattern, Plan, Setting
from .orders import Signature, split_arguments
from .state import Variable
from .tolerance import largest_size, tolerance_of

# The CPU draws this many numbers, a prime, and derives those of a larger tensor from them.
PERIOD = 1_048_583
# These give new floats: whether they are normal, and what makes a tensor from their arguments.
FLOAT_SOURCES = {
    torch.rand: (False, torch.empty),
    torch.randn: (True, torch.empty),
    torch.rand_like: (False, torch.empty_like),
    torch.randn_like: (True, torch.empty_like),
}
# These have a range that the task chose, which a pattern keeps.
RANGED_SOURCES = (
    torch.randint,
    torch.randint_like,
    torch.normal,
    torch.Tensor.uniform_,
    torch.Tensor.normal_,
)


@dataclass
class Draw:
    """One call's tensors, which are valid until the next draw."""

    tensors: list[torch.Tensor]
    signature: Signature
    seed: int
    # Whether a pattern found any random numbers to reshape.
    is_reshaped: bool = False


def fill(values: torch.Tensor, is_normal: bool, generator: Any = None) -> None:
    """Draws standard normal or uniform numbers. The CPU's generator takes several times as long
    as a kernel, so a large tensor is made of shifts or rotations, which keep the distribution."""
    is_large = values.is_cpu and values.numel() > 4 * PERIOD and values.element_size() >= 4
    if generator or not is_large or not values.is_contiguous():
        (values.normal_ if is_normal else values.uniform_)(generator=generator)
        return
    base = values.new_empty(1 + is_normal, PERIOD)
    fill(base, is_normal)
    for part in values.view(-1).split(PERIOD):
        one, other, turn = base[0, : len(part)], base[-1, : len(part)], random.random()
        if is_normal:
            angle = 2 * math.pi * turn
            torch.mul(one, math.cos(angle), out=part).add_(other, alpha=math.sin(angle))
        else:
            torch.add(one, turn, out=part).frac_()


class Sources(TorchFunctionMode):
    """Stands in for the random functions in `get_inputs`. Whatever the task builds from their
    numbers, such as a triangle or a distribution, keeps its structure under a pattern."""

    def __init__(self, pattern: Pattern | None, plan: Plan, spares: list[torch.Tensor]) -> None:
        super().__init__()
        self.pattern, self.plan, self.spares = pattern, plan, spares
        self.used: list[torch.Tensor] = []
        self.is_reshaped = False

    def __torch_function__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, pattern = dict(kwargs or {}), self.pattern
        if pattern and pattern["is_first_only"] and self.is_reshaped:
            pattern = None
        if function in FLOAT_SOURCES:
            (is_normal, allocate), generator = (
                FLOAT_SOURCES[function],
                kwargs.pop("generator", None),
            )
            values = self.reuse(allocate(*args, **kwargs))
            is_shaped = bool(pattern and patterns.applies_to(pattern["shape"], values))
            fill(
                values, is_normal or bool(pattern and is_shaped and pattern["is_signed"]), generator
            )
        else:
            values = function(*args, **kwargs)
            is_shaped = bool(
                pattern
                and function in RANGED_SOURCES
                and pattern["shape"]["kind"] in ("sorted", "skewed")
                and patterns.applies_to(pattern["shape"], values)
            )
        if pattern and is_shaped and values.numel():
            patterns.reshape(values, pattern["shape"], self.plan["longest_sorted"])
            self.is_reshaped = True
        return values

    def reuse(self, tensor: torch.Tensor) -> torch.Tensor:
        """Takes a large tensor of the last draw, since new pages cost as much as a kernel."""
        if not tensor.is_cpu or tensor.numel() <= PERIOD:
            return tensor
        slot = slot_like(tensor)
        index = next((i for i, own in enumerate(self.spares) if slot_like(own) == slot), None)
        self.used.append(tensor.detach() if index is None else self.spares.pop(index))
        return self.used[-1].detach().requires_grad_(tensor.requires_grad)


def ignore_seeds(device: Device) -> None:
    """Seeds this process for good, or a task that sets a seed would always give one draw."""
    device.seed(random.SystemRandom().getrandbits(63))
    for owner in (torch, torch.random, torch.cuda):
        owner.manual_seed = lambda _: torch.default_generator
    torch.cuda.manual_seed_all = lambda _: None


class Inputs:
    """Draws the inputs of one case, then its outputs' gradients, then the module's state."""

    def __init__(
        self, case: Case, device: Device, setting: Setting, plan: Plan, spares: list[torch.Tensor]
    ) -> None:
        """All cases share the `spares`, which are the large tensors of the last draw."""
        self.case, self.device, self.plan, self.spares = case, device, plan, spares
        self.precision, self.is_training = setting["precision"], setting["backward"]
        self.variables: list[Variable] = []
        self.states: list[list[torch.Tensor]] = [[]]
        self.casts: list[str] = []
        self.gradients: Gradients | None = None
        self.outputs: list[Slot] = []
        # The task may seed the `random` module.
        self.chance = random.SystemRandom()
        self.place = device.place
        if not device.is_cpu and not self.draws_on_device():
            self.place = torch.device("cpu")

    def draws_on_device(self) -> bool:
        """Says whether `get_inputs` works there. One that uses NumPy, say, needs the CPU."""
        try:
            self.draw()
        except torch.cuda.OutOfMemoryError:
            raise
        except (RuntimeError, TypeError):
            return False
        return True

    def draw(self, pattern: Pattern | None = None) -> Draw:
        is_reordered = bool(pattern and pattern["reorders_stored"])
        sources = Sources(None if is_reordered else pattern, self.plan, self.spares)
        with self.place, sources:
            arguments = list(self.case.draw_arguments())
        for number in self.case.stored if is_reordered else ():
            arguments[number], sources.is_reshaped = patterns.reordered(arguments[number]), True
        tensors, skeleton = split_arguments(arguments)
        self.spares[:] = sources.used
        if self.is_training and not self.gradients:
            self.gradients = Gradients(
                inputs=differentiable_inputs(tensors), outputs=[], upstream=[]
            )
        upstream = [
            torch.randn(slot["shape"], dtype=dtype_of(slot), device=self.place)
            for slot in (self.gradients["upstream"] if self.gradients else [])
        ]
        self.states.append(self.states.pop(0))
        tensors = [self.cast(tensor, pattern) for tensor in tensors] + upstream + self.states[0]
        signature: Signature = {
            "slots": [slot_like(tensor) for tensor in tensors],
            "skeleton": skeleton,
            "state": self.variables,
            "casts": self.casts,
            "gradients": self.gradients,
            "outputs": self.outputs,
        }
        return Draw(tensors, signature, self.chance.getrandbits(31), sources.is_reshaped)

    def cast(self, tensor: torch.Tensor, pattern: Pattern | None) -> torch.Tensor:
        tensor = precisions.cast(tensor.detach(), self.precision)
        if pattern and pattern["shape"]["kind"] == "negative" and tensor.dtype == torch.float16:
            # Hugely negative numbers would be infinite.
            return tensor.clamp(min=torch.finfo(torch.float16).min)
        return tensor

    def nudged(self, draw: Draw, seed: int, sign: int, in_last_place: bool = False) -> Draw:
        """Moves each float a little, by the plan's nudge or by two units in its last place. The two
        signs of one seed move it in opposite directions."""
        generator = torch.Generator(self.device.place).manual_seed(seed)

        def nudge(tensor: torch.Tensor) -> torch.Tensor:
            if not tensor.is_floating_point() or tensor.element_size() == 1 or not tensor.numel():
                return tensor
            tensor, limits = tensor.to(self.device.place), torch.finfo(tensor.dtype)
            reach = tolerance_of(tensor.dtype, self.precision, self.plan)["nudge"]
            reach = sign * (2 * limits.eps if in_last_place else reach)
            noise = torch.empty_like(tensor)
            noise.uniform_(-1, 1, generator=generator).mul_(reach)
            if draw.is_reshaped and not tensor.any():
                return noise.abs_()
            # Whole numbers are labels or masks, unless they are too large to have a fraction.
            sample = tensor.flatten()[:: (tensor.numel() >> 16) | 1]
            if torch.equal(sample, sample.round()) and sample.abs().max() < 1 / limits.eps:
                return tensor
            is_finite = math.isfinite(largest_size(tensor, tensor.device))
            # This leaves an infinity as it is, and makes no new one.
            moved = noise.mul_(tensor).nan_to_num_(0, 0, 0).add_(tensor)
            return moved.clamp_(limits.min, limits.max) if is_finite else moved

        return replace(draw, tensors=[nudge(tensor) for tensor in draw.tensors])
