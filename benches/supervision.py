#!/usr/bin/env python3
"""What `duse try` costs beside `tail -f | grep`, how fast it aborts, and how fast a report opens.

Needs Linux, git and Chromium.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import write_memory

TRAINER = """
import sys, time
from pathlib import Path
SECONDS, MEGABYTES, KIND, SCALE = {seconds}, {megabytes}, {kind!r}, {scale}
began, step = time.monotonic(), 0
for tick in range(1000):
    def progress(step):
        loss = SCALE * (7 - tick / 250)
        return f"\\rstep {{step:05d}} ({{tick / 10:.1f}}%) | loss: {{loss:.6f}} | lrm: 1.00" \\
            " | dt: 515ms | tok/sec: 127,135 | mfu: 40.3% | epoch: 1 | remaining: 288s    "
    chatter = "\\nW1231 09:15:02.331 inductor/utils.py:1436] Not enough SMs for this mode"
    filler = progress(step) if KIND == "progress" else chatter
    sys.stdout.write(filler * (MEGABYTES * 1000 // len(filler)) + progress(step))
    sys.stdout.flush()
    if tick == 300:
        Path("../decided").write_text(str(time.time()))
    step += 1
    time.sleep(max(0, began + SECONDS * (tick + 1) / 1000 - time.monotonic()))
print(f"\\n---\\nval_bpb: {{SCALE}}")
"""
WATCH_BY_HAND = "tail -c +1 -F --pid {pid} .duse/logs/{id}.log | tr '\\r' '\\n' | grep -c loss"


def write_trainer(folder: Path, seconds: float, megabytes: int, kind: str, scale: float) -> None:
    text = TRAINER.format(seconds=seconds, megabytes=megabytes, kind=kind, scale=scale)
    (folder / "train.py").write_text(text)


def repository(duse: str, folder: Path) -> None:
    """Under the published gate, whose deciding line is known beforehand."""
    folder.mkdir()
    write_trainer(folder, 1, 0, "chatter", 1)
    (folder / "duse.toml").write_text(
        f'command = "{sys.executable} train.py"\ntimeout_seconds = 900\ngate_rule = "published"'
    )
    commit = "git -c user.name=bench -c user.email=bench@example.com commit -qm start"
    subprocess.run(f"git init -q && git add -A && {commit}", shell=True, cwd=folder, check=True)
    subprocess.run([duse, "try", "-m", "baseline"], cwd=folder, check=True, capture_output=True)


def supervise(
    duse: str, folder: Path, number: int, seconds: int, megabytes: int, kind: str
) -> None:
    write_trainer(folder, seconds, megabytes, kind, 1)
    quiet = subprocess.DEVNULL
    command = [duse, "try", "-d", "optimizer", "-m", kind]
    ours = subprocess.Popen(command, cwd=folder, stdout=quiet, stderr=quiet)
    watch = WATCH_BY_HAND.format(pid=ours.pid, id=number)
    theirs = subprocess.Popen(watch, shell=True, cwd=folder, stdout=quiet, stderr=quiet)
    peak = 0
    while not os.waitid(os.P_PID, ours.pid, os.WEXITED | os.WNOWAIT | os.WNOHANG):
        status = Path(f"/proc/{ours.pid}/status").read_text()
        peak = int(status.partition("VmHWM:")[2].partition("kB")[0] or peak)
        time.sleep(0.05)
    user, system = Path(f"/proc/{ours.pid}/stat").read_text().rsplit(") ")[1].split()[11:13]
    if ours.wait() != 0:
        sys.exit("the experiment failed")
    share = (int(user) + int(system)) / os.sysconf("SC_CLK_TCK") / seconds
    usage = os.wait4(theirs.pid, 0)[2]
    by_hand = (usage.ru_utime + usage.ru_stime) / seconds
    print(f"| {megabytes} MB of {kind} | {share:.2%} | {peak / 1024:.0f} MB | {by_hand:.2%} |")


def abort_delay(duse: str, folder: Path) -> float:
    write_trainer(folder, 5, 0, "chatter", 2)
    command = [duse, "try", "-d", "optimizer", "-m", "worse", "--again", "--json"]
    record = json.loads(subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout)
    if not record.get("early_abort"):
        sys.exit("the run was not aborted")
    return time.time() - float((folder.parent / "decided").read_text())


def open_report(duse: str, root: Path, size: int) -> None:
    folder = root / str(size)
    write_memory(folder, size)
    records = json.loads((folder / "experiments.json").read_text())
    (folder / ".duse").mkdir()
    (folder / ".duse/edit.patch").write_text(" context\n-BATCH_SIZE = 64\n+BATCH_SIZE = 16\n" * 15)
    with_diffs = [record | {"patch": ".duse/edit.patch"} for record in records]
    (folder / "experiments.json").write_text(json.dumps(with_diffs))
    began = time.monotonic()
    subprocess.run([duse, "report"], cwd=folder, check=True, capture_output=True)
    written = time.monotonic()
    flags = "--headless --disable-gpu --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --user-data-dir=profile --screenshot"
    flags += " --no-sandbox" if os.geteuid() == 0 else ""
    browser = ["chromium", *flags.split(), "duse-report.html"]
    subprocess.run(browser, cwd=folder, check=True, capture_output=True)
    opened = time.monotonic() - written
    print(f"{size} records: written in {written - began:.2f} s, on screen in {opened:.2f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("duse", nargs="?", type=Path, default=Path("target/release/duse"))
    parser.add_argument("--seconds", type=int, default=300, help="the length of each run")
    args = parser.parse_args()
    duse = str(args.duse.resolve())
    with tempfile.TemporaryDirectory() as root:
        folder = Path(root, "lab")
        repository(duse, folder)
        print("| The trainer prints | duse's share of a core | Its memory | tail and grep |")
        for number, output in enumerate(
            [(0, "progress"), (1000, "chatter"), (1000, "progress")], 2
        ):
            supervise(duse, folder, number, args.seconds, *output)
        slowest = max(abort_delay(duse, folder) for _ in range(5))
        print(f"from the deciding line to the verdict, at worst: {slowest:.2f} s")
        for size in (1, 1, 10_000):
            with tempfile.TemporaryDirectory() as fresh:
                open_report(duse, Path(fresh), size)


if __name__ == "__main__":
    main()
