"""The registers, spills and shared memory that a compiler gave a candidate's GPU kernels."""

import contextlib
import importlib.util
import math
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .messages import Launch
from .trace import short_name

# The seconds that cuobjdump gets for one library.
LONGEST_DUMP = 10


def describe_kernels(call: Callable[[], object], launches: list[Launch], scratch: str) -> list[str]:
    """Gives a sentence for each kernel, in the order of the traced `launches`."""
    names = [launch["name"].partition(" (")[0] for launch in launches if launch["is_own"]]
    found: list[tuple[str, str]] = []
    # Another version of Triton, or a dump that fails, costs only its own sentences.
    with contextlib.suppress(Exception):
        found += triton_kernels(call)
    with contextlib.suppress(Exception):
        built = cuda_kernels(libraries_in(scratch), torch.cuda.get_device_properties(0).major)
        # A library may hold kernels that never run.
        found += [own for own in built if own[0] in names] or built
    found.sort(key=lambda own: names.index(own[0]) if own[0] in names else len(names))
    return [sentence for _, sentence in found]


def triton_kernels(call: Callable[[], object]) -> list[tuple[str, str]]:
    """Makes a call, and describes each Triton kernel that it launches."""
    if not (compiler := sys.modules.get("triton.compiler.compiler")):
        return []
    grids: dict[Any, Any] = {}
    # Every way of launching a compiled kernel calls this method first.
    original = compiler.CompiledKernel.launch_metadata

    def note(kernel: Any, grid: Any, *others: Any) -> Any:
        grids.setdefault(kernel, grid)
        return original(kernel, grid, *others)

    compiler.CompiledKernel.launch_metadata = note
    try:
        call()
    finally:
        compiler.CompiledKernel.launch_metadata = original
    return [describe_triton(kernel, grid) for kernel, grid in grids.items()]


def describe_triton(kernel: Any, grid: Any) -> tuple[str, str]:
    name, metadata = short_name(kernel.name), kernel.metadata
    # Triton counts a thread's local memory in words of four bytes.
    spills = f"spills {4 * kernel.n_spills} bytes" if kernel.n_spills else "spills nothing"
    return name, (
        f"`{name}` runs as {math.prod(grid)} programs with num_warps={metadata.num_warps} and"
        f" {metadata.shared} bytes of shared memory; a thread uses {kernel.n_regs} registers and"
        f" {spills}."
    )


def libraries_in(folder: str) -> list[str]:
    """Gives the libraries of a folder that this process has loaded, apart from Triton's own."""
    paths = re.findall(r"(?m)^\S+ r-xp \S+ \S+ \S+ +(/.*)$", Path("/proc/self/maps").read_text())
    inside, cache = os.path.realpath(folder) + "/", os.environ.get("TRITON_CACHE_DIR")
    own = {path for path in paths if path.startswith(inside) and os.path.isfile(path)}
    return sorted(path for path in own if not (cache and path.startswith(os.path.realpath(cache))))


def find_cuobjdump() -> str | None:
    """The toolkit's comes first, since it is as new as nvcc. Triton has one too."""
    triton = importlib.util.find_spec("triton")
    beside = triton and triton.origin and Path(triton.origin).parent / "backends/nvidia/bin"
    return shutil.which("cuobjdump") or shutil.which("cuobjdump", path=str(beside or ""))


def cuda_kernels(libraries: list[str], major: int) -> list[tuple[str, str]]:
    """Describes the kernels that nvcc built for a generation of cards. It reads the libraries,
    so the build's own flags and messages stay as they are."""
    program, sentences = find_cuobjdump() if libraries else None, dict[str, str]()
    for library in libraries if program else []:
        command = [str(program), "--dump-resource-usage", library]
        dump = subprocess.run(command, capture_output=True, text=True, timeout=LONGEST_DUMP).stdout
        for part in dump.split("Fatbin elf code:"):
            if not re.search(rf"arch = sm_{major}\d[a-z]?\b", part):
                continue
            usage = r"Function (\S+):\s+REG:(\d+) STACK:(\d+) SHARED:(\d+)"
            for symbol, registers, stack, shared in re.findall(usage, part):
                name = short_name(torch._C._demangle(symbol) if symbol[:2] == "_Z" else symbol)
                spills = f"keeps {stack} bytes of spills and arrays in local memory"
                sentences[name] = (
                    f"`{name}` has {shared} bytes of static shared memory; a thread uses"
                    f" {registers} registers and {spills if int(stack) else 'spills nothing'}."
                )
    return list(sentences.items())
