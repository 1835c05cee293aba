#!/usr/bin/env python3
"""How busy duse and OpenEvolve keep eight slots, against one scripted server. Needs OpenEvolve."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import searches
from chat_server import Messages, Server

SLOTS = 8
TASKS = 200
MEDIAN_SECONDS = 1.0
MEASURE = """awk '{ time += $3 } END { print "{\\"gen_time\\": " time "}" }' "$1"\n"""
EVALUATE = "def evaluate(path): return {'combined_score': -int(open(path).read().split()[-1])}\n"
KNOBS = "".join(f"{name} = 16  # tune: 1 2 4 8 16 32 64 128\n" for name in "abcd")


def scripted_server(knobs: str = "") -> Server:
    def answer(number: int, _: Messages) -> str:
        time.sleep(MEDIAN_SECONDS * random.Random(number).lognormvariate(0, 1))
        return f"```python\n{knobs}cost = {1000 - number}\n```"

    return Server(answer)


def busy_share(spans: list[tuple[float, float]]) -> float:
    """From when every slot has started to the last request, after which the slots drain."""
    starts = sorted(began for began, _ in spans)
    first, last = starts[SLOTS - 1], starts[-1]
    busy = sum(max(0, min(ended, last) - max(began, first)) for began, ended in spans)
    return busy / (SLOTS * (last - first))


def resident_mb(pid: int) -> tuple[float, float]:
    """Of a process, and of it with its descendants. The second counts a shared page once."""
    try:
        lines = Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines()[1:]
        threads = Path(f"/proc/{pid}/task").glob("*/children")
        children = [int(child) for thread in threads for child in thread.read_text().split()]
    except OSError:
        return 0, 0
    sizes = {line.split()[0]: int(line.split()[1]) / 1024 for line in lines}
    return sizes.get("Rss:", 0), sizes.get("Pss:", 0) + sum(resident_mb(c)[1] for c in children)


def measure(name: str, command: list[str], folder: Path, server: Server) -> str:
    environment, quiet = searches.environment(folder), subprocess.DEVNULL
    search = subprocess.Popen(command, cwd=folder, env=environment, stdout=quiet, stderr=quiet)
    samples = []
    while search.poll() is None:
        samples.append(resident_mb(search.pid))
        time.sleep(0.5)
    if search.returncode or len(server.spans) < TASKS:
        sys.exit(f"{name} failed after {len(server.spans)} requests")
    own, whole = map(max, zip(*samples, strict=True))
    return f"| {name} | {busy_share(server.spans):.1%} | {own:.0f} MB | {whole:.0f} MB |"


def run_duse(name: str, duse: Path, knobs: str = "") -> None:
    with tempfile.TemporaryDirectory() as temporary, scripted_server(knobs) as server:
        (task := Path(temporary, "task")).mkdir()
        (task / "task.toml").write_text('name = "cost"\nevaluator = "sh measure.sh"\n')
        (task / "measure.sh").write_text(MEASURE)
        command = searches.duse_command(duse, task, server, f"--max-total-tasks {TASKS}")
        row = measure(name, command, task.parent, server)
        print(row, searches.duse_result(task.parent).get("total_tuned", 0), "|", flush=True)


def run_openevolve() -> None:
    with tempfile.TemporaryDirectory() as temporary, scripted_server() as server:
        ((folder := Path(temporary)) / "first.py").write_text("cost = 2000\n")
        (folder / "evaluate.py").write_text(EVALUATE)
        command = searches.openevolve_command(folder, "first.py", server, TASKS, SLOTS)
        print(measure("OpenEvolve", command, folder, server), "0 |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("duse", nargs="?", type=Path, default=Path("target/release/duse"))
    duse = parser.parse_args().duse
    print("| | Slots busy | The controller's memory | With its children | The tuner's trials |")
    run_duse("duse", duse)
    run_duse("duse, with knobs in the replies", duse, KNOBS)
    run_openevolve()


if __name__ == "__main__":
    main()
