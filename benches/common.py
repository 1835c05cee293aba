"""What several benchmarks share: the cost of a command, and a memory to run it on."""

import json
import resource
import statistics
import subprocess
from pathlib import Path

DIMENSIONS = ["optimizer", "architecture", "attention", "normalization", "schedule", "batching"]


def cpu_ms(command: list[str], folder: Path, repeats: int = 7) -> float:
    def spent() -> float:
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return 1000 * (usage.ru_utime + usage.ru_stime)

    samples = []
    for _ in range(repeats):
        before = spent()
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        samples.append(spent() - before)
    return statistics.median(samples)


def peak_mb(command: list[str], folder: Path) -> float:
    """Through GNU time, because a child of this script would inherit its peak."""
    done = subprocess.run(
        ["time", "-f", "%M", *command], cwd=folder, capture_output=True, check=True
    )
    return int(done.stderr.split()[-1]) / 1024


def write_memory(folder: Path, size: int) -> None:
    gains = [(number % 13 - 10) / 1000 for number in range(size)]
    records = [
        {
            "id": number,
            "dimension": DIMENSIONS[number % len(DIMENSIONS)],
            "delta": f"change number {number}, described in a few words",
            "val_bpb": 1 - gain,
            "baseline_bpb": 1.0,
            "improvement": gain,
            "status": "keep" if gain > 0 else "discard",
            "timestamp": "2026-01-01T00:00:00Z",
        }
        for number, gain in enumerate(gains, 1)
    ]
    folder.mkdir()
    (folder / "experiments.json").write_text(json.dumps(records, indent=2))
