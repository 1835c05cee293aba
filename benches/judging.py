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
from datetime import datetime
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
LARGE_TASK = TASK.replace("torch.softmax(x, 1)", "x.relu()").replace(
    "randn(16, 256)", "rand(4096, 16384)"
)
LARGE_STARTER = STARTER.replace("torch.log_softmax(x, 1).exp()", "x.clamp(min=0)")
FORWARD_PASS = """import timeit, torch, task
torch.set_num_threads(1)
model, x = task.Model(), task.get_inputs()
print(timeit.timeit(lambda: model(*x), number=20) / 20)
"""
# KernelBench's procedure: five checks on new inputs, then 3 warm-ups and 100 timed calls a side.
KERNELBENCH = "import torch; torch.set_num_threads(1)\n" + FRESH_JUDGE.replace("=100", "=103")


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


def each_slow_one(command: list[str], root: Path) -> float:
    """In a serial search, a record is opened when the one before it ends."""
    flags = "--starter starter.py --dir large --json --max-concurrent 1 --initial-task-count 1"
    timed([*command, *flags.split(), "--max-total-tasks", "4"], root)
    records = json.loads((root / "large/experiments.json").read_text())
    first, *_, last = (datetime.fromisoformat(record["timestamp"][:19]) for record in records)
    return (last - first).total_seconds() / (len(records) - 1)


def large_relu(duse: str, root: Path) -> None:
    (root / "task.py").write_text(LARGE_TASK)
    (root / "starter.py").write_text(LARGE_STARTER)
    python = ["--python", sys.executable]
    forward = timed([sys.executable, "-c", FORWARD_PASS], root)[1]
    costs = {
        "duse eval": timed([duse, "eval", "task.py", "starter.py", "--json", *python], root)[0],
        "a candidate in a search": each_slow_one([duse, "run", "task.py", *python], root),
        "KernelBench's procedure": timed([sys.executable, "-c", KERNELBENCH], root)[0],
    }
    print(f"a ReLU of 256 MiB, whose forward pass takes {1e3 * forward:.0f} ms:")
    for name, seconds in costs.items():
        print(f"  {name}: {seconds:.1f} s, or {seconds / forward:.0f} forward passes")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("duse", nargs="?", type=Path, default=Path("target/release/duse"))
    duse = str(parser.parse_args().duse.resolve())
    with tempfile.TemporaryDirectory() as root:
        torch_candidates(duse, Path(root))
        large_relu(duse, Path(root))
        c_candidates(duse, Path(root))


if __name__ == "__main__":
    main()
