"""Runs duse or OpenEvolve in a folder, against a scripted server."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import Any

from chat_server import Server


def environment(folder: Path) -> dict[str, str]:
    """Searches that run side by side do not share a device's lock."""
    (locks := folder / "locks").mkdir(exist_ok=True)
    return {"PATH": os.environ["PATH"], "HOME": str(folder), "DUSE_LOCK_DIR": str(locks)}


def duse_command(duse: Path, task: Path, server: Server, flags: str) -> list[str]:
    model = ["--model", "scripted", "--base-url", server.url]
    return [str(duse.resolve()), "run", str(task), "--dir", "out", *model, *flags.split()]


def duse_result(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "out/result.json").read_text())


def openevolve_command(
    folder: Path, first: str, server: Server, replies: int, slots: int, **settings: object
) -> list[str]:
    """The folder holds the first program and `evaluate.py`."""
    config = {
        "max_iterations": replies,
        "diff_based_evolution": False,
        "llm": {"primary_model": "scripted", "api_base": server.url, "api_key": "none"},
        "evaluator": {"parallel_evaluations": slots, "cascade_evaluation": False},
    }
    (folder / "config.yaml").write_text(json.dumps(config | settings))
    program = str(Path(sys.executable).with_name("openevolve-run"))
    return [program, first, "evaluate.py", "--config", "config.yaml", "--output", "out"]


def run(command: list[str], folder: Path) -> None:
    done = subprocess.run(
        command, cwd=folder, env=environment(folder), capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{(done.stdout + done.stderr)[-2000:]}")
