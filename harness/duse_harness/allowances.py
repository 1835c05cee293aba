"""How far each result of one case may be off, which the judge learns once for a whole search."""

import math
from dataclasses import replace

import torch

from . import tolerance
from .inputs import Draw
from .messages import Bounds, Pattern
from .reference import Reference, Results
from .tolerance import INFINITE_JUMP, Allowance, Errors, errors_of, largest_size

# A gradient that is 0 but for rounding may be this many times as large as the reference's, since
# a plain sum errs far more than PyTorch's.
MOST_NOISE = 100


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
        allowances = [
            self.learn_one(number, [own[number] for _, own in samples], moved[number])
            for number in range(len(first))
        ]
        return allowances if self.stated else self.bound_whole_errors(samples, allowances)

    def learn_one(self, number: int, samples: Results, moved: torch.Tensor) -> Allowance:
        """`moved` is the first of the samples, from inputs that differ in their last place."""
        plan, result = self.plan, samples[0]
        if not tolerance.is_inexact(result):
            return Allowance()
        precision = self.reference.inputs.precision
        usual = tolerance.tolerance_of(result.dtype, precision, plan)["relative"]
        sizes = torch.cat([tolerance.sample_sizes(own) for own in samples])
        # The floor is the median, since a mean would let a few huge elements excuse the rest.
        floor = float(sizes.median()) if len(sizes) else 0.0
        if moved.shape != result.shape:
            return Allowance(usual, floor)
        # A larger move is a jump, which a `Dispute` excuses where it happens.
        loosest = max(plan["loosest"], plan["margin"] * usual)
        errors = errors_of(result, moved, Allowance(loosest, floor), self.place)
        if number in self.reference.gradients and 2 * errors.wrong_count > len(sizes) / len(
            samples
        ):
            # Such is the gradient of a bias before a normalisation.
            if errors.farthest > floor:
                factor = MOST_NOISE if result.element_size() >= 4 else plan["margin"]
                return Allowance(usual, floor, absolute=factor * errors.farthest)
        return Allowance(min(max(usual, plan["margin"] * errors.largest), loosest), floor)

    def needs_more(self, samples: list[tuple[Draw, Results]]) -> bool:
        draw, results = samples[0]
        smallest = max(1, min(result.numel() for result in results))
        return self.reference.is_resampled(draw) and len(samples) * smallest < self.plan["sample"]

    def bound_whole_errors(
        self, samples: list[tuple[Draw, Results]], allowances: list[Allowance]
    ) -> list[Allowance]:
        """Holds a low precision to a multiple of the reference's error against a higher one."""
        first, precision = samples[0][1], self.reference.inputs.precision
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
        # A stated tolerance is meant for the task's own inputs. On others it only ever widens.
        widest = Allowance(
            max(allowance.relative, stated["rtol"]),
            allowance.floor,
            absolute=max(allowance.absolute, stated["atol"]),
        )
        allowance = widest if pattern else Allowance(stated["rtol"], absolute=stated["atol"])
        errors = errors_of(wanted, got, allowance, self.place)
        if errors.wrong_count > stated["outliers"] * wanted.numel():
            return allowance, errors
        if errors.wrong_count and stated["frees_outliers"] and not tolerance.is_inexact(wanted):
            return allowance, errors_of(wanted, wanted, allowance, self.place)
        if stated["cap"] is not None and not pattern:
            allowance = Allowance(absolute=stated["cap"])
        elif errors.wrong_count:
            allowance = Allowance(absolute=INFINITE_JUMP) if stated["frees_outliers"] else widest
        else:
            return allowance, errors
        return allowance, errors_of(wanted, got, allowance, self.place)
