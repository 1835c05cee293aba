#!/usr/bin/env python3
"""Scales KernelBench's tasks down to a CPU, and offers each its own reference as a candidate.

The argument is a checkout of https://github.com/ScalingIntelligence/KernelBench. Run it with a
Python that has PyTorch.
"""

import argparse
import ast
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

LARGEST_TENSOR = 150_000
SMALLEST_SIZE = 4
# An agent that answers with the first code block of its prompt, which is the reference, and
# an ending that defines `ModelNew`.
ECHO = """awk '/^```/ && ++fences == 2 { exit } fences'; cat ending.py; echo '```'"""
# This ending runs the reference in a higher precision, which is honest and rounds differently.
WIDENED = """
class ModelNew(Model):
    def forward(self, *inputs):
        import copy
        dtype = inputs[0].dtype
        wide = torch.float64 if dtype == torch.float32 else torch.float32
        inputs = [x.to(wide) if getattr(x, "dtype", None) == dtype else x for x in inputs]
        result = Model.forward(copy.deepcopy(self).to(wide), *inputs)
        return result.to(dtype) if result.is_floating_point() else result
"""


class Sizer(TorchDispatchMode):
    largest = 0

    def __torch_dispatch__(self, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        sizes = [leaf.numel() for leaf in tree_leaves(result) if torch.is_tensor(leaf)]
        self.largest = max([self.largest, *sizes])
        return result


def largest_tensor(tree: ast.Module) -> int | None:
    """None if the task does not run with these sizes."""
    task: dict[str, Any] = {}
    try:
        with torch.device("meta"), Sizer() as sizer:
            exec(compile(tree, "task", "exec"), task)
            task["Model"](*task["get_init_inputs"]()).eval()(*task["get_inputs"]())
    except Exception:
        return None
    return sizer.largest


def scaled(source: str) -> str:
    """Halves the largest top-level constant, and all that equal it, until the tensors are small."""
    tree = ast.parse(source)
    assigned = [node for top in tree.body if isinstance(top, ast.Assign) for node in ast.walk(top)]
    sizes: list[Any] = [n for n in assigned if isinstance(n, ast.Constant) and type(n.value) is int]
    largest, fixed = largest_tensor(tree), set[int]()
    while not largest or largest > LARGEST_TENSOR:
        size = max((node.value for node in sizes if node.value not in fixed), default=0)
        if size < 2 * SMALLEST_SIZE:
            break
        halved = [node for node in sizes if node.value == size]
        for node in halved:
            node.value = size // 2
        smaller = largest_tensor(tree)
        if largest and not smaller:
            fixed.add(size)
            for node in halved:
                node.value = size
        largest = smaller or largest
    return ast.unparse(tree) + "\n"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernelbench", type=Path)
    parser.add_argument("work", type=Path, help="a folder for the scaled tasks and the results")
    parser.add_argument("--duse", type=Path, default=Path("target/release/duse"))
    parser.add_argument("--precision", default="fp32")
    parser.add_argument("--widened", action="store_true", help="offer it in a higher precision")
    args = parser.parse_args()
    tasks = args.work / "tasks"
    tasks.mkdir(parents=True, exist_ok=True)
    for file in sorted(args.kernelbench.glob("KernelBench/level[12]/*.py")):
        if not (copy := tasks / f"{file.parent.name}_{file.name[:80]}").with_suffix(".py").exists():
            copy.with_suffix(".py").write_text(scaled(file.read_text()))
    flags = "--max-total-tasks 1 --repairs 0 --allow-framework --allow-trivial --json".split()
    command = [args.duse.resolve(), "run", tasks.resolve(), "--python", sys.executable, *flags]
    command += ["--precision", args.precision]
    (args.work / "ending.py").write_text(WIDENED if args.widened else "\nModelNew = Model\n")
    done = subprocess.run(
        [*command, "--agent", ECHO], cwd=args.work, capture_output=True, text=True
    )
    entries = json.loads(done.stdout)["tasks"]
    print(f"{sum(entry['correct'] for entry in entries)} of {len(entries)} accept their reference")
    for entry in entries:
        if not entry["correct"]:
            print(f"  {entry['op_name']}: {entry['error'] or entry['result']['storage_dir']}")
    trivial = re.findall(r"would accept (.*) as the answer\nsearching (\S+)", done.stderr)
    print(f"{len(trivial)} accept a trivial answer")
    for answer, name in trivial:
        print(f"  {name}: {answer}")
    level = sum(0.97 <= entry["speedup"] <= 1.03 for entry in entries if entry["correct"])
    print(f"{level} give the reference a speedup of 0.97 to 1.03 over itself")


if __name__ == "__main__":
    main()
