"""The trusted process. It stays for a whole search, and duse takes it through each candidate."""

import ctypes
import json
import random
from dataclasses import replace
from pathlib import Path

import torch

from . import cases, definition, models, precision, precompile
from .allowances import Allowances
from .channel import Channel
from .devices import open_device
from .inputs import Inputs, ignore_seeds
from .layout import contiguous_slot, describe, dtype_of
from .messages import (
    CaseFacts,
    Checked,
    Json,
    Launch,
    Rejected,
    Roofline,
    Round,
    Shipping,
    Start,
    TaskFacts,
    TaskFault,
)
from .orders import SIGNATURES, join_arguments
from .process import answer_requests
from .reference import Learned, Reference
from .shipped.forms import forms_of
from .side import Side
from .trial import Trial
from .triviality import trivial_answers

LONGEST_LABEL = 300


class Judge:
    """Each public method answers the request of its name."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.trial: Trial | None = None

    def start(self, start: Start) -> int:
        """Loads the task, and counts its cases. The first judge of a search draws the weights."""
        self.setting = setting = start["setting"]
        self.folder, self.device = Path(setting["folder"]), open_device(setting)
        self.is_serial = self.device.is_cpu and torch.get_num_threads() == 1
        precision.use(setting["precision"])
        # Its own threads would go on spinning on the cores that a runner is timed on.
        torch.set_num_threads(1)
        task, given = models.load(start["task"]), start["definition"]
        for name in ["run"] if given else ["Model", "get_init_inputs"]:
            if not hasattr(task, name):
                raise TaskFault(f"the file does not define {name}")
        if not (self.folder / models.WEIGHTS).exists():
            seed = random.SystemRandom().getrandbits(31)
            models.save_weights(task, self.folder, setting["precision"], seed, given)
            if setting["compiles_triton"]:
                precompile.describe_card(self.folder)
        ignore_seeds(self.device)
        found = (
            definition.cases_of(given, task) if given else cases.cases_of(task, start["tolerance"])
        )
        if not start["keeps_tolerances"]:
            found = [replace(case, tolerance=None) for case in found]
        spares: list[torch.Tensor] = []
        self.inputs = [Inputs(case, self.device, setting, start["plan"], spares) for case in found]
        return len(found)

    def learn(self, pid: int) -> TaskFacts:
        """Takes the reference's runner, and learns each case's form and tolerances from it."""
        self.reference, saved = (
            self._side(pid, is_candidate=False),
            models.read_weights(self.folder),
        )
        learned, signatures = self._learned_weights(saved), []
        self.cases: list[Allowances] = []
        for number, inputs in enumerate(self.inputs, 1):
            try:
                reference = Reference(self.reference, inputs, learned)
                self.cases.append(Allowances(reference, inputs.case.tolerance))
            except TaskFault as fault:
                where = f"in case {number} of {len(self.inputs)}, " * (len(self.inputs) > 1)
                raise TaskFault(f"{where}{fault}") from None
            signatures.append(self.reference.signature)
        self.device.release_memory()
        if not (self.folder / SIGNATURES).exists():
            (self.folder / SIGNATURES).write_text(json.dumps(signatures))
        weights, first = saved["state"] | saved["random"], self.cases[0].reference
        return {
            "cases": [facts_of(case.reference) for case in self.cases],
            "weights": [f"{n}: {describe([contiguous_slot(t)])}" for n, t in weights.items()],
            "updates": first.describe_updates(),
            "gradients": [first.name_slot(number) for number in first.gradients.values()],
            "bounds_whole_errors": all(case.bounds_whole_errors for case in self.cases),
            "has_varying_forms": any(case.reference.has_varying_forms for case in self.cases),
            "sharing": self.device.sharing,
            "shipping": self._shipping(),
        }

    def find_trivial(self) -> list[str]:
        return trivial_answers(self.cases)

    def attach(self, pid: int) -> None:
        self.candidate = self._side(pid, is_candidate=True)
        if self.is_serial:
            core = ctypes.CDLL(None).sched_getcpu()
            for side in (self.reference, self.candidate):
                side.ask("pin", core=core)

    def check(self, case: int) -> Checked:
        return self._trial(case).check()

    def time(self, case: int) -> Round:
        return self._trial(case).time()

    def clock_rate(self) -> float | None:
        return self.device.timer.clock_rate()

    def trace(self, case: int) -> list[Launch]:
        self._trial(case).load()
        launches: list[Launch] = self.candidate.ask("trace")
        return launches

    def describe_kernels(self, case: int) -> list[str]:
        self._trial(case).load()
        sentences: list[str] = self.candidate.ask("describe_kernels")
        return sentences

    def roofline(self, case: int) -> Roofline | None:
        """The attached runner must be a second reference."""
        self._trial(case).load()
        is_stated = self.inputs[case].case.tolerance is not None
        is_loose = is_stated or self.setting["precision"] == "tf32"
        roofline: Roofline | None = self.candidate.ask(
            "roofline", cases=len(self.cases), allows_16_bits=is_loose
        )
        return roofline

    def check_export(self) -> bool:
        """Tries a winner's file on new weights, beside a second instance, and on the reference that
        it carries. Says whether its kernel takes its outputs as arguments."""
        trial, seed = self._trial(0), random.SystemRandom().getrandbits(31)
        if models.read_weights(self.folder)["state"]:
            step = "after load_state_dict"
            try:
                for side in (self.reference, self.candidate):
                    side.ask("load_weights", seed=seed)
                trial.round(None, "check")
                step = "beside a second instance with other weights"
                self.candidate.ask("call_another", seed=seed + 1)
                trial.round(None, "check")
            except Rejected as rejection:
                raise Rejected(rejection.kind, f"{step}, {rejection}") from None
            finally:
                self.reference.ask("load_weights", seed=None)
            self.candidate.ask("load_weights", seed=None)
        use = self.candidate.ask("close_guard")
        if use["warning"]:
            raise Rejected("violation", f"it does not use its kernel, because {use['warning']}")
        trial.round(None, "check")
        return bool(use["takes_outputs"])

    def detach(self) -> None:
        """Frees all that belonged to the candidate."""
        vars(self).pop("candidate", None)
        self.trial = None
        self.device.synchronize()
        self.device.release_memory()

    def _trial(self, case: int) -> Trial:
        if not self.trial or self.trial.case is not self.cases[case]:
            self.trial = Trial(self.cases[case], self.candidate)
        return self.trial

    def _side(self, pid: int, is_candidate: bool) -> Side:
        return Side(Channel.of(self.channel.take_descriptor()), pid, self.device, is_candidate)

    def _learned_weights(self, saved: Json) -> Learned:
        """In training the weights change between calls, so a kernel cannot keep them packed."""
        names = saved["learned"] if self.setting["backward"] else []
        tensors, place = [saved["state"][name] for name in names], self.device.place
        pairs = zip(names, tensors, models.varied(tensors, saved["seed"]), strict=True)
        return {name: (one.to(place), other.to(place)) for name, one, other in pairs}

    def _shipping(self) -> Shipping:
        references = [case.reference for case in self.cases]
        updates_inputs = any(n < len(own.input_slots) for own in references for n in own.updated)
        survey, first = self.reference.ask("survey", updates_inputs=updates_inputs), references[0]
        may_use_tf32 = self.setting["kind"] == "cuda" and self.setting["precision"] == "fp32"
        has_products = may_use_tf32 and first.call(first.inputs.draw(), "sizes")["has_products"]
        return Shipping(
            verified=survey["verified"], modules=survey["modules"], has_products=has_products
        )


def facts_of(reference: Reference) -> CaseFacts:
    tensors = [
        torch.empty_strided(own["shape"], own["strides"], dtype=dtype_of(own), device="meta")
        for own in reference.input_slots
    ]
    label = forms_of(join_arguments(tensors, reference.skeleton), [])[:LONGEST_LABEL]
    return {
        "label": reference.inputs.case.label or label,
        "inputs": describe(reference.input_slots),
        "outputs": describe(reference.inputs.outputs),
        "base_time": reference.base_time,
    }


def serve(channel: Channel) -> None:
    answer_requests(Judge(channel), channel)
