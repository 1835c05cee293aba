#!/usr/bin/env python3
"""The tuned examples beside OpenBLAS and PyTorch on one thread. Needs PyTorch and PyPI's numpy."""

import argparse
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

# OpenBLAS does not always pick its fastest kernels by itself.
CORE_TYPES = ["", "SkylakeX", "Haswell"]
SIZES = {"matmul": {"M": 256, "N": 256, "K": 256}, "softmax": {"ROWS": 64, "COLS": 4096}}


def side_by_side(*calls: Callable[[], object]) -> list[float]:
    """The median microseconds of each, taking turns."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(2000):
        for call, own in zip(calls, times, strict=True):
            began = time.perf_counter()
            call()
            own.append(1e6 * (time.perf_counter() - began))
    return [statistics.median(own) for own in times]


def race(name: str, library: str) -> list[float]:
    """Runs in a process of its own, because the libraries read their settings on import."""
    import numpy
    import torch

    kernel = ctypes.CDLL(library).kernel
    shapes = [(256, 256)] * 3 if name == "matmul" else [(64, 4096)] * 2
    *inputs, output = tensors = [torch.randn(shape) for shape in shapes]
    pointers = [ctypes.c_void_p(tensor.data_ptr()) for tensor in tensors]
    expected = torch.empty_like(output)
    a, b, c = inputs[0].numpy(), inputs[-1].numpy(), expected.numpy()
    peers = {
        "matmul": lambda: numpy.matmul(a, b, out=c),
        "softmax": lambda: torch.softmax(inputs[0], 1, out=expected),
    }
    times = side_by_side(lambda: kernel(*pointers), peers[name])
    torch.testing.assert_close(output, expected, rtol=1e-4, atol=1e-4 * expected.abs().median())
    return times


def compare(duse: Path, name: str, root: str) -> None:
    search: list[str | Path] = [duse, "run", "--example", name, "--seed", "1", "--json"]
    result = json.loads(subprocess.run(search, cwd=root, capture_output=True, check=True).stdout)
    source, library = result["best_implementations"][0]["source"], f"{root}/{name}.so"
    macros = [f"-D{macro}={size}" for macro, size in SIZES[name].items()]
    flags = ["-O3", "-march=native", "-shared", "-fPIC", *macros]
    subprocess.run(["cc", *flags, source, "-o", library, "-lm"], cwd=root, check=True)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS")}
    races = []
    for core in CORE_TYPES if name == "matmul" else [""]:
        settings = {"OMP_NUM_THREADS": "1"} | ({"OPENBLAS_CORETYPE": core} if core else {})
        command = [sys.executable, __file__, "--race", name, library]
        done = subprocess.run(command, env=environment | settings, stdout=subprocess.PIPE)
        if done.returncode == 0:
            races.append(json.loads(done.stdout))
    ours, theirs = min(races, key=lambda times: times[1] / times[0])
    print(f"| {name} | {ours:.0f} us | {theirs:.0f} us | {theirs / ours:.0%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("duse", nargs="?", type=Path, default=Path("target/release/duse"))
    parser.add_argument("--race", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.race:
        print(race(*args.race))
        return
    print("| Example | The tuned kernel | The library | The kernel's share of its speed |")
    with tempfile.TemporaryDirectory() as root:
        for name in SIZES:
            compare(args.duse.resolve(), name, root)


if __name__ == "__main__":
    main()
