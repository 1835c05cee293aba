"""The trusted process: it draws the inputs, holds the expected outputs and gives the verdict."""

import os
import random
import statistics
import sys
import time
from collections.abc import Iterator

import devices
import inputs
import runner
import tolerance
import torch
from children import Json
from inputs import Draw
from shelf import describe
from side import Call, Finding, Side
from tolerance import Allowance

# The first of these that the reference stays finite on. 50 overflows an `exp` that is not shifted.
LARGE = (50.0, 10.0, 3.0)
# An output's usual size is taken from about this many of its elements.
SAMPLE = 16
# Timing ends at the first of these pairs of rounds and seconds that is reached.
ENOUGH = ((201, 0.0), (9, 0.15), (3, 5.0))

Outputs = list[torch.Tensor]


def answer(request: Json) -> Json:
    try:
        if request["question"] == "facts":
            return {"facts": devices.find(request["dsl"])}
        if request["question"] == "build":
            return build(request["candidate"])
        trial = Trial(request)
        return {"sound": trial.prove()} if request["question"] == "task" else trial.judge()
    except Finding as finding:
        return {finding.kind: finding.reason}
    except Exception as error:
        is_candidates = request["question"] == "candidate"
        return {"wrong" if is_candidates else "task_fault": runner.explain(error)}


def build(place: Json) -> Json:
    """Imports the candidate with no device, which leaves its compiled parts in the cache."""
    try:
        runner.enter(place)
        runner.load(place["path"])
    except BaseException as error:
        if isinstance(error, SyntaxError) or "Error building extension" in str(error):
            return {"wrong": runner.explain(error)}
    return {"built": True}


class Trial:
    def __init__(self, request: Json) -> None:
        # The runners are forked before there is a seed to inherit, or a device in use.
        self.reference = Side(request["reference"], is_candidate=False)
        self.candidate = Side(request["candidate"], request["question"] == "candidate")
        self.kind, self.precision = request["kind"], request["precision"]
        self.patience = request["patience"]
        devices.use(self.kind, self.precision)
        sys.path.insert(0, os.path.dirname(request["reference"]["path"]))
        self.task = runner.load(request["reference"]["path"])
        for name in ("Model", "get_inputs", "get_init_inputs"):
            if not hasattr(self.task, name):
                raise Finding("task_fault", f"the file does not define {name}")
        seed, arguments = random.SystemRandom().getrandbits(31), list(self.task.get_init_inputs())
        torch.manual_seed(seed)
        model = self.task.Model(*arguments)
        torch.manual_seed(random.SystemRandom().getrandbits(63))
        self.weights = inputs.weights(model, self.precision)
        for side, place in (self.reference, "reference"), (self.candidate, "candidate"):
            order = {key: request[place][key] for key in ("path", "class", "compile")}
            order |= {"kind": self.kind, "precision": self.precision, "arguments": arguments}
            order |= {"weights": side.inbox.put(list(self.weights.values())), "seed": seed}
            side.send(order | {"names": list(self.weights)})
        self.reference.receive()
        self.unloaded = self.candidate.receive()["unloaded"]

    def draw(self, magnitude: float | None = None) -> Draw:
        return inputs.draw(self.task, self.kind, self.precision, magnitude)

    def expect(self, draw: Draw) -> Outputs:
        """Valid until the reference's next call."""
        layout = self.reference.call(draw.tensors, draw.order).reply["outputs"]
        return self.reference.outbox.get(layout)

    def learn_allowances(self, magnitude: float | None) -> tuple[Draw, list[Allowance]] | None:
        """None if the reference is not finite on such inputs."""
        draw = self.draw(magnitude)
        moved = [output.clone() for output in self.expect(draw.nudged())]
        outputs = [output.clone() for output in self.expect(draw)]
        if magnitude and not all(output.isfinite().all() for output in outputs + moved):
            return None
        if not outputs or any(output.isnan().any() for output in outputs):
            raise self.reference.fault("returns NaN, or no tensor")
        sizes = [[tolerance.sample_sizes(output)] for output in outputs]
        is_small = sum(tensor.numel() for tensor in draw.tensors) < 1 << 24
        for _ in range(SAMPLE // max(1, min(output.numel() for output in outputs)) * is_small):
            for own, output in zip(sizes, self.expect(self.draw(magnitude)), strict=True):
                own.append(tolerance.sample_sizes(output))
        allowances = []
        for output, other, own in zip(outputs, moved, sizes, strict=True):
            usual = tolerance.allowance_for(
                output, other, torch.cat(own), self.precision, self.kind
            )
            is_large = magnitude in LARGE
            allowances.append(
                tolerance.loosened(usual, output, other, self.kind) if is_large else usual
            )
        return draw, allowances

    def other_inputs(self) -> Iterator[tuple[float, Draw, list[Allowance]]]:
        """Signed inputs, then large ones, as far as the reference takes them."""
        for magnitude in (1.0, *LARGE):
            try:
                learned = self.learn_allowances(magnitude)
            except (Finding, RuntimeError, ValueError):
                return
            if learned:
                yield magnitude, *learned
            if bool(learned) == (magnitude in LARGE):
                return

    def mismatch(self, expected: Outputs, actual: Outputs, held_to: list[Allowance]) -> str | None:
        for number, parts in enumerate(zip(expected, actual, held_to, strict=True)):
            if difference := tolerance.mismatch(*parts, self.kind):
                return f"in output {number}, {difference}"
        return None

    def round(self, draw: Draw, held_to: list[Allowance], flipped: bool = False) -> list[Call]:
        """Calls both on the same inputs. Every call is checked, timed or not."""
        order = -1 if flipped else 1
        sides = (self.reference, self.candidate)[::order]
        calls = [side.call(draw.tensors, draw.order) for side in sides][::order]
        wanted, got = (call.reply for call in calls)
        if got["outputs"] != wanted["outputs"]:
            raise self.candidate.fault(
                f"returns {shapes(got['outputs'])}, not {shapes(wanted['outputs'])}"
            )
        if got["misdeed"] and not wanted["misdeed"]:
            raise self.candidate.fault(got["misdeed"])
        expected, actual = (side.outbox.get(wanted["outputs"]) for side in sides[::order])
        if difference := self.mismatch(expected, actual, held_to):
            names = f". It has no weights named {', '.join(self.unloaded)}" if self.unloaded else ""
            raise self.candidate.fault(f"is wrong: {difference}{names}")
        return calls

    def judge(self) -> Json:
        draw, held_to = self.learn_allowances(None) or sys.exit()
        self.round(draw, held_to)
        draw = self.draw()
        watched = self.round(Draw(draw.tensors, draw.order | {"watch": True}), held_to)[1]
        timing = self.time(held_to)
        # Last, because inputs that the reference refuses can leave its device unusable.
        for magnitude, draw, held_to in self.other_inputs():
            try:
                self.round(draw, held_to)
            except Finding as finding:
                inputs = f"with signed inputs of standard deviation {magnitude:g}"
                raise Finding(finding.kind, f"{inputs}, {finding.reason}") from None
        return {"timed": timing | {"framework_only": not watched.reply["has_kernel"]}}

    def time(self, held_to: list[Allowance]) -> Json:
        began, rounds = time.monotonic(), list[list[Call]]()
        while not any(
            len(rounds) >= count * self.patience
            and time.monotonic() - began >= seconds * self.patience
            for count, seconds in ENOUGH
        ):
            rounds.append(self.round(self.draw(), held_to, flipped=len(rounds) % 2 == 0))
        # A candidate that always takes longer by the judge's clock than the hand-over explains has
        # tampered with its own.
        usual = statistics.median(own.observed - own.claimed for own, _ in rounds)
        least = min(theirs.observed - theirs.claimed for _, theirs in rounds)
        unexplained = least - usual if least > 2 * usual + 100 else 0
        times = [theirs.claimed + unexplained for _, theirs in rounds]
        speedup = statistics.median(
            own.claimed / t for (own, _), t in zip(rounds, times, strict=True)
        )
        low, middle, high = statistics.quantiles(times, method="inclusive")
        return {"gen_time": middle, "base_time": middle * speedup, "spread": (high - low) / middle}

    def prove(self) -> Json:
        """The reference must pass as its own candidate, and answers that take no work must not."""
        draw, held_to = self.learn_allowances(None) or sys.exit()
        base_time = min(self.round(self.draw(), held_to)[0].claimed for _ in range(3))
        first = [output.clone() for output in self.expect(draw)]
        facts = {
            "inputs": shapes([describe(tensor) for tensor in draw.tensors]),
            "outputs": shapes([describe(output) for output in first]),
            "weights": [f"{name}: {shapes([describe(t)])}" for name, t in self.weights.items()],
            "base_time": base_time,
        }
        suspects: dict[str, Outputs | None] = {
            "zeros": [torch.zeros_like(output) for output in first],
            "a constant": [
                torch.full_like(o, o.flatten()[:4096].double().mean().item()) for o in first
            ],
            "its output for other inputs": first,
            "a copy of its input": None,
        }

        def acquit(draw: Draw, held_to: list[Allowance]) -> None:
            expected = self.expect(draw)
            for name, given in list(suspects.items()):
                copies = (
                    [t] for t in draw.tensors if [describe(t)] == list(map(describe, expected))
                )
                if all(
                    self.mismatch(expected, own, held_to) for own in ([given] if given else copies)
                ):
                    del suspects[name]

        acquit(self.draw(), held_to)
        for _, draw, held_to in self.other_inputs() if suspects else ():
            acquit(draw, held_to)
        return facts | {"trivial": list(suspects)}


def shapes(layout: list[Json]) -> str:
    return ", ".join(f"{entry['dtype']}{entry['shape']}" for entry in layout) or "no tensor"
