#!/usr/bin/env python3
"""The kernel search's main loop, driven from outside duse by a pool of workers.

    duse example matmul task
    python3 search.py task task/starter.c --dir out

duse keeps the scores, counts and results, so the workers share nothing but the budget. Replace
`generate` with a call to your model. Any other flag, such as `--python`, goes to `duse submit`.
"""

import argparse
import json
import random
import re
import subprocess
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

Record = dict[str, Any]
KNOB = re.compile(r"^(.*?(\w+)[ =]+)(\d+)(\W*?(?://|#) tune: ([\d ]+))$", re.MULTILINE)
REJECTED = 4


def duse(*arguments: object) -> Any:
    command = ["duse", *map(str, arguments), "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode not in (0, REJECTED):
        raise subprocess.CalledProcessError(done.returncode, command)
    return json.loads(done.stdout)


def generate(code: str, inspirations: list[Record], dimension: str | None) -> tuple[str, str]:
    """Gives new code and its description. This stand-in turns one knob at random."""
    knob = random.choice(list(KNOB.finditer(code)))
    value = random.choice([value for value in knob[5].split() if value != knob[3]])
    line = knob[1] + value + knob[4]
    return code[: knob.start()] + line + code[knob.end() :], f"{knob[2]} = {value}"


def run_task(submit: list[str], starter: Path, memory: Path) -> None:
    selection = duse("select", "--start", "--dir", memory)
    parent, (record,) = selection["parent"], selection["started"]
    finish = ["--dir", memory, "--finish", record["id"]]
    try:
        origin = Path(parent["source"]) if parent else starter
        code, change = generate(origin.read_text(), selection["inspirations"], record["dimension"])
        with tempfile.TemporaryDirectory() as scratch:
            candidate = Path(scratch, starter.name)
            candidate.write_text(code)
            duse(*submit, candidate, *finish, "-m", change)
    except Exception as error:
        duse("log", *finish, "--status", "unfinished", "--reason", f"the driver failed: {error}")
        raise


def main() -> None:
    parser = argparse.ArgumentParser(description="Search a task with parallel workers.")
    parser.add_argument("task")
    parser.add_argument("starter", type=Path)
    parser.add_argument("--dir", type=Path, required=True, help="the memory's folder")
    parser.add_argument("--workers", type=int, default=8)
    parser.add_argument("--budget", type=int, default=100)
    args, flags = parser.parse_known_args()
    submit = ["submit", args.task, *flags]
    with ThreadPoolExecutor(args.workers) as pool:
        list(pool.map(lambda _: run_task(submit, args.starter, args.dir), range(args.budget)))
    subprocess.run(["duse", *submit, "--finals", "--dir", args.dir], check=True)


if __name__ == "__main__":
    main()
