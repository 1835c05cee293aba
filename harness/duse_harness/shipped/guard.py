"""The guard, which sends each call to the kernel if it was verified, and else to the reference."""

import contextlib
import itertools
import warnings
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.nn import Module

from .attributes import GUARD
from .binding import Binding, Unverified
from .forms import FunctionModel, Parameters, forms_of
from .results import Structure, arranged, structure_of
from .sources import Sources
from .verified import Verified, VerifiedCall
from .watch import PLAIN

# Once so many kernels in a row have each had fewer calls than this, the next waits for as many.
FEW = 16


class Guard:
    """What one module knows of its kernel. A copy of the module builds the kernel anew."""

    def __init__(self, settings: dict[str, Any], arguments: tuple[Any, ...] | None) -> None:
        # With no arguments of its own, the kernel is built with the task's.
        self.settings, self.arguments = settings, arguments
        self.binding: Binding | None = None
        self.kernel_calls = self.short_bindings = 0
        # Why no call can go to the kernel, and why the first one did not that could have.
        self.obstacle = self.warning = ""
        # The reference's result for each form of call, with no tensors in it.
        self.structures: dict[str, Structure] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"binding": None, "structures": {}}


@contextlib.contextmanager
def apart_from_users_seeds() -> Iterator[None]:
    """A task or a kernel may draw numbers or set a seed, which must not reach the user's own."""
    kept = torch.cuda.manual_seed, torch.cuda.manual_seed_all
    torch.cuda.manual_seed = torch.cuda.manual_seed_all = lambda _: None
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        torch.cuda.manual_seed, torch.cuda.manual_seed_all = kept


def overlap(tensors: list[torch.Tensor]) -> bool:
    spans = sorted((own.data_ptr(), own.data_ptr() + own.nbytes) for own in tensors if own.numel())
    return any(one[1] > other[0] for one, other in itertools.pairwise(spans))


class Dispatcher:
    """A kernel, its reference, and the calls for which the one may stand in for the other."""

    def __init__(self, name: str, sources: Sources, verified: Verified) -> None:
        self.name, self.sources, self.verified = name, sources, verified
        with apart_from_users_seeds():
            self.reference = sources.load_reference()
        if function := verified["function"]:
            run, (inputs, outputs) = self.reference.run, function

            class Model(FunctionModel):
                def __init__(self) -> None:
                    super().__init__(run, inputs, outputs)

            self.model_class, self.parameters = Model, Parameters(run, 0)
        else:
            self.model_class = self.reference.Model
            self.parameters = Parameters(self.model_class.forward, 1)

    def call(self, module: Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        guard, arguments = module.__dict__[GUARD], self.parameters.complete(args, kwargs)
        try:
            form, call, binding = self.admit(module, guard, arguments)
            if call["returns"] != "other" or form in guard.structures:
                return self.call_kernel(guard, binding, form, call, arguments)
        except Unverified as reason:
            self.fall_back(guard, str(reason))
            form = None
        result = forward(module, *args, **kwargs)
        if form is not None:
            guard.structures[form] = structure_of(result)
        return result

    def fall_back(self, guard: Guard, reason: str) -> None:
        if not guard.warning:
            guard.warning = reason
            text = f"{self.name}: the reference runs in place of the kernel, because {reason}"
            warnings.warn(text, stacklevel=1)

    def admit(
        self, module: Module, guard: Guard, arguments: tuple[Any, ...]
    ) -> tuple[str, VerifiedCall, Binding]:
        """Gives the call's form, what was verified of it and the kernel, or raises."""
        if guard.obstacle:
            raise Unverified(guard.obstacle)
        if torch._C._is_any_autocast_enabled():
            raise Unverified("autocast is on")
        is_transformed = (
            torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0
        )
        if is_transformed or torch._C._get_tracing_state():
            raise Unverified("the call is being traced or transformed")
        tensors: list[torch.Tensor] = []
        try:
            form = forms_of(arguments, tensors)
        except (RuntimeError, ValueError):
            raise Unverified("an input is no dense tensor") from None
        if not (call := self.verified["calls"].get(form)):
            raise Unverified(f"a call with {form} was not verified")
        binding, device = guard.binding, tensors[0].device if tensors else torch.device("cpu")
        is_same = binding and binding.module is module and binding.device == device
        if not (binding and is_same and binding.watch.is_current()):
            is_short = binding and 0 < binding.calls < FEW
            guard.short_bindings = guard.short_bindings + 1 if is_short else 0
            binding = guard.binding = Binding(module, self.verified, device)
        for tensor in tensors:
            is_plain = type(tensor) in PLAIN and tensor.layout is torch.strided
            if not is_plain or tensor.device != device or tensor.is_conj():
                raise Unverified(f"an input is no plain tensor on {device}")
            if tensor.data_ptr() % binding.alignment:
                raise Unverified(f"an input is not aligned to {binding.alignment} bytes")
        self.check_context(binding, call, tensors)
        binding.calls += 1
        if not binding.kernel:
            self.build(guard, binding)
        return form, call, binding

    def check_context(
        self, binding: Binding, call: VerifiedCall, tensors: list[torch.Tensor]
    ) -> None:
        verified, device = self.verified, binding.device
        if torch.is_grad_enabled():
            wanted = (number for number, own in enumerate(tensors) if own.requires_grad)
            is_unverified = any(own not in call["gradients"] for own in wanted)
            if is_unverified or any(own.requires_grad for own in binding.copied):
                hint = "" if verified["is_training"] else ", as they are outside torch.no_grad()"
                raise Unverified(f"gradients are needed that were not verified{hint}")
        elif verified["is_training"]:
            raise Unverified("it was verified for training, and gradients are off")
        if binding.current_device and binding.current_device() != device.index:
            raise Unverified(f"{device} is not the current device")
        if verified["updates_inputs"] and overlap(tensors):
            raise Unverified("two inputs share their memory")

    def build(self, guard: Guard, binding: Binding) -> None:
        def construct() -> Module:
            source = self.sources.load_kernel()
            weakref.finalize(binding, self.sources.unused.append, source)
            if function := self.verified["function"]:
                return FunctionModel(source.run, *function)
            arguments = list(self.reference.get_init_inputs())
            return source.ModelNew(*(guard.arguments or arguments)[: len(arguments)])

        if binding.obstacle:
            raise Unverified(binding.obstacle)
        if guard.short_bindings >= FEW > binding.calls:
            raise Unverified("the weights keep changing, and each change builds the kernel anew")
        try:
            binding.check(guard.settings)
            with torch.inference_mode(False), torch.no_grad(), apart_from_users_seeds():
                binding.build(construct)
        except Unverified as reason:
            binding.obstacle = str(reason)
            raise
        except Exception as error:
            guard.obstacle = f"the kernel does not build here: {error!r}"
            raise Unverified(guard.obstacle) from None

    def call_kernel(
        self, guard: Guard, binding: Binding, form: str, call: VerifiedCall, arguments: Any
    ) -> Any:
        verified = self.verified
        if verified["function"] and binding.kernel.takes_outputs:
            binding.kernel.destinations[:] = call["outputs"]
        # The kernel's own weights require gradients, and it was verified with those off.
        is_paused = torch.is_grad_enabled() and not verified["is_training"]
        try:
            if is_paused:
                torch._C._set_grad_enabled(False)
            result = binding.call(arguments[: call["count"]])
        except Exception as error:
            # Checkpointing raises an error of its own to end a recomputation early.
            is_signal = type(error).__module__ == "torch.utils.checkpoint"
            # After half an update, the reference would make that half again.
            if is_signal or verified["updates_inputs"] or verified["state"]:
                raise
            raise Unverified(f"the kernel fails here: {error!r}") from None
        finally:
            if is_paused:
                torch._C._set_grad_enabled(True)
        guard.kernel_calls += 1
        return arranged(result, call, guard.structures.get(form))
