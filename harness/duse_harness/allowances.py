"""How far each result of one case may be off, which the judge learns once for a whole search."""

import math
from dataclasses import replace

import torch

from . import tolerance
from .inputs import Draw
from .messages import Bounds, Pattern, Tolerance
from .reference import Reference, Results
from .tolerance import INFINITE_JUMP, Allowance, Errors, errors_of, largest_size

# A gradient that is 0 but for rounding may be this many times as large as the reference's, since
# a plain sum errs far more than PyTorch's.
MOST_NOISE = 100
# In a higher precision, such a gradient is smaller than this share of itself.
VANISHED = 0.01
# A stated `atol` counts for at most this share of a gradient's usual size, which may be tiny.
LARGEST_ATOL = 0.1


class Allowances:
    def __init__(self, reference: Reference, stated: Bounds | None) -> None:
        self.reference, self.stated = reference, stated
        self.plan, self.place = reference.plan, reference.device.place
        self.bounds_whole_errors = True
        self.usual = self.learn(None)
        tight = (pattern for pattern in reference.patterns if pattern["slack"] is None)
        self.tight = {pattern["name"]: self.learn(pattern) for pattern in tight}

    def learn(self, pattern: Pattern | None) -> list[Allowance]:
        """Widens the plan's tolerances by the reference's own rounding errors."""
        reference, inputs = self.reference, self.reference.inputs
        samples: list[tuple[Draw, Results]] = []
        while not samples or self.needs_more(samples):
            draw = inputs.draw(pattern)
            if samples or reference.is_resampled(draw):
                draw = replace(draw, tensors=[own.clone() for own in draw.tensors])
            samples.append((draw, [own.clone() for own in reference.expect(draw)]))
        draw, first = samples[0]
        moved = reference.expect(inputs.nudged(draw, draw.seed, 1, in_last_place=True))
        usual = [self.tolerance_for(*pair, draw) for pair in zip(first, moved, strict=True)]
        allowances = [
            self.learn_one([results[n] for _, results in samples], moved[n], own)
            if own
            else Allowance()
            for n, own in enumerate(usual)
        ]
        if reference.gradients:
            self.allow_for_noise(draw, first, allowances)
        roundings = [own["rounding"] if own and not self.stated else None for own in usual]
        return self.bound_whole_errors(samples, allowances, roundings)

    def tolerance_for(
        self, result: torch.Tensor, moved: torch.Tensor, draw: Draw
    ) -> Tolerance | None:
        """A float32 result that hangs on the last digits of 16-bit inputs has their tolerance,
        which bounds its whole error. Its own would let each element pass for a near-tie."""
        if not tolerance.is_inexact(result):
            return None
        precision = self.reference.inputs.precision
        own = tolerance.tolerance_of(result.dtype, precision, self.plan)
        halves = {tensor.dtype for tensor in draw.tensors} & {torch.float16, torch.bfloat16}
        if not halves or result.element_size() < 4 or moved.shape != result.shape:
            return own
        room = Allowance(own["relative"], largest_size(result, self.place))
        if not errors_of(result, moved, room, self.place, stops_at_first=True).wrong_count:
            return own
        coarsest = torch.bfloat16 if torch.bfloat16 in halves else torch.float16
        return tolerance.tolerance_of(coarsest, precision, self.plan)

    def learn_one(self, samples: Results, moved: torch.Tensor, of_type: Tolerance) -> Allowance:
        """`moved` is the first of the samples, from inputs that differ in their last place."""
        plan, result, usual = self.plan, samples[0], of_type["relative"]
        sizes = torch.cat([tolerance.sample_sizes(own) for own in samples])
        # The floor is the median, since a mean would let a few huge elements excuse the rest.
        floor = float(sizes.median()) if len(sizes) else 0.0
        if moved.shape != result.shape:
            return Allowance(usual, floor)
        # A larger move is a jump, which a `Dispute` excuses where it happens.
        loosest = max(plan["loosest"], plan["margin"] * usual)
        errors = errors_of(result, moved, Allowance(loosest, floor), self.place)
        return Allowance(min(max(usual, plan["margin"] * errors.largest), loosest), floor)

    def allow_for_noise(self, draw: Draw, results: Results, allowances: list[Allowance]) -> None:
        """Makes room for each gradient that vanishes in a higher precision, such as that of a bias
        before a normalisation."""
        exact = self.reference.try_variant(draw, "exact", results)
        for number in self.reference.gradients if exact else ():
            noise = largest_size(results[number], self.place)
            if exact and largest_size(exact[number], self.place) < VANISHED * noise:
                factor = MOST_NOISE if results[number].element_size() >= 4 else self.plan["margin"]
                allowances[number] = replace(allowances[number], absolute=factor * noise)

    def needs_more(self, samples: list[tuple[Draw, Results]]) -> bool:
        draw, results = samples[0]
        smallest = max(1, min(result.numel() for result in results))
        return self.reference.is_resampled(draw) and len(samples) * smallest < self.plan["sample"]

    def bound_whole_errors(
        self,
        samples: list[tuple[Draw, Results]],
        allowances: list[Allowance],
        roundings: list[float | None],
    ) -> list[Allowance]:
        """Holds a low precision to a multiple of the reference's error against a higher one."""
        first = samples[0][1]
        if not any(roundings):
            return allowances
        squares, counts = [0.0] * len(first), [0] * len(first)
        for draw, results in samples:
            if not (exact := self.reference.try_variant(draw, "exact", results)):
                self.bounds_whole_errors = False
                return allowances
            for number, parts in enumerate(zip(results, exact, allowances, strict=True)):
                squares[number] += errors_of(*parts, self.place).squares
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

    def learned_for(self, pattern: Pattern | None, number: int, result: torch.Tensor) -> Allowance:
        """Odd inputs look for gross faults, so their bound follows the largest element."""
        if not pattern or pattern["slack"] is None:
            return (self.tight[pattern["name"]] if pattern else self.usual)[number]
        if not tolerance.is_inexact(result):
            return Allowance()
        usual, size = self.usual[number], largest_size(result, self.place)
        if usual.absolute:
            # The size of the noise on these inputs is not known.
            return Allowance(absolute=INFINITE_JUMP)
        if not math.isfinite(size):
            parts = tolerance.pieces(self.place, result)
            size = max(tolerance.largest_finite(tolerance.widen(own).abs()) for (own,) in parts)
        return Allowance(max(usual.relative, pattern["slack"]), max(usual.floor, size))

    def compare(
        self,
        pattern: Pattern | None,
        number: int,
        wanted: torch.Tensor,
        got: torch.Tensor,
        stops_at_first: bool = False,
    ) -> tuple[Allowance, Errors]:
        """Gives the errors of a result, and the allowance that they are measured against."""
        allowance, stated = self.learned_for(pattern, number, wanted), self.stated
        if not stated:
            return allowance, errors_of(wanted, got, allowance, self.place, stops_at_first)
        rtol, atol = stated["rtol"], stated["atol"]
        if number in self.reference.gradients:
            atol = max(min(atol, LARGEST_ATOL * allowance.floor), allowance.absolute)
        # A stated tolerance is meant for the task's own inputs. On others it only ever widens.
        relative, absolute = max(allowance.relative, rtol), max(allowance.absolute, atol)
        widest = Allowance(relative, allowance.floor, absolute=absolute)
        allowance = widest if pattern else Allowance(rtol, absolute=atol)
        errors = errors_of(wanted, got, allowance, self.place)
        if errors.wrong_count > stated["outliers"] * wanted.numel():
            return allowance, errors
        if errors.wrong_count and stated["frees_outliers"] and not tolerance.is_inexact(wanted):
            return allowance, Errors(0.0, 0.0, 0, [], 0.0)
        if errors.wrong_count:
            allowance = Allowance(absolute=INFINITE_JUMP) if stated["frees_outliers"] else widest
            errors = errors_of(wanted, got, allowance, self.place)
        if stated["cap"] is not None and not pattern and not errors.wrong_count:
            allowance = Allowance(absolute=stated["cap"])
            errors = errors_of(wanted, got, allowance, self.place)
        return allowance, errors
