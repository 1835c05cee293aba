"""The ways to spend a night. Each commits its best code, and gives each experiment's verdict."""

import json
import math
import os
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from night_agent import with_constant
from night_lab import FIRST_CODE, Lab, result_in

AGENT = Path(__file__).resolve().with_name("night_agent.py")
PROGRESS = re.compile(r"\(([\d.]+)%\) \| loss: ([\d.]+) ")


@dataclass(frozen=True)
class Night:
    procedure: str
    # The agent's turn as a share of a run, or None without an agent.
    turn: float | None
    seed: int
    seconds: float
    budget: float


def agent(lab: Lab, night: Night, run_seconds: float) -> list[str]:
    assert night.turn is not None
    (journal := lab.root / "ideas").touch()
    words = [sys.executable, "-IS", AGENT, journal, night.seed, night.turn * run_seconds]
    return list(map(str, words))


def stock(lab: Lab, night: Night, run_seconds: float) -> list[str]:
    """One run after another, with no gate. A run may take twice as long as the first."""
    ends, turn = time.monotonic() + night.seconds, agent(lab, night, run_seconds)
    best, verdicts = lab.train(), []
    assert best is not None
    while time.monotonic() < ends:
        lab.run("git", "commit", "-qam", lab.run(*turn))
        result = lab.train(timeout=max(2 * run_seconds, 5))
        if result is not None and result < best:
            best = result
            verdicts.append("keep")
        else:
            lab.run("git", "reset", "-q", "--hard", "HEAD~")
            verdicts.append("crash" if result is None else "discard")
    return verdicts


def loop(lab: Lab, night: Night, run_seconds: float, duse: Path, flags: list[str]) -> list[str]:
    """Baselines, repeats, reruns and runs without a verdict take time, and are no experiments."""
    if night.turn is not None:
        flags = [*flags, "--agent", shlex.join(agent(lab, night, run_seconds))]
    lab.run(duse, "init", "--command", lab.command)
    lab.run(duse, "loop", "--hours", night.seconds / 3600, *flags)
    return [
        "stopped" if record.get("early_abort") else record["status"]
        for record in json.loads((lab.folder / "experiments.json").read_text())
        if record["dimension"] and not record.get("rerun_of") and not record.get("cut_short")
    ]


def optuna_night(lab: Lab, night: Night, run_seconds: float) -> list[str]:
    """TPE and the median pruner with their defaults, over each knob's place in its list."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    found = re.findall(r"(?m)^(\w+) = (\S+) +# tune: ([\d. ]+)", FIRST_CODE)
    knobs = {name: listed.split() for name, _, listed in found}

    def write(places: dict[str, int]) -> None:
        code = FIRST_CODE
        for name, place in places.items():
            code = with_constant(code, name, knobs[name][place])
        lab.trainer.write_text(code)

    def objective(trial: optuna.Trial) -> float:
        write({name: trial.suggest_int(name, 0, len(own) - 1) for name, own in knobs.items()})
        log = train_until_pruned(lab, trial, timeout=max(2 * run_seconds, 5))
        if log is None:
            raise optuna.TrialPruned
        return result_in(log) or math.inf

    sampler = optuna.samplers.TPESampler(seed=night.seed)
    study = optuna.create_study(sampler=sampler, pruner=optuna.pruners.MedianPruner())
    study.enqueue_trial({name: knobs[name].index(value) for name, value, _ in found})
    study.optimize(objective, timeout=night.seconds)
    write(study.best_params)
    lab.run("git", "commit", "--allow-empty", "-qam", "the best trial")
    best, verdicts = study.trials[0].values[0], []
    for trial in study.trials[1:]:
        if trial.state == optuna.trial.TrialState.PRUNED:
            verdicts.append("stopped")
        elif trial.values[0] < best:
            best = trial.values[0]
            verdicts.append("keep")
        else:
            verdicts.append("crash" if trial.value == math.inf else "discard")
    return verdicts


def train_until_pruned(lab: Lab, trial: Any, timeout: float) -> str | None:
    """The log of a run, or None if it was pruned. The trial hears the loss at each 5%."""
    ends, log, reported = time.monotonic() + timeout, "", 0
    with subprocess.Popen(
        lab.command, shell=True, cwd=lab.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as trainer:
        assert trainer.stdout
        try:
            while time.monotonic() < ends and (chunk := os.read(trainer.stdout.fileno(), 1 << 16)):
                log = (log + chunk.decode())[-1000:]
                percent, loss = map(float, (PROGRESS.findall(log) or [(0, 0)])[-1])
                for step in range(reported + 1, int(percent / 5) + 1):
                    trial.report(loss, step)
                    reported = step
                    if trial.should_prune():
                        return None
                # Waking for each line would take CPU time from the trainer.
                time.sleep(0.01)
        finally:
            trainer.kill()
    return log
