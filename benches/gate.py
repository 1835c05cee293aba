#!/usr/bin/env python3
"""Replays recorded nights through both gates and Optuna's median pruner. Needs Optuna.

Each folder has a runs.tsv with the columns log, status, val_bpb and description, in the order run.
"""

import argparse
import csv
import json
import random
import re
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import optuna

ORDERS = 10
# What a cycle costs beside its training, as a share of the budget: 50 s on 300 s.
FIXED_COST = 50 / 300


@dataclass
class Run:
    # Each progress line, after its share of the budget.
    lines: list[tuple[float, str]]
    value: float
    is_kept: bool
    description: str


# For each run, the share of the budget at which it was stopped.
Stops = list[float | None]


def read(folder: Path) -> list[Run]:
    runs = []
    table = (folder / "runs.tsv").read_text().splitlines()
    for row in csv.DictReader(table, delimiter="\t", quoting=csv.QUOTE_NONE):
        log = (folder / row["log"]).read_text(errors="replace") if row["log"] else ""
        found = re.finditer(r"(?m)^(?=.*step \d+.*loss).*?([\d.]+)%.*$", log)
        lines = [(float(match[1]) / 100, match[0]) for match in found]
        runs.append(Run(lines, float(row["val_bpb"]), row["status"] == "keep", row["description"]))
    return runs


def by_duse(program: Path, rule: str, night: Path, runs: list[Run], folder: Path) -> Stops:
    def duse(*arguments: object) -> str:
        command = [str(program), *map(str, arguments), "--json"]
        return subprocess.run(command, cwd=folder, capture_output=True, text=True).stdout

    # The importer guesses each run's dimension from its description.
    duse("import", night / "runs.tsv", "--dir", "guesses")
    guessed = json.loads((folder / "guesses/experiments.json").read_text())
    dimensions = {record["delta"]: record["dimension"] for record in guessed}
    names = {*filter(None, dimensions.values()), "other"}
    (folder / "duse.toml").write_text("[dimensions]\n" + "".join(f'{n} = ""\n' for n in names))
    log, stops = folder / "run.log", Stops()
    for run in runs:
        dimension = ["-d", dimensions.get(run.description) or "other"]
        log.write_text("".join(f"{line}\n" for _, line in run.lines))
        ruling = json.loads(duse("gate", "--log", log, "--rule", rule, *dimension))
        stops.append(stop := ruling["at_fraction"] if ruling["verdict"] == "abort" else None)
        outcome = ["--val-bpb", run.value, "--status", "keep" if run.is_kept else "discard"]
        # A winner stays the baseline, or the later runs would not be the recorded ones.
        if stop and not run.is_kept:
            log.write_text("".join(f"{line}\n" for share, line in run.lines if share <= stop))
            outcome = ["--early-abort"]
        json.loads(duse("log", "-m", "run", *dimension, "--from-log", log, *outcome))
    return stops


def by_median_pruner(runs: list[Run]) -> Stops:
    """With its defaults, and a step for each 5% of the budget."""
    study, stops = optuna.create_study(pruner=optuna.pruners.MedianPruner()), Stops()
    for run in runs:
        trial, stop = study.ask(), None
        for step in range(1, 20):
            share, line = next(((s, text) for s, text in run.lines if s >= step / 20), (0, ""))
            if loss := re.search(r"loss:? ([\d.]+)", line):
                trial.report(float(loss[1]), step)
                if trial.should_prune():
                    stop = share
                    break
        stops.append(stop)
        if run.lines and (run.is_kept or not stop):
            study.tell(trial, run.value)
    return stops


def shuffled(runs: list[Run], seed: int) -> list[Run]:
    """The runs with a log, in another order, in which any best so far is a winner."""
    logged = [run for run in runs if run.lines]
    random.Random(seed).shuffle(logged)
    return [
        replace(run, is_kept=all(run.value < earlier.value for earlier in logged[:place]))
        for place, run in enumerate(logged)
    ]


def figure(runs: list[Run], stops: Stops) -> str:
    judged, has_baseline = [], False
    for run, stop in zip(runs, stops, strict=True):
        if run.lines and has_baseline:
            judged.append((run.is_kept, stop))
        has_baseline = bool(run.lines) if run.is_kept else has_baseline
    spent = sum(stop or 1 for _, stop in judged) / len(judged)
    by_clock = (1 + FIXED_COST) / (spent + FIXED_COST)
    winners = [bool(stop) for is_kept, stop in judged if is_kept]
    return f"{1 / spent:.2f} ({by_clock:.2f}), {sum(winners)} of {len(winners)}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nights", nargs="+", type=Path)
    parser.add_argument("--duse", type=Path, default=Path("target/release/duse"))
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)

    def replay(rule: str, night: Path, runs: list[Run]) -> Stops:
        with tempfile.TemporaryDirectory() as folder:
            return by_duse(args.duse.resolve(), rule, night.resolve(), runs, Path(folder))

    print("Each cell: the rate in training time (with a cycle's fixed cost), winners stopped")
    print("| Night | Learned | Published | Median pruner | Learned, shuffled |")
    for night in args.nights:
        runs = read(night)
        stops = [replay(rule, night, runs) for rule in ("learned", "published")]
        figures = [figure(runs, own) for own in (*stops, by_median_pruner(runs))]
        orders = [shuffled(runs, seed) for seed in range(ORDERS)]
        winners = [
            bool(stop)
            for order in orders
            for run, stop in zip(order[1:], replay("learned", night, order)[1:], strict=True)
            if run.is_kept
        ]
        print(f"| {night.name} | {' | '.join(figures)} | {sum(winners)} of {len(winners)} |")


if __name__ == "__main__":
    main()
