"""Whether a task would accept an answer that takes no work."""

import torch

from .dispute import Dispute
from .guards import checksum
from .inputs import Draw
from .messages import Pattern
from .reference import Reference, Results, slots_of
from .tolerance import errors_of, widen

COPY = "a copy of its input"


def trivial_answers(reference: Reference) -> list[str]:
    """Names the answers that pass on the task's own inputs and on every kind of odd ones."""
    draw = reference.inputs.draw()
    first_inputs = [checksum(tensor) for tensor in draw.tensors]
    first = [result.clone() for result in reference.expect(draw)]
    suspects: dict[str, Results] = {
        "zeros": [result.new_zeros([]).expand_as(result) for result in first],
        "a constant": [mean_of(result).expand_as(result) for result in first],
        "its output for other inputs": first,
        COPY: [],
    }
    never_varies = True
    # One draw proves little for a result of a few booleans or labels.
    usual = [None] * (reference.plan["sample"] if reference.is_resampled(draw) else 1)
    for pattern in [*usual, *reference.patterns]:
        del draw
        draw = reference.inputs.draw(pattern)
        if not pattern:
            never_varies &= first_inputs == [checksum(tensor) for tensor in draw.tensors]
        rule_out(suspects, reference, draw, pattern)
        if not suspects:
            break
    return [*suspects, *(["a remembered output (its inputs never change)"] * never_varies)]


def mean_of(result: torch.Tensor) -> torch.Tensor:
    sample = widen(result.flatten()[:4096])
    return (sample.sum() / max(1, len(sample))).to(result.dtype)


def rule_out(
    suspects: dict[str, Results], reference: Reference, draw: Draw, pattern: Pattern | None
) -> None:
    """Drops the answers that these inputs show to be wrong."""
    expected, is_odd = reference.expect(draw), bool(pattern and pattern["slack"] is not None)
    if is_odd:
        expected = [result.clone() for result in expected]

    def passes(number: int, answer: torch.Tensor) -> bool:
        wanted, place = expected[number], reference.device.place
        if slots_of([answer]) != slots_of([wanted]):
            return False
        allowance = reference.allowance_for(pattern, number, wanted)
        errors = errors_of(wanted, answer, allowance, place, stops_at_first=not is_odd)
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
