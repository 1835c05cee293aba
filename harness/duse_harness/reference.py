"""The resident reference, and the form of one case as the judge learns it from that."""

import math
import time
from collections.abc import Iterator
from dataclasses import replace

import torch

from . import tolerance
from .dispute import Dispute
from .inputs import Draw, Inputs
from .layout import Slot, contiguous_slot, describe
from .messages import Pattern, ReferenceLost, TaskFault
from .orders import Mode, Reply
from .side import Side
from .state import Variable
from .tolerance import largest_size

# A task with more input elements than this is learned from one draw.
MOST_RESAMPLED = 1 << 24
# On odd inputs the reference may take this many times as long as usual, plus these seconds.
SLOWEST, GRACE = 100, 10.0

# The outputs of a call, then any gradients, then what the reference updates in place.
Results = list[torch.Tensor]
# For each weight that is trained, the two values that it has in turn.
Learned = dict[str, tuple[torch.Tensor, torch.Tensor]]


class Reference:
    def __init__(self, side: Side, inputs: Inputs, learned: Learned) -> None:
        self.side, self.inputs, self.plan = side, inputs, inputs.plan
        self.device = inputs.device
        # The numbers of the slots that it writes to.
        self.updated: list[int] = []
        self.patterns: list[Pattern] = []
        self.has_varying_forms = False
        self.learn_state(learned)
        self.learn_usual_call()
        for group in self.plan["patterns"]:
            if pattern := next(filter(self.takes, group), None):
                self.patterns.append(pattern)
        self.runs_twice = bool(self.gradients) and self.takes_two_passes()
        # The numbers of the outputs that are views of an input or of the state.
        self.reused: list[int] = side.ask("release_outputs")
        if not self.output_slots and not self.updated:
            raise TaskFault("the reference returns no tensor, and changes none")

    def call(self, draw: Draw, mode: Mode = "check", holds: bool = False) -> Reply:
        self.side.load(draw)
        self.device.release_memory()
        return self.side.call(mode, holds)

    def results_of(self, side: Side, reply: Reply) -> Results:
        tensors = side.inputs.tensors()
        return side.outputs(reply) + [tensors[number] for number in self.updated]

    def expect(self, draw: Draw, mode: Mode = "check") -> Results:
        """Gives results that are valid until the reference's next call."""
        return self.results_of(self.side, self.call(draw, mode))

    def name_slot(self, number: int) -> str:
        first_variable = len(self.slots) - len(self.inputs.variables)
        if number < len(self.input_slots):
            return f"input {number}"
        if number < first_variable:
            return "the gradient that its backward pass was given"
        return f"`{self.inputs.variables[number - first_variable]['name']}`"

    def name_result(self, number: int) -> str:
        if number >= len(self.output_slots):
            return f"{self.name_slot(self.updated[number - len(self.output_slots)])} after the call"
        if number in self.gradients:
            return f"the gradient of {self.name_slot(self.gradients[number])}"
        return f"output {number}"

    def result_of(self, variable: Variable) -> int:
        """Gives its number among the results, of which the state is the last part."""
        variables = self.inputs.variables
        return (
            len(self.output_slots) + len(self.updated) - len(variables) + variables.index(variable)
        )

    def learn_state(self, learned: Learned) -> None:
        inputs = self.inputs
        inputs.casts = self.call(inputs.draw(), "first")["casts"]
        if inputs.casts:
            self.call(inputs.draw(), "first")
        reply = self.call(inputs.draw(), "second")
        if inputs.gradients:
            if not (found := dict(reply["differentiable"])):
                raise TaskFault("no output of the reference has a gradient: leave out --backward")
            wanted = inputs.gradients["inputs"]
            inputs.gradients = {
                "inputs": wanted,
                "outputs": [*found],
                "upstream": [*found.values()],
            }
        if both := [own["name"] for own in reply["state"] if own["name"] in learned]:
            raise TaskFault(f"the reference changes `{both[0]}`, which is also trained")
        inputs.variables = [
            Variable(name=name, is_number=False, is_registered=True, is_learned=True)
            for name in learned
        ] + reply["state"]
        state = [own.clone() for own in self.side.outputs(reply)]
        inputs.states = [[own[0] for own in learned.values()] + state]
        if state:
            self.call(inputs.draw())
            state = [own.clone() for own in self.side.inputs.tensors()[-len(state) :]]
        # With two states in turn, a candidate cannot take the state for a constant.
        inputs.states.append([own[1] for own in learned.values()] + state)

    def learn_usual_call(self) -> None:
        inputs = self.inputs
        draw = inputs.draw()
        # A model under `torch.compile` is compiled in its first call.
        self.side.outputs(self.call(draw, holds=True))
        began = time.monotonic()
        reply = self.call(draw, "time")
        self.deadline = GRACE + SLOWEST * (time.monotonic() - began)
        self.base_time, self.output_slots = reply["sample"]["time"], reply["outputs"]
        self.slots, self.skeleton = draw.signature["slots"], draw.signature["skeleton"]
        first_variable = len(self.slots) - len(inputs.variables)
        variables = list(enumerate(inputs.variables, first_variable))
        self.updated = [number for number, own in variables if not own["is_learned"]]
        self.input_slots, leaves = self.slots[:first_variable], []
        if inputs.gradients:
            self.input_slots = self.slots[: first_variable - len(inputs.gradients["upstream"])]
            leaves = inputs.gradients["inputs"] + [n for n, own in variables if own["is_learned"]]
        inputs.outputs = self.output_slots[: len(self.output_slots) - len(leaves)]
        for number, declared in inputs.case.outputs.items():
            if (found := describe(inputs.outputs[number : number + 1])) != declared:
                raise TaskFault(f"output {number} is {found}, and is declared as {declared}")
        # For each result that is a gradient, the number of its input's or weight's slot.
        self.gradients = dict(enumerate(leaves, len(inputs.outputs)))
        self.note_updates(draw)
        sizes = [largest_size(own, self.device.place) for own in self.results_of(self.side, reply)]
        if any(map(math.isnan, sizes)):
            raise TaskFault("the reference returns NaN")
        self.is_finite = all(map(math.isfinite, sizes))

    def note_updates(self, draw: Draw) -> None:
        for number, now in enumerate(self.side.inputs.tensors()):
            before = draw.tensors[number].to(now.device)
            if number not in self.updated and not tolerance.are_identical(now, before):
                self.updated = sorted([*self.updated, number])

    def is_meaningful(self, results: Results) -> bool:
        """Says whether results hold no NaN, and infinities only if the usual ones do."""
        sizes = [largest_size(own, self.device.place) for own in results]
        return all(math.isfinite(size) or (size > 0 and not self.is_finite) for size in sizes)

    def takes(self, pattern: Pattern) -> bool:
        """Says whether the reference gives an answer to hold a candidate to, on such inputs."""
        limit = pattern["largest_intermediate"]
        try:
            draw = self.inputs.draw(pattern)
        except (RuntimeError, ValueError, IndexError, AssertionError) as error:
            if isinstance(error, torch.cuda.OutOfMemoryError):
                raise
            try:
                self.device.synchronize()
            except RuntimeError:
                raise ReferenceLost(pattern["name"]) from None
            return False
        self.has_varying_forms |= draw.signature["skeleton"] != self.skeleton
        self.has_varying_forms |= draw.signature["slots"] != self.slots
        if not draw.is_reshaped:
            return False
        self.side.channel.socket.settimeout(self.deadline)
        try:
            reply = self.call(draw, "sizes" if limit else "check")
        except TaskFault as fault:
            # A lack of memory is no refusal, and must not spare a kernel this check.
            if fault.is_out_of_memory:
                raise
            if fault.is_usable:
                return False
            raise ReferenceLost(pattern["name"]) from None
        except ReferenceLost:
            raise ReferenceLost(pattern["name"]) from None
        finally:
            self.side.channel.socket.settimeout(None)
        self.note_updates(draw)
        is_small = not limit or reply["largest"] <= limit
        return is_small and self.is_meaningful(self.results_of(self.side, reply))

    def takes_two_passes(self) -> bool:
        draw = self.inputs.draw()
        return bool(self.try_variant(draw, "twice", self.expect(draw)))

    def is_resampled(self, draw: Draw) -> bool:
        """Says whether a result is too small to show its usual size, and draws are cheap."""
        smallest = min((math.prod(slot["shape"]) for slot in self.output_slots), default=math.inf)
        count = sum(tensor.numel() for tensor in draw.tensors)
        return smallest < self.plan["sample"] and count <= MOST_RESAMPLED

    def try_variant(self, draw: Draw, mode: Mode, like: Results) -> Results | None:
        """Gives None if the reference refuses, or its results have other shapes than `like`."""
        try:
            results = self.expect(draw, mode)
        except TaskFault as fault:
            if fault.is_usable:
                return None
            raise
        return results if slots_of(results) == slots_of(like) else None

    def variants(self, draw: Draw, like: Results) -> Iterator[Results | None]:
        """Gives answers as right as its own: to nudged inputs, and in a higher precision."""
        for pair in range(self.plan["most_nudges"] // 2):
            for sign in (1, -1):
                yield self.try_variant(
                    self.inputs.nudged(draw, draw.seed + pair, sign), "jitter", like
                )
            if pair == 0:
                yield self.try_variant(draw, "exact", like)

    def look_for_excuses(self, draw: Draw, expected: Results, disputes: dict[int, Dispute]) -> None:
        """Adds variants to the disputes, by result number, until they are settled or hopeless."""
        plan, began = self.plan, time.monotonic()
        try:
            # The reference's next call overwrites both.
            draw = replace(draw, tensors=[tensor.clone() for tensor in draw.tensors])
            for dispute in disputes.values():
                dispute.expected = dispute.expected.clone()
            for count, results in enumerate(self.variants(draw, expected), 1):
                if results:
                    for number, dispute in disputes.items():
                        dispute.add(results[number], self.device.place)
                is_hopeless = count >= 3 and any(d.is_too_frequent(plan) for d in disputes.values())
                is_long = time.monotonic() - began > plan["longest_dispute"]
                is_late = is_long and count >= plan["fewest_variants"]
                if is_hopeless or is_late or all(d.is_settled(plan) for d in disputes.values()):
                    return
        except torch.cuda.OutOfMemoryError:
            # A task that fills the device leaves no room for this, and its elements stay wrong.
            return

    def describe_updates(self) -> list[str]:
        return [f"{self.name_slot(n)}: {describe([self.slots[n]])}" for n in self.updated]


def slots_of(results: Results) -> list[Slot]:
    return [contiguous_slot(result) for result in results]
