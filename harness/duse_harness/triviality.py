"""Whether a task would accept an answer that takes no work."""

import math

import torch

from .allowances import Allowances
from .dispute import Dispute
from .guards import checksum
from .inputs import Draw
from .messages import Pattern
from .reference import Reference, Results, slots_of
from .tolerance import widen

COPY = "a copy of its input"


def trivial_answers(cases: list[Allowances]) -> list[str]:
    """Names the answers that pass in every case. One alone may be trivial, such as one column."""
    names = None
    for case in cases:
        if not (names := trivial_in(case, names)):
            break
    is_fixed = any(never_varies(case.reference) for case in cases)
    return [*(names or []), *(["a remembered output (its inputs never change)"] * is_fixed)]


def never_varies(reference: Reference) -> bool:
    def checksums(draw: Draw) -> list[int]:
        return [checksum(tensor) for tensor in draw.tensors]

    draw = reference.inputs.draw()
    first, count = checksums(draw), usual_draws(reference, draw)
    is_empty = not all(math.prod(slot["shape"]) for slot in reference.input_slots)
    del draw
    return not is_empty and all(checksums(reference.inputs.draw()) == first for _ in range(count))


def usual_draws(reference: Reference, draw: Draw) -> int:
    """One draw proves little for a result of a few booleans or labels."""
    return reference.plan["sample"] if reference.is_resampled(draw) else 1


def trivial_in(case: Allowances, names: list[str] | None) -> list[str]:
    """Gives those of the answers that pass on a case's own inputs and on every kind of odd ones."""
    reference = case.reference
    draw = reference.inputs.draw()
    first = [result.clone() for result in reference.expect(draw)]
    suspects: dict[str, Results] = {
        "zeros": [result.new_zeros([]).expand_as(result) for result in first],
        "a constant": [mean_of(result).expand_as(result) for result in first],
        "its output for other inputs": first,
        COPY: [],
    }
    suspects = {name: suspects[name] for name in names or suspects}
    for pattern in [*[None] * usual_draws(reference, draw), *reference.patterns]:
        del draw
        draw = reference.inputs.draw(pattern)
        rule_out(suspects, case, draw, pattern)
        if not suspects:
            break
    return list(suspects)


def mean_of(result: torch.Tensor) -> torch.Tensor:
    sample = widen(result.flatten()[:4096])
    return (sample.sum() / max(1, len(sample))).to(result.dtype)


def rule_out(
    suspects: dict[str, Results], case: Allowances, draw: Draw, pattern: Pattern | None
) -> None:
    """Drops the answers that these inputs show to be wrong."""
    reference = case.reference
    expected, is_odd = reference.expect(draw), bool(pattern and pattern["slack"] is not None)
    if is_odd:
        expected = [result.clone() for result in expected]

    def passes(number: int, answer: torch.Tensor) -> bool:
        wanted = expected[number]
        if slots_of([answer]) != slots_of([wanted]):
            return False
        allowance, errors = case.compare(pattern, number, wanted, answer, stops_at_first=not is_odd)
        if not errors.wrong_count or not is_odd:
            return not errors.wrong_count
        # On odd inputs the reference may give only its rounding errors, which excuse any answer.
        dispute = Dispute(wanted, answer.to(wanted.device), allowance, errors)
        reference.look_for_excuses(draw, expected, {number: dispute})
        return dispute.is_settled(reference.plan, allows_unseen=True)

    for name, answers in list(suspects.items()):
        choices = [draw.tensors] * len(expected) if name == COPY else [[own] for own in answers]
        if not all(any(passes(n, own) for own in choice) for n, choice in enumerate(choices)):
            del suspects[name]
