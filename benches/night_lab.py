"""A copy of the CPU example in a repository of its own, and what is measured there."""

import contextlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from night_agent import with_constant

EXAMPLE = Path(__file__).resolve().parent.parent / "examples/tiny-lm"
FIRST_CODE = (EXAMPLE / "train.py").read_text()
FIRST_FRESH_SEED = 1000


def result_in(log: str) -> float | None:
    found = re.search(r"(?m)^val_bpb: +([\d.]+)", log)
    return float(found[1]) if found else None


class Lab:
    def __init__(self, root: Path, budget: float, core: int) -> None:
        self.root, self.folder, self.budget = root, root / "lab", budget
        self.trainer = self.folder / "train.py"
        self.folder.mkdir()
        for name in ["train.py", ".gitignore"]:
            shutil.copy(EXAMPLE / name, self.folder)
        prepare = with_constant((EXAMPLE / "prepare.py").read_text(), "TIME_BUDGET", budget)
        (self.folder / "prepare.py").write_text(prepare)
        self.run("git", "init", "-q")
        for key, value in [("name", "bench"), ("email", "bench@example.com")]:
            self.run("git", "config", f"user.{key}", value)
        self.run("git", "add", "-A")
        self.run("git", "commit", "-qm", "start")
        # A trainer holds this pipe open for as long as it lives, however it ends.
        self.pipe = root / "busy"
        os.mkfifo(self.pipe)
        pipe, python = shlex.quote(str(self.pipe)), shlex.quote(sys.executable)
        self.command = f"exec taskset -c {core} {python} train.py 9> {pipe}"
        self.busy_seconds, self.is_open = 0.0, True

    def count_busy_time(self) -> None:
        while self.is_open:
            with self.pipe.open() as pipe:
                began = time.monotonic()
                pipe.read()
            self.busy_seconds += time.monotonic() - began

    def run(self, *command: object) -> str:
        words = list(map(str, command))
        done = subprocess.run(words, cwd=self.folder, input="", capture_output=True, text=True)
        if done.returncode:
            raise RuntimeError(f"{shlex.join(words)} failed:\n{done.stderr[-2000:]}")
        return done.stdout

    def train(self, timeout: float | None = None) -> float | None:
        """The result of the files as they are, or None for a crash."""
        with (self.root / "log").open("w") as log, contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(
                self.command, shell=True, cwd=self.folder, stdout=log, stderr=log, timeout=timeout
            )
        return result_in((self.root / "log").read_text())

    def fresh_result(self, code: str, number: int) -> float | None:
        """On a seed that no night used. The budget counts CPU time, so other work is no bias."""
        code = code.replace("time.monotonic", "time.process_time")
        self.trainer.write_text(with_constant(code, "SEED", FIRST_FRESH_SEED + number))
        return self.train()


@contextlib.contextmanager
def open_lab(budget: float, core: int) -> Iterator[Lab]:
    """The core stands for the device, so only the trainer runs on it."""
    with tempfile.TemporaryDirectory() as root:
        lab = Lab(Path(root), budget, core)
        counter = threading.Thread(target=lab.count_busy_time, daemon=True)
        counter.start()
        try:
            yield lab
        finally:
            lab.is_open = False
            while counter.is_alive():
                os.close(os.open(lab.pipe, os.O_RDWR))
                counter.join(0.01)
