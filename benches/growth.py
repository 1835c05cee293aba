#!/usr/bin/env python3
"""How each reader's CPU time and memory grow with its input. Needs Linux and GNU time."""

import argparse
import json
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from common import cpu_ms, peak_mb

FACTORS = [1, 10, 100]
# Writes an input of some size, and gives the arguments of the command that reads it.
Case = Callable[[Path, int], str]


def memory(command: str) -> Case:
    def write(folder: Path, size: int) -> str:
        records = [
            {"id": n, "dimension": "optimizer", "delta": f"change {n}", "val_bpb": 1 + 1 / n}
            | {"status": "keep", "parent": max(n - 1, 1), "recombines": n // 2 + 1}
            for n in range(1, size + 1)
        ]
        entry = {"dimension": "optimizer", "mechanism": "led early", "reuse_signal": "shorten"}
        entries = [entry | {"from_experiment": n} for n in range(1, size + 1, 5)]
        (folder / "experiments.json").write_text(json.dumps(records))
        (folder / "rescue_pool.json").write_text(json.dumps(entries))
        return command

    return write


def lines(command: str, head: str, line: str, tail: str = "") -> Case:
    """`@` in the line stands for its number, and `file` in the command for the file."""

    def write(folder: Path, size: int) -> str:
        body = "".join(line.replace("@", str(n)) for n in range(1, size + 1))
        (folder / "file").write_text(head + body + tail)
        (folder / "task.toml").write_text('name = "t"\nevaluator = "sh measure.sh"\n')
        (folder / "measure.sh").write_text("echo '{\"gen_time\": 1}'\n")
        return command

    return write


def settings(folder: Path, size: int) -> str:
    (folder / "duse.toml").write_text("".join(f"limits.l{n} = {n}\n" for n in range(size)))
    return "ucb"


TSV = ("commit\tval_bpb\tstatus\tdescription\n", 'a@\t1.@\tdiscard\t"lower LR to @\n')
JSONL = ("", '{"metric": @, "status": "keep", "description": "change @"}\n')
ASK = "run . --dir $(mktemp -d -p .) --agent 'cat file' --max-total-tasks 1"
CASES: list[tuple[str, int, Case]] = [
    ("The two JSON files, `brief`", 1000, memory("brief")),
    ("The same, `rescue list`", 1000, memory("rescue list")),
    ("The same, `report`", 1000, memory("report")),
    ("A results table", 1000, lines("import file --dir $(mktemp -d -p .)", *TSV)),
    ("JSON lines", 1000, lines("import file --dir $(mktemp -d -p .)", *JSONL)),
    ("A training log", 10_000, lines("gate --log file", "", "step @ | loss: 3.@ | dt: 5ms\r")),
    ("`duse.toml`", 100, settings),
    ("YAML", 100, lines("run . --config file --dry-run", "other:\n", "  key@: @\n")),
    ("A reply", 300, lines(ASK, "```c\n", "float x@ = y[@];\n", "```\n")),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("duse", nargs="?", type=Path, default=Path("target/release/duse"))
    duse = str(parser.parse_args().duse.resolve())
    print("| Input | Usual lines or records |", " | ".join(f"× {n}" for n in FACTORS), "|")
    for name, usual, write in CASES:
        cells = []
        for factor in FACTORS:
            folder = Path(tempfile.mkdtemp())
            command = ["sh", "-c", f'exec "$0" {write(folder, usual * factor)}', duse]
            cells.append(f"{cpu_ms(command, folder, 3):.0f} ms, {peak_mb(command, folder):.0f} MB")
            shutil.rmtree(folder)
        print(f"| {name} | {usual:,} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
