"""A kernel that is built for one module, and holds that module's weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch.nn import Module

from .attributes import attributes_of, is_unchanged, places_in, settings_of
from .forms import form_of
from .verified import Verified
from .watch import PLAIN, Watch

# The judge's tensors start at multiples of these many bytes, as PyTorch's own do.
CPU_ALIGNMENT, CARD_ALIGNMENT = 64, 16


class Unverified(Exception):
    """Says, after "because", why a call goes to the reference."""


def renamed(state: dict[str, Any], kernel: Module) -> dict[str, Any]:
    """Gives weights that the kernel has under other names to those, in their order."""
    own = kernel.state_dict()
    pairs = zip(
        [n for n in state if n not in own], [n for n in own if n not in state], strict=False
    )
    return state | {new: state[old] for old, new in pairs if state[old].shape == own[new].shape}


class Binding:
    """Serves for as long as its `watch` is current. It has a `kernel`, or else an `obstacle`."""

    def __init__(self, module: Module, verified: Verified, device: torch.device) -> None:
        self.module, self.verified, self.device = module, verified, device
        self.alignment = CPU_ALIGNMENT if device.type == "cpu" else CARD_ALIGNMENT
        is_card = device.type == verified["device"] != "cpu"
        self.current_device = getattr(torch, device.type).current_device if is_card else None
        self.places, values = dict(places_in(module)), attributes_of(module)
        self.kernel: Any = None
        self.obstacle = ""
        steady = [name for name in values if name not in verified["state"] + verified["caches"]]
        learned = {id(values.get(name)) for name in verified["learned"]}
        tensors = (values[name] for name in steady if isinstance(values[name], torch.Tensor))
        self.copied = [own for own in tensors if id(own) not in learned]
        modes = [(vars(own), "training") for own in module.modules() if verified["reads_mode"]]
        self.watch = Watch(module, [self.places[name] for name in steady] + modes)
        # How many calls have asked for the kernel.
        self.calls = 0

    def check(self, settings: dict[str, Any]) -> None:
        """Raises `Unverified` unless the module is as the verified one, but for its weights."""
        verified, values, device = self.verified, attributes_of(self.module), self.device
        if device.type != verified["device"]:
            raise Unverified(f"the inputs are on {device.type}, not on {verified['device']}")
        if (wanted := verified["capability"]) and wanted != [
            *torch.cuda.get_device_capability(device)
        ]:
            raise Unverified("the card has another compute capability")
        for name, form in verified["weights"].items():
            own: Any = values.get(name)
            if type(own) not in PLAIN or form_of(own, []) != form:
                raise Unverified(f"`{name}` is no plain {form}")
            if own.dim() and own.device != device:
                raise Unverified(f"`{name}` is on another device than the inputs")
            if own.is_inference():
                raise Unverified(f"`{name}` was made in inference mode, which hides its changes")
            if name in verified["learned"] and own.data_ptr() % self.alignment:
                raise Unverified(f"`{name}` is not aligned to {self.alignment} bytes")
        now = settings_of(self.module, verified)
        for name, before in settings.items():
            if name not in now or not is_unchanged(before, now[name]):
                raise Unverified(f"`{name}` has changed")
        modes = {own.training for own in self.module.modules()}
        if verified["reads_mode"] and modes != {verified["is_training"]}:
            raise Unverified(
                f"the model is not in {'train' if verified['is_training'] else 'eval'}()"
            )

    def build(self, construct: Callable[[], Module]) -> None:
        """The kernel gets copies, which it may pack or fold in place. It shares only the weights
        that it gives gradients for, and the state."""
        verified, values = self.verified, attributes_of(self.module)
        dtype = getattr(torch, verified["dtype"]) if verified["dtype"] else None
        kernel = construct().to(device=self.device, dtype=dtype).train(verified["is_training"])
        state = {name: values[name].detach() for name in verified["weights"]}
        kernel.load_state_dict(renamed(state, kernel), strict=False)
        places, saved = dict(places_in(kernel)), kernel.state_dict()
        for name, (owner, key) in places.items():
            if name in verified["learned"]:
                continue
            if name in state and name not in saved:
                owner[key] = state[name].clone()
            elif name in verified["plain"] and isinstance(owner[key], torch.Tensor):
                device = self.device if owner[key].dim() else owner[key].device
                is_cast = (
                    verified["plain"][name] == verified["dtype"] and owner[key].is_floating_point()
                )
                owner[key] = owner[key].to(device, dtype if is_cast else None)
        # A weight that is tied has several names.
        shared = {id(kernel.get_parameter(name)): values[name] for name in verified["learned"]}
        for owner, key in places.values():
            owner[key] = shared.get(id(owner[key]), owner[key])
        names = [name for name in verified["state"] if name in places and name in self.places]
        self.state = [(self.places[name], places[name]) for name in names]
        self.watch.count_writes(self.copied)
        has_hooks = kernel._forward_hooks or kernel._forward_pre_hooks
        self.kernel, self.forward = kernel, kernel if has_hooks else kernel.forward

    def call(self, arguments: tuple[Any, ...]) -> Any:
        for (owner, key), (kernels, its_key) in self.state:
            kernels[its_key] = owner[key]
        result = self.forward(*arguments)
        for (owner, key), (kernels, its_key) in self.state:
            owner[key] = kernels[its_key]
        return result
