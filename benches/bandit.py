#!/usr/bin/env python3
"""Nights on the CPU training example, with the dimension chosen by each rule and at random."""

import argparse
import functools
import json
import math
import random
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parent.parent / "examples/tiny-lm"
BUDGET_SECONDS = 0.5
EXPERIMENTS = 20
# Each constant takes a step up or down its list.
EDITS: dict[str, dict[str, list[float]]] = {
    "optimizer": {"EMBEDDING_LR": [0.5, 1.0, 2, 4, 8, 16], "HEAD_LR": [0.1, 0.3, 0.6, 1.2, 2.4]},
    "architecture": {"WIDTH": [6, 10, 16, 24, 32], "LEAK": [0.0, 0.1, 0.3, 1]},
    "attention": {"CONTEXT": [1, 2, 3, 4, 6, 8]},
    "initialization": {"EMBEDDING_STD": [0.03, 0.1, 0.3, 1], "HEAD_STD": [0.03, 0.1, 0.3, 1]},
    "schedule": {"WARMUP_RATIO": [0.0, 0.05, 0.2], "WARMDOWN_RATIO": [0, 0.1, 0.3, 0.6, 1]},
    "batching": {"BATCH_SIZE": [4, 8, 16, 32, 64, 128]},
    "regularization": {"DROPOUT": [0.0, 0.05, 0.2], "WEIGHT_DECAY": [0.0, 0.001, 0.01]},
}
RULES = {"default": [], "published": ["--reward", "raw"], "random": None}
SOURCE = (EXAMPLE / "train.py").read_text()

Constants = dict[str, float]


@functools.cache
def train(constants: tuple[tuple[str, float], ...]) -> float | None:
    """Equal code gets one run, whichever rule asks. The budget counts CPU time."""
    source = SOURCE.replace("time.monotonic", "time.process_time")
    for name, value in constants:
        source = re.sub(rf"(?m)^{name} = \S+", f"{name} = {value}", source)
    shortened = f"import prepare; prepare.TIME_BUDGET = {BUDGET_SECONDS}\n{source}"
    command = [sys.executable, "-B", "-c", shortened]
    log = subprocess.run(command, cwd=EXAMPLE, capture_output=True, text=True).stdout
    found = re.search(r"val_bpb: +(\S+)", log)
    return float(found[1]) if found else None


def edits(dimension: str, constants: Constants) -> list[Constants]:
    return [
        constants | {name: values[place]}
        for name, values in EDITS[dimension].items()
        for place in (values.index(constants[name]) - 1, values.index(constants[name]) + 1)
        if 0 <= place < len(values)
    ]


def night(program: Path, flags: list[str] | None, seed: int, folder: Path) -> float:
    """Gives the gain in val_bpb."""

    def duse(*arguments: object) -> dict[str, str]:
        command = [str(program), *map(str, arguments), "--json", "--dir", str(folder)]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    chance = random.Random(seed)
    lines = [f'{name} = ""' for name in chance.sample(list(EDITS), len(EDITS))]
    (folder / "duse.toml").write_text("\n".join(["[dimensions]", *lines]))
    stated = re.findall(r"(?m)^([A-Z_]+) = ([\d.]+)", SOURCE)
    kept = {name: json.loads(value) for name, value in stated} | {"SEED": seed}
    first = train(tuple(kept.items())) or math.nan
    duse("log", "-m", "baseline", "--val-bpb", first)
    tried = [kept]
    while len(tried) <= EXPERIMENTS:
        dimension = chance.choice(list(EDITS)) if flags is None else duse("ucb", *flags)["selected"]
        untried = {name: [e for e in edits(name, kept) if e not in tried] for name in EDITS}
        if not any(untried.values()):
            break
        # With no idea left there, the agent turns to any other dimension.
        if not untried[dimension]:
            duse("pass", dimension)
            dimension = chance.choice([name for name in EDITS if untried[name]])
        tried.append(chance.choice(untried[dimension]))
        value = train(tuple(tried[-1].items()))
        outcome = ["--status", "crash"] if value is None else ["--val-bpb", str(value)]
        if duse("log", "-d", dimension, "-m", "edit", *outcome)["status"] == "keep":
            kept = tried[-1]
    return first - (train(tuple(kept.items())) or math.nan)


def interval(values: list[float]) -> str:
    error = statistics.stdev(values) / math.sqrt(len(values))
    return f"{statistics.mean(values):.3f} ± {2 * error:.3f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("duse", nargs="?", type=Path, default=Path("target/release/duse"))
    parser.add_argument("--seeds", type=int, default=10)
    args = parser.parse_args()
    gains: dict[str, list[float]] = {rule: [] for rule in RULES}
    for seed in range(args.seeds):
        for rule, flags in RULES.items():
            with tempfile.TemporaryDirectory() as folder:
                gains[rule].append(night(args.duse.resolve(), flags, seed, Path(folder)))
        print(f"seed {seed}:", *(f"{own[-1]:.3f}" for own in gains.values()), file=sys.stderr)
    print("| Rule | Gain, ± two standard errors | The default's lead |")
    for rule, own in gains.items():
        leads = [default - gain for default, gain in zip(gains["default"], own, strict=True)]
        print(f"| {rule} | {interval(own)} | {interval(leads)} |")


if __name__ == "__main__":
    main()
