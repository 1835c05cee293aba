#!/usr/bin/env python3
"""CPU time and memory of duse beside Optuna, in one run. Needs Linux, GNU time and Optuna."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import optuna
from common import cpu_ms, peak_mb, write_memory

SIZES = [100, 1_000, 10_000, 100_000]
COMMANDS = [["ucb"], ["select"], ["list"], ["log", "-d", "optimizer", "-m", "x", "--val-bpb", "2"]]
LOAD_AND_SAVE = "import json; s = json.dumps(json.load(open('experiments.json'))); print(s)"
BUDGET = 100


def optimise(folder: Path) -> str:
    """Runs a study that is stored on disk, as a memory is, and gives the storage's URL."""
    storage = f"sqlite:///{folder}/study.db"
    study = optuna.create_study(storage=storage, study_name="peer")
    study.optimize(lambda t: t.suggest_int("A", 1, 30) + t.suggest_int("B", 1, 30), BUDGET)
    return storage


def small_commands(duse: str, root: Path) -> None:
    print("| Records | Slowest small command | Its memory | Python, loading and saving the file |")
    for size in SIZES:
        folder = root / str(size)
        write_memory(folder, size)
        cpu = max(cpu_ms([duse, *command], folder) for command in COMMANDS)
        memory = max(peak_mb([duse, *command], folder) for command in COMMANDS)
        python = cpu_ms([sys.executable, "-c", LOAD_AND_SAVE], folder)
        print(f"| {size:,} | {cpu:.1f} ms | {memory:.1f} MB | {python:.0f} ms |")
    program = str(Path(sys.executable).with_name("optuna"))
    ask = [program, "ask", "--storage", optimise(root), "--study-name", "peer"]
    print(
        f"optuna ask, {BUDGET} trials: {cpu_ms(ask, root, 3):.0f} ms, {peak_mb(ask, root):.0f} MB"
    )


def controller(duse: str, root: Path) -> None:
    task = root / "task"
    task.mkdir()
    values = " ".join(map(str, range(1, 31)))
    (task / "kernel.c").write_text(f"A = 9 // tune: {values}\nB = 9 // tune: {values}\n")
    (task / "task.toml").write_text(
        'name = "sum"\nstarter = "kernel.c"\nevaluator = "awk -f sum"\n'
    )
    (task / "sum").write_text('{ sum += $3 } END { print "{\\"gen_time\\": " sum "}" }\n')
    quiet = subprocess.DEVNULL
    search = subprocess.Popen([duse, "run", "."], cwd=task, stdout=quiet, stderr=quiet)
    # Until it is reaped, /proc still gives the process's own time apart from its children's.
    os.waitid(os.P_PID, search.pid, os.WEXITED | os.WNOWAIT)
    user, system = Path(f"/proc/{search.pid}/stat").read_text().rsplit(") ")[1].split()[11:13]
    if search.wait() != 0:
        sys.exit("the search failed")
    ours = 1000 * (int(user) + int(system)) / os.sysconf("SC_CLK_TCK") / BUDGET
    began = time.process_time()
    optimise(task)
    theirs = 1000 * (time.process_time() - began) / BUDGET
    print(f"controller CPU a candidate: duse {ours:.1f} ms, Optuna {theirs:.1f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("duse", nargs="?", type=Path, default=Path("target/release/duse"))
    duse = str(parser.parse_args().duse.resolve())
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print(f"Optuna {optuna.__version__}, Python {sys.version.split()[0]}")
    with tempfile.TemporaryDirectory() as root:
        for benchmark in (small_commands, controller):
            benchmark(duse, Path(root))


if __name__ == "__main__":
    main()
