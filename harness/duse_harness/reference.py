"""The resident reference, and what the judge learns from it once for a whole search."""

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
from .tolerance import Allowance, errors_of, largest_size

# A task with more input elements than this is learned from one draw.
MOST_RESAMPLED = 1 << 24
# On odd inputs the reference may take this many times as long as usual, plus these seconds.
SLOWEST, GRACE = 100, 10.0

# The outputs of a call, then the inputs and the state that the reference updates in place.
Results = list[torch.Tensor]


class Reference:
    def __init__(self, side: Side, inputs: Inputs) -> None:
        self.side, self.inputs, self.plan = side, inputs, inputs.plan
        self.device = inputs.device
        # The numbers of the slots that it writes to.
        self.updated: list[int] = []
        self.patterns: list[Pattern] = []
        self.bounds_whole_errors = True
        self.learn_state()
        self.learn_usual_call()
        for group in self.plan["patterns"]:
            if pattern := next(filter(self.takes, group), None):
                self.patterns.append(pattern)
        # The numbers of the outputs that are views of an input or of the state.
        self.reused: list[int] = side.ask("release_outputs")
        if not self.output_slots and not self.updated:
            raise TaskFault("the reference returns no tensor, and changes none")
        self.usual = self.learn_allowances(None)
        tight = (pattern for pattern in self.patterns if pattern["slack"] is None)
        self.tight = {pattern["name"]: self.learn_allowances(pattern) for pattern in tight}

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
        first_variable = len(self.side.inputs.slots) - len(self.inputs.variables)
        if number < first_variable:
            return f"input {number}"
        return f"`{self.inputs.variables[number - first_variable]['name']}`"

    def result_of(self, variable: Variable) -> int:
        """Gives its number among the results, of which the state is the last part."""
        variables = self.inputs.variables
        return (
            len(self.output_slots) + len(self.updated) - len(variables) + variables.index(variable)
        )

    def learn_state(self) -> None:
        inputs = self.inputs
        inputs.casts = self.call(inputs.draw(), "first")["casts"]
        if inputs.casts:
            self.call(inputs.draw(), "first")
        reply = self.call(inputs.draw(), "second")
        inputs.variables = reply["state"]
        inputs.states = [[own.clone() for own in self.side.outputs(reply)]]
        if count := len(inputs.variables):
            # With two states in turn, a candidate cannot take the state for a constant.
            self.call(inputs.draw())
            inputs.states.append([own.clone() for own in self.side.inputs.tensors()[-count:]])

    def learn_usual_call(self) -> None:
        draw = self.inputs.draw()
        # A model under `torch.compile` is compiled in its first call.
        self.side.outputs(self.call(draw, holds=True))
        began = time.monotonic()
        reply = self.call(draw, "time")
        self.deadline = GRACE + SLOWEST * (time.monotonic() - began)
        self.base_time, self.output_slots = reply["sample"]["time"], reply["outputs"]
        count = len(draw.tensors)
        self.input_slots = draw.signature["slots"][: count - len(self.inputs.variables)]
        self.updated = list(range(len(self.input_slots), count))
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

    def learn_allowances(self, pattern: Pattern | None) -> list[Allowance]:
        """Widens the plan's tolerances by the reference's own rounding errors."""
        plan, place, inputs = self.plan, self.device.place, self.inputs
        samples: list[tuple[Draw, Results]] = []
        while not samples or self.needs_more(samples):
            draw = inputs.draw(pattern)
            if samples or self.is_resampled(draw):
                draw = replace(draw, tensors=[own.clone() for own in draw.tensors])
            samples.append((draw, [own.clone() for own in self.expect(draw)]))
        draw, first = samples[0]
        moved = self.expect(inputs.nudged(draw, draw.seed, 1, in_last_place=True))
        allowances = []
        for number, result in enumerate(first):
            if not tolerance.is_inexact(result):
                allowances.append(Allowance())
                continue
            usual = tolerance.tolerance_of(result.dtype, inputs.precision, plan)["relative"]
            sizes = torch.cat([tolerance.sample_sizes(own[number]) for _, own in samples])
            # The floor is the median, since a mean would let a few huge elements excuse the rest.
            floor = float(sizes.median()) if len(sizes) else 0.0
            loosest, shift = max(plan["loosest"], plan["margin"] * usual), 0.0
            if moved[number].shape == result.shape:
                # A larger move is a jump, which a `Dispute` excuses where it happens.
                shift = errors_of(result, moved[number], Allowance(loosest, floor), place).largest
            allowances.append(Allowance(min(max(usual, plan["margin"] * shift), loosest), floor))
        return self.bound_whole_errors(samples, allowances)

    def is_resampled(self, draw: Draw) -> bool:
        """Says whether a result is too small to show its usual size, and draws are cheap."""
        smallest = min((math.prod(slot["shape"]) for slot in self.output_slots), default=math.inf)
        count = sum(tensor.numel() for tensor in draw.tensors)
        return smallest < self.plan["sample"] and count <= MOST_RESAMPLED

    def needs_more(self, samples: list[tuple[Draw, Results]]) -> bool:
        draw, results = samples[0]
        smallest = max(1, min(result.numel() for result in results))
        return self.is_resampled(draw) and len(samples) * smallest < self.plan["sample"]

    def bound_whole_errors(
        self, samples: list[tuple[Draw, Results]], allowances: list[Allowance]
    ) -> list[Allowance]:
        """Holds a low precision to a multiple of the reference's error against a higher one."""
        first, precision = samples[0][1], self.inputs.precision
        roundings = [
            tolerance.tolerance_of(own.dtype, precision, self.plan)["rounding"]
            if tolerance.is_inexact(own)
            else None
            for own in first
        ]
        if not any(roundings):
            return allowances
        squares, counts = [0.0] * len(first), [0] * len(first)
        for draw, results in samples:
            if not (exact := self.try_variant(draw, "exact", results)):
                self.bounds_whole_errors = False
                return allowances
            for number, parts in enumerate(zip(results, exact, allowances, strict=True)):
                squares[number] += errors_of(*parts, self.device.place).squares
                counts[number] += results[number].numel()
        for number, rounding in enumerate(roundings):
            if rounding and counts[number]:
                own = max(math.sqrt(squares[number] / counts[number]), rounding)
                # The root mean square of a few elements is itself uncertain.
                chance = 1 + 2 / math.sqrt(max(1, first[number].numel()))
                allowances[number] = replace(
                    allowances[number], rms=self.plan["margin"] * own * chance
                )
        return allowances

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

    def allowance_for(
        self, pattern: Pattern | None, number: int, result: torch.Tensor
    ) -> Allowance:
        """Odd inputs look for gross faults, so their bound follows the largest element."""
        if not pattern or pattern["slack"] is None:
            return (self.tight[pattern["name"]] if pattern else self.usual)[number]
        if not tolerance.is_inexact(result):
            return Allowance()
        usual, size = self.usual[number], largest_size(result, self.device.place)
        if not math.isfinite(size):
            parts = tolerance.pieces(self.device.place, result)
            size = max(tolerance.largest_finite(tolerance.widen(own).abs()) for (own,) in parts)
        return Allowance(max(usual.relative, pattern["slack"]), max(usual.floor, size))

    def describe_updates(self) -> list[str]:
        slots = self.side.inputs.slots
        return [f"{self.name_slot(n)}: {describe([slots[n]])}" for n in self.updated]


def slots_of(results: Results) -> list[Slot]:
    return [contiguous_slot(result) for result in results]
