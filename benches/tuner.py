#!/usr/bin/env python3
"""The share of the optimum's speed that each tuner reaches. Needs Optuna and Kernel Tuner.

Each CSV file is a measured space: a column for each knob, then the time, empty if it failed.
"""

import argparse
import contextlib
import csv
import functools
import io
import itertools
import json
import math
import random
import statistics
import subprocess
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path

import kernel_tuner
import numpy
import optuna

BUDGET = 100
STRATEGIES = ["genetic_algorithm", "greedy_ils", "pso", "simulated_annealing"]
# A failure uses up the budget too, as it does on a device.
LOOK_UP = 'key=; while read -r _ _ n _; do key=$key$n,; done < "$1"\n'
LOOK_UP += 'exec grep -m1 -o -P "^$key\\K{.*" times\n'


class Space:
    def __init__(self, file: Path, folder: Path) -> None:
        header, *rows = csv.reader(file.read_text().splitlines())
        self.folder = folder
        self.knobs = {n: sorted({int(row[i]) for row in rows}) for i, n in enumerate(header[:-1])}
        self.times = {tuple(map(int, row[:-1])): float(row[-1]) for row in rows if row[-1]}

    def duse(self, program: Path, flags: str, seed: int) -> float:
        middling = sorted(self.times, key=self.times.__getitem__)[len(self.times) // 2]
        knobs = zip(self.knobs.items(), middling, strict=True)
        files = {
            "task.toml": 'name = "space"\nstarter = "knobs"\nevaluator = "sh look-up"\n',
            "knobs": "".join(f"{k} = {n} # tune: {all}\n" for (k, all), n in knobs),
            "times": "".join(f'{join(k)},{{"gen_time": {t}}}\n' for k, t in self.times.items()),
            "look-up": LOOK_UP,
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
        command = [str(program), "run", ".", "--json", "--seed", str(seed), *flags.split()]
        done = subprocess.run(command, cwd=self.folder, check=True, capture_output=True)
        return json.loads(done.stdout)["best_implementations"][0]["gen_time"]

    def at_random(self, seed: int) -> float:
        drawn = random.Random(seed).sample(list(itertools.product(*self.knobs.values())), BUDGET)
        return min(self.times.get(configuration, math.inf) for configuration in drawn)

    def tpe(self, seed: int) -> float:
        def time_of(trial: optuna.Trial) -> float:
            key = tuple(v[trial.suggest_int(k, 0, len(v) - 1)] for k, v in self.knobs.items())
            return self.times.get(key, math.inf)

        study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
        study.optimize(time_of, BUDGET)
        return study.best_value

    @functools.cached_property
    def cache_file(self) -> Path:
        """In the form that Kernel Tuner's simulation mode reads."""
        entries = {}
        for key in itertools.product(*self.knobs.values()):
            failure = {"__error__": "RuntimeFailedConfig"}
            outcome = {"time": self.times[key]} if key in self.times else failure
            entries[join(key)] = dict(zip(self.knobs, key, strict=True)) | outcome
        head = {"device_name": "any", "kernel_name": "space", "problem_size": 1}
        knobs = {"tune_params_keys": list(self.knobs), "tune_params": self.knobs}
        (file := self.folder / "cache.json").write_text(
            json.dumps(head | knobs | {"cache": entries})
        )
        return file

    def kernel_tuner(self, strategy: str, seed: int) -> float:
        random.seed(seed)
        numpy.random.seed(seed)
        options = {"lang": "C", "simulation_mode": True, "cache": str(self.cache_file)}
        search = {"strategy": strategy, "strategy_options": {"max_fevals": BUDGET}}
        with contextlib.redirect_stdout(io.StringIO()):
            found, _ = kernel_tuner.tune_kernel(
                "space", "space", 1, [], self.knobs, **options, **search
            )
        return min(self.times.get(tuple(row[k] for k in self.knobs), math.inf) for row in found)


def join(configuration: tuple[int, ...]) -> str:
    return ",".join(map(str, configuration))


def tuners(space: Space, duse: Path) -> dict[str, Callable[[int], float]]:
    own = {
        "bayes": "--max-concurrent 1",
        "bayes, 8 in flight": "--max-concurrent 8",
        "ucb": "--max-concurrent 1 --tuner ucb",
    }
    return {
        **{name: functools.partial(space.duse, duse, flags) for name, flags in own.items()},
        "random": space.at_random,
        "Optuna, TPE": space.tpe,
        **{f"Kernel Tuner, {s}": functools.partial(space.kernel_tuner, s) for s in STRATEGIES},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", nargs="+", type=Path)
    parser.add_argument("--duse", type=Path, default=Path("target/release/duse"))
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    shares: dict[str, list[list[float]]] = {}
    for file in args.spaces:
        with tempfile.TemporaryDirectory() as folder:
            space = Space(file, Path(folder))
            for name, tune in tuners(space, args.duse.resolve()).items():
                own = [min(space.times.values()) / tune(seed) for seed in range(args.seeds)]
                shares.setdefault(name, []).append(own)
    for name, spaces in shares.items():
        error = math.sqrt(sum(map(statistics.variance, spaces)) / args.seeds) / len(spaces)
        print(f"| {name} | {statistics.mean(map(statistics.mean, spaces)):.3f} ± {error:.3f} |")


if __name__ == "__main__":
    main()
