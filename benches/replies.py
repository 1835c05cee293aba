#!/usr/bin/env python3
"""The best kernel after so many replies of a scripted model, for each kind of search.

Needs OpenEvolve, and the measurements of kernel_times.py. Each budget is a search of its own.
"""

import argparse
import itertools
import json
import math
import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass
from pathlib import Path

import searches
from chat_server import Server
from kernel_space import STRUCTURES, TASKS, Task, constants_of
from kernel_times import CACHE, Times
from scripted_model import CONSTANT_SHARE, ScriptedModel

# OpenEvolve's five islands and archive of 100 are meant for far longer searches, so it can also
# run with less.
DATABASES = {"openevolve": {}, "openevolve-small": {"num_islands": 1, "archive_size": 3}}
ARMS = ["tuned", "published", *DATABASES]
# In public logs of kernel searches, a reply took a median of 392 s, and judging it 11 s.
JUDGING_SHARE = 11 / 392
EVALUATE = """import json, subprocess
from openevolve.evaluation_result import EvaluationResult

def evaluate(path):
    done = subprocess.run(["sh", "look-up", path], cwd="task", capture_output=True, text=True)
    if done.returncode:
        return EvaluationResult({"combined_score": 0.0}, {"error": done.stdout})
    times = json.loads(done.stdout)
    return {"combined_score": times["base_time"] / times["gen_time"]}
"""


@dataclass
class Run:
    arm: str
    task: str
    seed: int
    replies: int
    speedup: float
    trials: int
    seconds: float
    prompt_sizes: list[int]


@dataclass
class Bench:
    args: argparse.Namespace
    times: Times

    def write_task(self, task: Task, folder: Path) -> None:
        judging = self.args.reply_seconds * JUDGING_SHARE
        settings = {"name": task.name, "description": task.description}
        settings |= {"starter": "reference.c", "evaluator": "sh look-up"}
        files = {
            "task.toml": "".join(f"{key} = {json.dumps(text)}\n" for key, text in settings.items()),
            "reference.c": task.reference,
            "times": self.times.table(task),
            "look-up": f'sleep {judging:.4f}\nexec awk -v seed=$$ -f look-up.awk times "$1"\n',
        }
        folder.mkdir()
        for name, text in files.items():
            (folder / name).write_text(text)
        shutil.copy(STRUCTURES / "look-up.awk", folder)

    def duse(self, arm: str, model: ScriptedModel, server: Server, folder: Path) -> tuple[str, int]:
        slots = self.args.slots
        # The starter is a task too. The server refuses the tasks whose replies went to repairs.
        flags = f"--max-total-tasks {model.replies + 1} --seed {model.seed}"
        flags += f" --max-concurrent {slots} --initial-task-count {slots + 1}"
        flags += " --no-tune" * (arm == "published")
        searches.run(searches.duse_command(self.args.duse, Path("task"), server, flags), folder)
        if "never measured" in (folder / "out/experiments.json").read_text():
            sys.exit(f"the {arm} search tried a kernel that is outside the knobs' lists")
        winner = (folder / f"out/{model.task.name}_best.c").read_text()
        return winner, searches.duse_result(folder).get("total_tuned", 0)

    def openevolve(
        self, arm: str, model: ScriptedModel, server: Server, folder: Path
    ) -> tuple[str, int]:
        (folder / "evaluate.py").write_text(EVALUATE)
        command = searches.openevolve_command(
            folder,
            "task/reference.c",
            server,
            model.replies,
            self.args.slots,
            language="c",
            file_suffix=".c",
            random_seed=model.seed,
            database=DATABASES[arm],
        )
        searches.run(command, folder)
        return (folder / "out/best/best_program.c").read_text(), 0

    def run(self, seed: int, task: Task, replies: int, arm: str) -> Run:
        args = self.args
        model = ScriptedModel(task, seed, replies, args.reply_seconds, args.constant_share)
        with tempfile.TemporaryDirectory() as name, Server(model.answer) as server:
            self.write_task(task, (folder := Path(name)) / "task")
            began = time.monotonic()
            search = self.openevolve if arm in DATABASES else self.duse
            winner, trials = search(arm, model, server, folder)
            seconds = time.monotonic() - began
        if len(model.answered) != replies:
            sys.exit(f"the {arm} search got {len(model.answered)} replies, not {replies}")
        speedup = self.times.speedup(task, task.structure_of(winner).code(constants_of(winner)))
        sizes = list(map(len, model.prompts))
        return Run(arm, task.name, seed, replies, speedup, trials, seconds, sizes)


def interval(logs: list[float]) -> str:
    """The geometric mean with its 95% interval. Student's t is from its series in 1 / degrees."""
    mean, degrees = statistics.mean(logs), len(logs) - 1
    if degrees < 2:
        return f"{math.exp(mean):.2f}"
    t = 1.960 + 2.372 / degrees + 2.823 / degrees**2 + 2.556 / degrees**3 + 1.590 / degrees**4
    error = t * statistics.stdev(logs) / math.sqrt(len(logs))
    return f"{math.exp(mean):.2f} ({math.exp(mean - error):.2f} to {math.exp(mean + error):.2f})"


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|")


def report(runs: list[Run], seeds: Iterable[int], tasks: list[str], budgets: list[int]) -> None:
    arms = [arm for arm in ARMS if any(run.arm == arm for run in runs)]
    by_key = {(run.arm, run.replies, run.task, run.seed): run for run in runs}
    groups = {task: [task] for task in tasks} | ({"All": tasks} if len(tasks) > 1 else {})

    def logs(arm: str, replies: int, group: list[str]) -> list[float]:
        return [
            statistics.mean(math.log(by_key[arm, replies, task, seed].speedup) for task in group)
            for seed in seeds
        ]

    def medians(arm: str, figure: Callable[[Run], float]) -> str:
        own = ([figure(r) for r in runs if (r.arm, r.replies) == (arm, n)] for n in budgets)
        return " / ".join(f"{statistics.median(figures):.0f}" for figures in own)

    print_row("Task", "Search", *(f"Speedup after {n} replies" for n in budgets))
    for (name, group), arm in itertools.product(groups.items(), arms):
        print_row(name, arm, *(interval(logs(arm, n, group)) for n in budgets))
    print()
    if "tuned" in arms:
        print_row("Task", f"Against, after {budgets[-1]}", *(f"Tuned after {n}" for n in budgets))
        for (name, group), other in itertools.product(groups.items(), arms[1:]):
            theirs = logs(other, budgets[-1], group)
            pairs = (zip(logs("tuned", n, group), theirs, strict=True) for n in budgets)
            print_row(name, other, *(interval([a - b for a, b in own]) for own in pairs))
        print()
    print_row("Search", "Median trials", "Median seconds", "Median prompt (bytes)")
    for arm in arms:
        sizes = [size for run in runs if run.arm == arm for size in run.prompt_sizes]
        used = medians(arm, lambda run: run.trials), medians(arm, lambda run: run.seconds)
        print_row(arm, *used, f"{statistics.median(sizes):.0f}" if sizes else "")


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--duse", type=Path, default=Path("target/release/duse"))
    add("--cache", type=Path, default=CACHE)
    add("--arms", nargs="+", choices=ARMS, default=ARMS)
    add("--tasks", nargs="+", choices=TASKS, default=TASKS)
    add("--seeds", type=int, default=20)
    add("--replies", nargs="+", type=int, default=[5, 10, 20], help="the budgets, rising")
    add("--slots", type=int, default=2)
    add("--reply-seconds", type=float, default=1.5, help="the median; judging is scaled with it")
    add("--constant-share", type=float, default=CONSTANT_SHARE, help="of the model's changes")
    add("--jobs", type=int, default=8, help="how many searches run at once")
    add("--results", type=Path, help="keeps every run, and supplies the arms that are not run")
    return parser.parse_args()


def main() -> None:
    args = arguments()
    tasks, times = list(map(Task, args.tasks)), Times(args.cache)
    if any(map(times.missing, tasks)):
        sys.exit(f"{args.cache} lacks some kernels: run kernel_times.py first")
    shared = ["tasks", "seeds", "replies", "slots", "reply_seconds", "constant_share"]
    settings = {name: getattr(args, name) for name in shared} | {"times": times.outcomes}
    runs = []
    if args.results and args.results.exists():
        stored = json.loads(args.results.read_text())
        if stored["settings"] != settings:
            sys.exit(f"{args.results} is from other settings or measurements: name another file")
        runs = [Run(**run) for run in stored["runs"] if run["arm"] not in args.arms]
    bench, seeds = Bench(args, times), range(1, args.seeds + 1)
    plan = itertools.product(seeds, tasks, args.replies, args.arms)
    with ThreadPoolExecutor(args.jobs) as pool:
        runs += pool.map(lambda one: bench.run(*one), plan)
    if args.results:
        args.results.write_text(json.dumps({"runs": [*map(asdict, runs)], "settings": settings}))
    report(runs, seeds, args.tasks, args.replies)


if __name__ == "__main__":
    main()
