#!/usr/bin/env python3
"""What many cases cost to judge, and what a winner's guard costs. Run it with PyTorch's Python."""

import argparse
import importlib
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

CASES = 16
SOFTMAX = """import torch
class Model(torch.nn.Module):
    def forward(self, x): return torch.softmax(x, 1)
ModelNew = Model
def get_inputs_dyn_list(): return [[torch.randn(rows, 256)] for rows in %s]
def get_init_inputs(): return []
"""
# The forward pass does next to nothing, so that the guard's share shows.
LAYERS = """import torch
class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.ModuleList(torch.nn.Linear(8, 8) for _ in range(%d))
    def forward(self, *inputs): return inputs[0].neg()
ModelNew = Model
VERSION = 0  # tune: 0 1
def get_inputs(): return [torch.randn(4, 8) for _ in range(%d)]
def get_init_inputs(): return []
"""


def seconds_of(duse: str, arguments: str, root: Path) -> float:
    began, command = time.monotonic(), [duse, *arguments.split(), "--python", sys.executable]
    subprocess.run(command, cwd=root, check=True, capture_output=True)
    return time.monotonic() - began


def many_cases(duse: str, root: Path) -> None:
    def judged(sizes: list[int]) -> float:
        (root / "task.py").write_text(SOFTMAX % sizes)
        return seconds_of(duse, "eval task.py task.py", root)

    sizes = [4 * number + 1 for number in range(CASES)]
    apart = sum(judged([size]) for size in sizes)
    print(f"{CASES} cases: {judged(sizes):.1f} s in one task, and {apart:.1f} s as a task each")


def microseconds_of(call: Callable[[], object]) -> float:
    call()
    return min(timeit.repeat(call, number=1000, repeat=30)) * 1e3


def guard(duse: str, root: Path, layers: int, count: int) -> None:
    name = f"layers_{layers}"
    (root / f"{name}.py").write_text(LAYERS % (layers, count))
    seconds_of(duse, f"run {name}.py --starter {name}.py --dir {name} --allow-framework", root)
    sys.path.append(str(root / name))
    best: Any = importlib.import_module(f"{name}_best")
    inputs, guarded = [torch.randn(4, 8) for _ in range(count)], best.ModelNew()
    # This backend compiles nothing, which leaves only the cost of Dynamo's guards.
    plain, compiled = best.Model(), torch.compile(best.Model(), backend="eager")
    with torch.no_grad():
        bare, ours, theirs = (
            microseconds_of(lambda model=model: model(*inputs))  # type: ignore[misc]
            for model in (plain, guarded, compiled)
        )
    assert guarded.kernel_calls
    print(f"{count} inputs, {2 * layers} weights: the guard adds {ours - bare:.1f} us,", end=" ")
    print(f"and torch.compile's {theirs - bare:.1f} us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("duse", nargs="?", type=Path, default=Path("target/release/duse"))
    duse = str(parser.parse_args().duse.resolve())
    with tempfile.TemporaryDirectory() as root:
        for layers, count in ((0, 1), (1, 1), (4, 3)):
            guard(duse, Path(root), layers, count)
        many_cases(duse, Path(root))


if __name__ == "__main__":
    main()
