"""The guard, which sends each call to the kernel if it was verified, and else to the reference."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.nn import Module
from torch.utils import _pytree as pytree

from .attributes import GUARD, PLAIN, snapshot_of
from .binding import CPU_ALIGNMENT, Binding, Unverified, settings_of
from .forms import FunctionModel, Parameters, forms_of, outputs_of
from .sources import Sources
from .verified import Verified, VerifiedCall


class Guard:
    """What one module knows of its kernel. A copy of the module builds the kernel anew."""

    def __init__(self, settings: dict[str, Any], arguments: tuple[Any, ...] | None) -> None:
        # With no arguments of its own, the kernel is built with the task's.
        self.settings, self.arguments = settings, arguments
        self.binding: Binding | None = None
        self.kernel_calls = 0
        # Why no call can go to the kernel, and why the first one did not that could have.
        self.obstacle = self.warning = ""
        # The reference's result for each form of call, with no tensors in it.
        self.structures: dict[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"binding": None, "structures": {}}


def as_verified(gradient: torch.Tensor | None) -> torch.Tensor | None:
    """Gives a backward pass a dense gradient. That of a sum, for one, is a single number."""
    if torch.is_grad_enabled():
        raise RuntimeError("this kernel's second derivative is not verified: use `Model` for it")
    if gradient is None or (gradient.is_contiguous() and not gradient.data_ptr() % CPU_ALIGNMENT):
        return gradient
    return gradient.clone(memory_format=torch.contiguous_format)


def structure_of(result: Any) -> tuple[list[type], Any]:
    leaves, tree = pytree.tree_flatten(result)
    return [type(own) for own in leaves], tree


def in_structure(outputs: list[Any], structure: tuple[list[type], Any]) -> Any:
    """Arranges a kernel's outputs as the reference does: the judge compared only their order."""
    remaining, leaves = iter(outputs), list[Any]()
    for kind in structure[0]:
        convert = torch.as_tensor if issubclass(kind, torch.Tensor) else kind
        leaves.append(None if kind is type(None) else convert(next(remaining)))
    return pytree.tree_unflatten(leaves, structure[1])


class Winner:
    """A kernel, its reference, and the calls for which the one may stand in for the other."""

    def __init__(self, name: str, sources: Sources, verified: Verified) -> None:
        self.name, self.sources, self.verified = name, sources, verified
        # A task may set a seed, which must not reach the user's random numbers.
        with torch.random.fork_rng(devices=[]):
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

    def guarded(self, base: Any) -> Any:
        """Gives a subclass whose `forward` asks the guard."""
        winner = self

        class Guarded(base):
            @functools.wraps(base.forward)
            def forward(self, *args: Any, **kwargs: Any) -> Any:
                if torch.compiler.is_compiling() or GUARD not in self.__dict__:
                    return base.forward(self, *args, **kwargs)
                return winner.call(self, base.forward, args, kwargs)

            def _apply(self, *args: Any, **kwargs: Any) -> Any:
                """Frees the kernel's copy of the weights when the module moves."""
                if GUARD in self.__dict__:
                    self.__dict__[GUARD].binding = None
                return super()._apply(*args, **kwargs)

            @property
            def kernel_calls(self) -> int:
                return self.__dict__[GUARD].kernel_calls

        Guarded.__name__ = Guarded.__qualname__ = base.__name__
        return Guarded

    def attach(self, module: Module, args: Any = None, kwargs: Any = None) -> None:
        """Gives a module its guard. `args` and `kwargs` are those that it was constructed with."""
        settings = settings_of(module, self.verified)
        guard = Guard({name: snapshot_of(own) for name, own in settings.items()}, None)
        if args is not None:
            guard.arguments = Parameters(self.model_class.__init__, 1).complete(args, kwargs)
            if (form := forms_of(guard.arguments, [])) != self.verified["arguments"]:
                guard.obstacle = f"the model was built with ({form})"
        vars(module)[GUARD] = guard

    def use_kernel(self, module: Module) -> None:
        """Puts the kernel into a module that is built already, and computes what `Model` does."""
        if GUARD in vars(module):
            raise ValueError(f"this {type(module).__name__} has a kernel already")
        self.attach(module)
        module.__class__ = self.guarded(type(module))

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
        if torch.is_grad_enabled() and guard.binding and guard.binding.needs_other_gradients:
            # A fused optimiser may now change the weights, and leave their versions as they are.
            guard.binding = None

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
        except RuntimeError:
            raise Unverified("an input is no dense tensor") from None
        if not (call := self.verified["calls"].get(form)):
            raise Unverified(f"a call with {form} was not verified")
        binding, device = guard.binding, tensors[0].device if tensors else torch.device("cpu")
        is_same = binding and binding.module is module and binding.device == device
        if not (binding and is_same and binding.watch.is_current()):
            binding = guard.binding = Binding(module, self.verified, device)
        for tensor in tensors:
            is_plain = type(tensor) in PLAIN and tensor.layout is torch.strided
            if not is_plain or tensor.device != device or tensor.is_conj():
                raise Unverified(f"an input is no plain tensor on {device}")
            if tensor.data_ptr() % binding.alignment:
                raise Unverified(f"an input is not aligned to {binding.alignment} bytes")
        self.check_context(binding, call, tensors)
        if not binding.kernel:
            self.build(guard, binding)
        return form, call, binding

    def check_context(
        self, binding: Binding, call: VerifiedCall, tensors: list[torch.Tensor]
    ) -> None:
        verified, device = self.verified, binding.device
        if torch.is_grad_enabled():
            wanted = (number for number, own in enumerate(tensors) if own.requires_grad)
            if binding.needs_other_gradients or any(own not in call["gradients"] for own in wanted):
                hint = "" if verified["is_training"] else ", as they are outside torch.no_grad()"
                raise Unverified(f"gradients are needed that were not verified{hint}")
        elif verified["is_training"]:
            raise Unverified("it was verified for training, and gradients are off")
        if any(binding.hooks):
            raise Unverified("a layer has a hook")
        if binding.current_device and binding.current_device() != device.index:
            raise Unverified(f"{device} is not the current device")
        if verified["updates_inputs"]:
            if len({own.untyped_storage().data_ptr() for own in tensors}) < len(tensors):
                raise Unverified("two inputs share their memory")

    def build(self, guard: Guard, binding: Binding) -> None:
        def construct() -> Module:
            source = self.sources.load_kernel()
            if function := self.verified["function"]:
                return FunctionModel(source.run, *function)
            arguments = list(self.reference.get_init_inputs())
            return source.ModelNew(*(guard.arguments or arguments)[: len(arguments)])

        if binding.obstacle:
            raise Unverified(binding.obstacle)
        try:
            binding.check(guard.settings)
            with torch.inference_mode(False), torch.no_grad(), torch.random.fork_rng(devices=[]):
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
        if verified["function"]:
            binding.kernel.destinations[:] = call["outputs"]
        # The kernel's own weights require gradients, and it was verified with those off.
        is_paused = torch.is_grad_enabled() and not verified["is_training"]
        try:
            if is_paused:
                torch._C._set_grad_enabled(False)
            result = binding.call(arguments[: call["count"]])
        except Exception as error:
            # After half an update, the reference would make that half again.
            if verified["updates_inputs"] or verified["state"]:
                raise
            raise Unverified(f"the kernel fails here: {error!r}") from None
        finally:
            if is_paused:
                torch._C._set_grad_enabled(True)
        guard.kernel_calls += 1
        outputs = outputs_of(result)
        if verified["is_training"]:
            for output in outputs:
                if getattr(output, "grad_fn", None):
                    output.register_hook(as_verified)
        if call["returns"] == "other":
            return in_structure(outputs, guard.structures[form])
        outputs = [own if type(own) is torch.Tensor else torch.as_tensor(own) for own in outputs]
        for place in call["gaps"]:
            outputs.insert(place, None)
        return outputs[0] if call["returns"] == "tensor" else tuple(outputs)
