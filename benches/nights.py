#!/usr/bin/env python3
"""Whole nights by the clock on the CPU example: experiments an hour, and the verified gain.

With a scripted agent (see night_agent.py) the procedures are `stock`, which is one run after
another with no gate, an `earlier` duse, this one's `loop`, and that with its tuner, `loop+tuner`.
Without an agent they are `tuner` and `optuna`. The verified gain is the fall in val_bpb from the
first code to the final one, which run in turns on the same fresh seeds.

The trainer has a core to itself, as it would have a GPU, and all else runs on the other cores.
Each night is added to the results file as it ends, and one that is there is not run again.
Needs Linux, two cores, taskset and git, and Optuna for its own nights.
"""

import argparse
import json
import os
import statistics
import sys
import time
import timeit
from dataclasses import asdict
from pathlib import Path

from night_lab import FIRST_CODE, open_lab
from night_procedures import Night, loop, optuna_night, stock
from night_table import Row, tables

WITH_AGENT = ["stock", "earlier", "loop", "loop+tuner"]
PROCEDURES = [*WITH_AGENT, "tuner", "optuna"]


def time_first_code(budget: float, core: int) -> float:
    """The seconds that a run takes, with its start and its evaluation."""
    with open_lab(budget, core) as lab:
        if lab.train() is None:
            sys.exit(f"the example fails:\n{(lab.root / 'log').read_text()[-2000:]}")
        return statistics.median(timeit.repeat(lab.train, repeat=5, number=1))


def run_night(night: Night, run: float, args: argparse.Namespace, core: int) -> Row:
    with open_lab(night.budget, core) as lab:
        # Python compiles prepare.py once, and that is no part of a night.
        lab.run(sys.executable, "-c", "import prepare")
        began = time.monotonic()
        match night.procedure:
            case "stock":
                verdicts = stock(lab, night, run)
            case "optuna":
                verdicts = optuna_night(lab, night, run)
            case "earlier":
                verdicts = loop(lab, night, run, args.earlier.resolve(), [])
            case _:
                flags = ["--verify-runs", "0"] + ["--no-tune"] * (night.procedure == "loop")
                verdicts = loop(lab, night, run, args.duse.resolve(), flags)
        clock = {"elapsed": time.monotonic() - began, "busy": lab.busy_seconds}
        # The two codes run in turns, so that a machine whose speed drifts favours neither.
        codes = [FIRST_CODE, lab.run("git", "show", "HEAD:train.py")]
        pairs = [[lab.fresh_result(code, number) for code in codes] for number in range(args.fresh)]
        return asdict(night) | clock | {"run": run, "verdicts": verdicts, "pairs": pairs}


def run_missing(done: list[Row], args: argparse.Namespace) -> None:
    """Runs the nights that the results lack."""
    wanted = [
        Night(procedure, turn, seed, args.seconds, args.budget)
        for seed in args.seeds
        for procedure in args.procedures
        for turn in (args.turns if procedure in WITH_AGENT else [None])
    ]
    nights = [own for own in wanted if not any(asdict(own).items() <= row.items() for row in done)]
    if not nights:
        return
    *others, core = sorted(os.sched_getaffinity(0))
    if not others:
        sys.exit("the trainer needs a core to itself, and there is only one")
    os.sched_setaffinity(0, others)
    timed = [row["run"] for row in done if row["budget"] == args.budget]
    run = timed[0] if timed else time_first_code(args.budget, core)
    minutes = len(nights) * (args.seconds + (2 * args.fresh + 1) * run) / 60
    print(f"{len(nights)} nights take about {minutes:.0f} min", file=sys.stderr)
    for night in nights:
        print(night, file=sys.stderr)
        done.append(run_night(night, run, args, core))
        with args.results.open("a") as file:
            print(json.dumps(done[-1]), file=file)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("results", type=Path, help="a file of JSON lines")
    add("--duse", type=Path, default=Path("target/release/duse"))
    add("--earlier", type=Path, help="an earlier duse, whose loop is compared")
    add("--procedures", nargs="*", choices=PROCEDURES, help="none only prints the tables")
    add("--turns", nargs="+", type=float, default=[0.1, 0.3, 1.0], help="as shares of a run")
    add("--seeds", nargs="+", type=int, default=[1], help="one night for each")
    add("--seconds", type=float, default=120, help="the length of a night")
    add("--budget", type=float, default=2, help="the seconds that a run trains")
    add("--fresh", type=int, default=5, help="the seeds that a gain is verified on")
    args = parser.parse_args()
    if args.procedures is None:
        args.procedures = ["stock", *["earlier"] * bool(args.earlier), "loop", "tuner", "optuna"]
    if "earlier" in args.procedures and not args.earlier:
        parser.error("the procedure `earlier` needs --earlier")
    if args.fresh < 2:
        parser.error("an interval needs --fresh 2 or more")
    lines = args.results.read_text().splitlines() if args.results.exists() else []
    done = [json.loads(line) for line in lines]
    run_missing(done, args)
    print(tables(done, PROCEDURES))


if __name__ == "__main__":
    main()
