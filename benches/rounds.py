#!/usr/bin/env python3
"""What one discarded experiment costs in `try` and `loop`, beside committing and resetting by hand.

The trainer and the agent take no time. Needs git.
"""

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

EDIT = "date +#%N >> train.sh"
BY_HAND = f"{EDIT} && git commit -qam edit && sh train.sh && git reset -q --hard HEAD~1"
ROUNDS = 7


def seconds(script: str, folder: Path) -> float:
    began = time.monotonic()
    subprocess.run(script, shell=True, cwd=folder, check=True, capture_output=True)
    return time.monotonic() - began


def repository(duse: Path, folder: Path, files: int) -> None:
    """Fills a folder with a committed project, whose baseline and noise are measured."""
    for number in range(files):
        module = folder / f"package{number // 100}/module{number}.py"
        module.parent.mkdir(exist_ok=True)
        module.write_text(f"x = {number}\n" * 50)
    (folder / "train.sh").write_text("echo val_bpb: 1\n")
    steps = [
        "git init -q && git config gc.auto 0",
        "git config user.name bench && git config user.email bench@example.com",
        f"{duse} init --command 'sh train.sh' && git add -A && git commit -qm start && git gc -q",
        f"{duse} try -m baseline && {duse} try --repeat && {duse} try --repeat",
    ]
    seconds(" && ".join(steps), folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("duse", nargs="?", type=Path, default=Path("target/release/duse"))
    duse = parser.parse_args().duse.resolve()
    print("| Tracked files | try (s) | loop (s) | By hand (s) |")
    for files in (10, 1000, 20_000):
        with tempfile.TemporaryDirectory() as root:
            folder = Path(root)
            repository(duse, folder, files)
            tried, by_hand = (
                statistics.median(seconds(script, folder) for _ in range(ROUNDS))
                for script in (f"{EDIT} && {duse} try -d other -m edit", BY_HAND)
            )
            looped = seconds(f"{duse} loop --max {ROUNDS} --agent '{EDIT}'", folder) / ROUNDS
            print(f"| {files:,} | {tried:.2f} | {looped:.2f} | {by_hand:.2f} |")


if __name__ == "__main__":
    main()
