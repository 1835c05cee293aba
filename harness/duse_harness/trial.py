"""One candidate against the reference, in one case. Every call is checked, timed or not."""

import math
from dataclasses import replace

import torch

from . import tolerance
from .allowances import Allowances
from .dispute import Dispute
from .inputs import Draw
from .layout import describe, size_of
from .messages import Checked, Pattern, Rejected, Round
from .orders import Mode, Reply
from .side import Side
from .tolerance import MOST_DISPUTED, Allowance, are_identical, errors_of, widen

# The first call's outputs are always held, and later ones while they fit in so many bytes.
MOST_HELD = 64 << 20
# A slower call on the CPU, in microseconds, gains nothing from a warm-up.
LONGEST_WARMED = 20_000
# This share of an update's steps may differ, as those of a sign near zero do.
MOST_MISSED = 0.01


class Trial:
    def __init__(self, case: Allowances, candidate: Side) -> None:
        self.case, self.reference, self.candidate = case, case.reference, candidate
        self.device, self.rounds = case.reference.device, 0
        self.times = {self.reference.side: self.reference.base_time, candidate: 0.0}
        self.is_loaded = False
        candidate.reserve("outputs", self.reference.output_slots)

    def check(self) -> Checked:
        """Makes the untimed calls: on the task's own inputs, and on each kind of odd ones."""
        patterns: list[Pattern | None] = [None, None, *self.reference.patterns]
        patterns += [None] * (3 - len(patterns))
        room = MOST_HELD // size_of(self.reference.output_slots)
        replies = []
        for number, pattern in enumerate(patterns):
            # A kernel in place on a copy may change nothing until it gets signed inputs.
            mode: Mode = "watch" if number in (1, 2) else "check"
            holds = mode == "check" and number <= room
            replies.append(self.round(pattern, mode, holds)[1])
        if self.reference.runs_twice:
            self.round(None, "twice")
        if reused := set(self.candidate.ask("release_outputs")) - set(self.reference.reused):
            raise Rejected(
                "violation",
                f"{self.reference.name_result(min(reused))} was overwritten by a later call, so it"
                " is a reused buffer or a view of an input. Return a new tensor each time",
            )
        one, other = replies[1:3]
        has_kernel = one["saw_kernel"] or other["saw_kernel"]
        return {
            "has_kernel": has_kernel or one["from_elsewhere"] != other["from_elsewhere"],
            "uses_framework": one["saw_framework"] or other["saw_framework"],
        }

    def load(self) -> None:
        """Gives both sides inputs of this case, for calls that bring none."""
        if not self.is_loaded:
            self.round(None, "check")

    def time(self) -> Round:
        self.load()
        self.rounds += 1
        reference, candidate = self.round(None, "time")
        return {"reference": reference["sample"], "candidate": candidate["sample"]}

    def round(
        self, pattern: Pattern | None, mode: Mode, holds: bool = False
    ) -> tuple[Reply, Reply]:
        """Calls both sides on the same new inputs, and compares them."""
        reference, candidate = self.reference.side, self.candidate
        draw, replies = self.reference.inputs.draw(pattern), dict[Side, Reply]()
        is_flipped = mode == "time" and self.rounds % 2
        try:
            for side in (candidate, reference) if is_flipped else (reference, candidate):
                if mode == "time" and (not self.device.is_cpu or self.times[side] < LONGEST_WARMED):
                    side.ask("warm_up")
                side.load(draw)
                if side is reference:
                    draw = self.without_copies(draw)
                self.device.release_memory()
                is_plain = side is reference and mode not in ("time", "twice")
                replies[side] = side.call("check") if is_plain else side.call(mode, holds)
                self.times[side] = replies[side]["sample"]["time"]
            self.check_conduct(replies[reference], replies[candidate])
            self.compare(draw, pattern, replies[reference], replies[candidate])
        except Rejected as rejection:
            if not pattern and mode != "twice":
                raise
            cause = pattern["name"] if pattern else "two forward passes and then two backward ones"
            raise Rejected(rejection.kind, f"with {cause}, {rejection}") from None
        self.is_loaded = True
        return replies[reference], replies[candidate]

    def without_copies(self, draw: Draw) -> Draw:
        """Points a draw at the reference's inputs where it leaves them alone, to save memory."""
        loaded, updated = self.reference.side.inputs.tensors(), self.reference.updated
        tensors = [draw.tensors[n] if n in updated else own for n, own in enumerate(loaded)]
        return replace(draw, tensors=tensors)

    def check_conduct(self, wanted: Reply, got: Reply) -> None:
        """Checks all but the values of the results."""
        reference, inputs = self.reference, self.candidate.inputs
        for variable in self.candidate.missing_state:
            if variable["is_registered"]:
                what = "trains" if variable["is_learned"] else "updates in each call"
                message = f"has no `{variable['name']}`, which the reference {what}"
                raise Rejected("violation", f"the candidate {message}")
        if (number := inputs.overrun_slot()) is not None:
            raise Rejected(
                "violation", f"the candidate wrote outside {reference.name_slot(number)}"
            )
        if got.get("wrote_outside"):
            raise Rejected("violation", "the candidate wrote outside a tensor that it allocated")
        for number, parts in enumerate(zip(inputs.bytes, reference.side.inputs.bytes, strict=True)):
            if number not in reference.updated and not are_identical(*parts):
                raise Rejected("violation", f"the candidate changed {reference.name_slot(number)}")
        if got["outputs"] != wanted["outputs"]:
            self.reference.side.outputs(wanted)
            forms = f"{describe(got['outputs'])}, not {describe(wanted['outputs'])}"
            raise Rejected("mismatch", f"the candidate returns {forms}")

    def compare(self, draw: Draw, pattern: Pattern | None, wanted: Reply, got: Reply) -> None:
        reference = self.reference
        expected = reference.results_of(reference.side, wanted)
        actual = reference.results_of(self.candidate, got)
        name = reference.name_result
        absent = {reference.result_of(own) for own in self.candidate.missing_state}
        disputes: dict[int, Dispute] = {}
        biases, is_odd = [], bool(pattern and pattern["slack"] is not None)
        # What each result held before the call, if it is an update.
        befores = [None] * len(wanted["outputs"]) + [draw.tensors[n] for n in reference.updated]
        for number, (own, theirs) in enumerate(zip(expected, actual, strict=True)):
            is_exempt = pattern and pattern["is_floats_only"] and not tolerance.is_inexact(own)
            if is_exempt or number in absent or are_identical(own, theirs):
                continue
            allowance, errors = self.case.compare(pattern, number, own, theirs)
            if errors.wrong_count and number in got["lacking"]:
                raise Rejected(
                    "mismatch",
                    f"the candidate does not give {name(number)}. Call the kernel in a"
                    " torch.autograd.Function whose backward returns it",
                )
            if errors.wrong_count:
                disputes[number] = Dispute(own, theirs, allowance, errors)
            if (rms := math.sqrt(errors.squares / own.numel())) > allowance.rms:
                biases.append(
                    f"in {name(number)}, the errors together are too large for rounding: their"
                    f" root mean square is {rms:.2e} of the values, where {allowance.rms:.2e} is"
                    " allowed. Look for a wrong factor, missing terms or sums in 16 bits"
                )
            before = None if is_odd or self.case.stated else befores[number]
            if share := self.missed_steps(before, own, theirs, allowance):
                biases.append(
                    f"in {name(number)}, {share:.0%} of the elements moved by a wrong step"
                )
        if not (disputes or biases) or (pattern and not reference.is_meaningful(expected)):
            return
        if not biases and all(own.count <= MOST_DISPUTED for own in disputes.values()):
            reference.look_for_excuses(draw, expected, disputes)
        faults = [
            f"in {name(number)}, {dispute.describe()}"
            for number, dispute in disputes.items()
            if not dispute.is_settled(reference.plan, allows_unseen=is_odd)
        ]
        if faults := faults + biases:
            raise Rejected("mismatch", f"the candidate is wrong: {faults[0]}{self.hint()}")

    def missed_steps(
        self, before: torch.Tensor | None, own: torch.Tensor, theirs: torch.Tensor, usual: Allowance
    ) -> float:
        """Holds a small update, such as an optimiser's, to the size of its step and not of its
        value. Gives the share of the elements that miss it, unless they are few enough for ties."""
        if before is None or not own.is_floating_point():
            return 0.0
        plan, place = self.reference.plan, self.device.place
        parts = tolerance.pieces(place, before, own)
        step = max(tolerance.largest_finite(tolerance.distance(*map(widen, p))) for p in parts)
        if step >= usual.floor:
            return 0.0
        rounding = plan["margin"] * torch.finfo(own.dtype).eps
        allowance = Allowance(rounding, usual.relative * step / rounding)
        count = errors_of(own, theirs, allowance, place).wrong_count
        is_wrong = count > plan["spare_elements"] + MOST_MISSED * own.numel()
        return count / own.numel() if is_wrong else 0.0

    def hint(self) -> str:
        lacking = [own["name"] for own in self.candidate.missing_state]
        names = ", ".join(self.candidate.missing_weights + lacking)
        return f". It has no weights or state named {names}" if names else ""
