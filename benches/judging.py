#!/usr/bin/env python3
"""What judging a candidate costs, and how steady its timing is. Run it with PyTorch's Python."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

TRIALS = 20
TASK = """import torch
class Model(torch.nn.Module):
    def forward(self, x): return torch.softmax(x, 1)
def get_inputs(): return [torch.randn(16, 256)]
def get_init_inputs(): return []
"""
STARTER = f"""import torch
VERSION = 0  # tune: {" ".join(map(str, range(100)))}
class ModelNew(torch.nn.Module):
    def forward(self, x): return torch.log_softmax(x, 1).exp()
"""
# The least that a judge in a process of its own must do: five checks and a hundred timed calls.
FRESH_JUDGE = """import timeit, torch, task, starter
reference, candidate = task.Model(), starter.ModelNew()
for _ in range(5):
    x = task.get_inputs()
    assert torch.allclose(reference(*x), candidate(*x), atol=1e-4)
print([timeit.timeit(lambda: model(*x), number=100) for model in (reference, candidate)])
"""


def timed(command: list[str], folder: Path) -> tuple[float, Any]:
    began = time.monotonic()
    done = subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return time.monotonic() - began, json.loads(done.stdout)


def c_candidates(duse: str, root: Path) -> None:
    subprocess.run([duse, "example", "softmax", "c"], cwd=root, check=True, capture_output=True)
    judge = [duse, "eval", "c", "--json"]
    seconds = statistics.median(timed([*judge, "c/starter.c"], root)[0] for _ in range(7))
    print(f"duse eval of a C candidate, with the task's proof: {seconds:.2f} s")
    print(f"each in a search: {each_in_a_search([duse, 'run', 'c'], root):.2f} s")
    hogs = [subprocess.Popen(["sha256sum", "/dev/zero"]) for _ in range(os.cpu_count() or 1)]
    try:
        ratios = [timed([*judge, "c/reference.c"], root)[1]["speedup"] for _ in range(TRIALS)]
    finally:
        for hog in hogs:
            hog.kill()
    level = sum(0.97 <= ratio <= 1.03 for ratio in ratios)
    print(f"against itself, every core busy: {level} of {TRIALS} within 3%,", end=" ")
    print(f"from {min(ratios):.3f} to {max(ratios):.3f}")


def each_in_a_search(command: list[str], root: Path) -> float:
    """The difference between two searches leaves out the start and the finals."""
    flags = ["--json", "--max-concurrent", "1", "--max-total-tasks"]
    short, long = (timed([*command, *flags, str(n)], root)[0] for n in (6, 6 + 2 * TRIALS))
    return (long - short) / (2 * TRIALS)


def torch_candidates(duse: str, root: Path) -> None:
    (root / "task.py").write_text(TASK)
    (root / "starter.py").write_text(STARTER)
    python = ["--python", sys.executable]
    ours = each_in_a_search([duse, "run", "task.py", "--starter", "starter.py", *python], root)
    fresh = statistics.median(timed([sys.executable, "-c", FRESH_JUDGE], root)[0] for _ in range(7))
    print(f"a PyTorch candidate: {ours:.2f} s, and {fresh:.2f} s in a fresh Python process")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("duse", nargs="?", type=Path, default=Path("target/release/duse"))
    duse = str(parser.parse_args().duse.resolve())
    with tempfile.TemporaryDirectory() as root:
        torch_candidates(duse, Path(root))
        c_candidates(duse, Path(root))


if __name__ == "__main__":
    main()
