#!/usr/bin/env python3
"""Compiles, checks and times every kernel that the scripted model can write. Needs a quiet machine.

Each is timed in two separate passes. A search sees the first time, and the second scores its
winner. Kernels that are in the cache are not measured again.
"""

import argparse
import hashlib
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernel_space import STRUCTURES, TASKS, Task, key_of
from scripted_model import guesses

CACHE = Path("target/kernel-times.json")
COMPILE = "cc -O3 -march=native -fopenmp -fPIC -shared -x c - -lm".split()

# Two times in microseconds, or why the kernel is wrong.
Outcome = list[float] | str


class Times:
    def __init__(self, file: Path) -> None:
        self.file = file
        self.outcomes: dict[str, Outcome] = json.loads(file.read_text()) if file.exists() else {}

    @staticmethod
    def digest(task: Task, code: str) -> str:
        return hashlib.sha256(f"{task.sizes}{code}".encode()).hexdigest()[:16]

    def missing(self, task: Task) -> list[str]:
        return [code for code in task.kernels() if self.digest(task, code) not in self.outcomes]

    def measure(self, task: Task, kernels: list[str]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            driver = f"{folder}/measure"
            source = str(STRUCTURES / "measure.c")
            subprocess.run(["cc", "-O2", source, "-o", driver, "-ldl", "-lm"], check=True)

            def build(code: str) -> str:
                library = f"{folder}/{self.digest(task, code)}.so"
                sizes = [f"-D{name}={size}" for name, size in task.sizes.items()]
                subprocess.run([*COMPILE, *sizes, "-o", library], input=code.encode(), check=True)
                return library

            def time(library: str) -> float | str:
                command = [driver, reference, library, *map(str, task.lengths)]
                done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
                if done.returncode not in (0, 1):
                    sys.exit(f"a kernel of {task.name} ended with {done.returncode}: {done.stdout}")
                return done.stdout.strip() if done.returncode else float(done.stdout)

            reference = build(task.reference)
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                libraries = list(pool.map(build, kernels))
            # Each pass has its own order, so that a busy spell hits no structure or kernel twice.
            orders = [random.Random(n).sample(libraries, len(libraries)) for n in range(2)]
            passes = [{library: time(library) for library in order} for order in orders]
        for code, library in zip(kernels, libraries, strict=True):
            both = [one[library] for one in passes]
            errors = [one for one in both if isinstance(one, str)]
            self.outcomes[self.digest(task, code)] = errors[0] if errors else [*map(float, both)]
        self.file.parent.mkdir(parents=True, exist_ok=True)
        self.file.write_text(json.dumps(self.outcomes))

    def pair(self, task: Task, code: str) -> list[float]:
        """Empty for a kernel that is wrong or not measured."""
        outcome = self.outcomes.get(self.digest(task, code))
        return outcome if isinstance(outcome, list) else []

    def speedup(self, task: Task, code: str) -> float:
        return self.pair(task, task.reference)[1] / self.pair(task, code)[1]

    def table(self, task: Task) -> str:
        """What look-up.awk reads."""
        base, lines = self.pair(task, task.reference)[0], []
        for code in task.kernels():
            outcome = self.outcomes[self.digest(task, code)]
            if isinstance(outcome, list):
                outcome = json.dumps({"gen_time": outcome[0], "base_time": base})
            lines.append(f"{key_of(code)}\t{outcome}\n")
        return "".join(lines)


def describe(task: Task, times: Times) -> None:
    """How much a structure gives, and how much its constants do."""
    for structure in task.structures[1:]:
        kernels = [structure.code(one) for one in structure.configurations()]
        kernels = [code for code in kernels if times.digest(task, code) in times.outcomes]
        correct = [code for code in kernels if times.pair(task, code)]
        if not correct:
            continue
        guessed = {structure.code(one) for one in guesses(structure, {})}.intersection(correct)
        usual = [times.speedup(task, code) for code in guessed]
        pairs = [times.pair(task, code) for code in correct]
        cells = [
            f"{task.name}, {structure.name}",
            len(kernels),
            len(kernels) - len(correct),
            f"{statistics.median(usual):.1f}" if usual else "",
            f"{times.speedup(task, min(correct, key=lambda code: times.pair(task, code))):.1f}",
            f"{statistics.median(max(pair) / min(pair) - 1 for pair in pairs):.1%}",
        ]
        print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, default=CACHE)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=TASKS)
    parser.add_argument("--every", type=int, default=1, help="measure only every Nth, for a trial")
    args = parser.parse_args()
    times = Times(args.cache)
    print("| Structure | Kernels | Wrong | Speedup, guessed | Speedup, best | The passes differ |")
    for task in map(Task, args.tasks):
        times.measure(task, times.missing(task)[:: args.every])
        describe(task, times)


if __name__ == "__main__":
    main()
