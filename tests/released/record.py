"""Has a released duse write a night and two searches, and prints their files as one JSON object.

Usage: python3 tests/released/record.py PATH/TO/duse > tests/released/VERSION.json

tests/cli/released.rs unpacks each such file, and goes on with it under today's duse.
"""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAINER = """SCALE={scale}
{before}
awk -v scale=$SCALE 'BEGIN {{ for (s = 0; s < 100; s += 10)
    printf "step %05d (%.1f%%) | loss: %.4f\\n", s, s, scale * (3 + 4 * exp(-s / 25)) }}'
{after}
printf -- '---\\nval_bpb: %s\\npeak_vram_mb: 2048\\n' $SCALE
"""
HANG = "if [ ! -e ../go ]; then touch ../hangs; sleep 600; fi"
EVALUATOR = """cd "$HOME/work/task"
if [ ! -e ../go ] && [ -e ../count ] && echo >> ../count && [ $(wc -l < ../count) -gt 3 ]; then
    touch ../hangs; sleep 600
fi
awk '{ sum += $3 } END { print "{\\"gen_time\\": " sum ", \\"base_time\\": 60}" }' "$1"
"""
AGENT = "cat > /dev/null; echo >> turns; printf '```c\\n#define A %s\\n```\\n' $(wc -l < turns)"


class Recorder:
    """A work folder and an environment like those of the tests."""

    def __init__(self, duse: Path, home: Path) -> None:
        self.work = home / "work"
        self.work.mkdir()
        (home / "bin").mkdir()
        (home / "bin/duse").symlink_to(duse)
        (home / "bin/nvidia-smi").write_text("#!/bin/sh\necho '0, GPU-0, Test card'\n")
        (home / "bin/nvidia-smi").chmod(0o755)
        self.env = {"PATH": f"{home}/bin:{os.environ['PATH']}", "HOME": str(home)}
        self.env["DUSE_LOCK_DIR"] = str(home)
        for role in ("AUTHOR", "COMMITTER"):
            self.env |= {f"GIT_{role}_NAME": "test", f"GIT_{role}_EMAIL": "test@example.com"}

    def write(self, name: str, text: str) -> None:
        (self.work / name).parent.mkdir(exist_ok=True)
        (self.work / name).write_text(text)

    def shell(self, script: str) -> None:
        command = ["sh", "-ec", script]
        subprocess.run(command, cwd=self.work, env=self.env, stdout=sys.stderr, check=True)

    def stop_when_it_hangs(self, script: str, how: signal.Signals) -> None:
        command = ["sh", "-c", script]
        duse = subprocess.Popen(command, cwd=self.work, env=self.env, stdout=sys.stderr)
        while not (self.work / "hangs").exists():
            time.sleep(0.05)
        time.sleep(1)
        duse.send_signal(how)
        duse.wait()
        (self.work / "hangs").unlink()

    def edit(self, scale: float, before: str = "", after: str = "") -> None:
        self.write("night/train.sh", TRAINER.format(scale=scale, before=before, after=after))

    def record_night(self) -> None:
        self.edit(1.0)
        self.shell(
            """cd night; git init -q -b main; duse init --command 'sh train.sh' --budget 4
            rm -r program.md .claude .agents; git add -A; git commit -qm start
            duse try -m baseline; duse try --repeat"""
        )
        for name, scale, before, after in [
            ("keep", 0.9, "", ""),
            ("discard", 0.91, "", ""),
            ("aborted", 1.5, "", "sleep 60"),
            ("crash", 0.8, "echo NameError: x; exit 1", ""),
        ]:
            self.edit(scale, before, after)
            self.shell(f"cd night; duse try -d optimizer -m {name}")
        self.shell(
            """cd night; duse pass attention -m 'no idea'
            duse rescue add --from 4 --mechanism 'a fast start' --reuse-signal 'early only'"""
        )
        for scale, how in [(0.85, signal.SIGINT), (0.7, signal.SIGKILL)]:
            self.edit(scale, after=HANG)
            self.stop_when_it_hangs(f"cd night; exec duse try -d schedule -m {how.name}", how)
        self.shell("cd night; git fast-export main > ../history")

    def record_searches(self) -> None:
        knobs = "#define A 3 // tune: 1 2 3\n#define B 3 // tune: 1 2 3\n"
        self.write("task/kernel.c", knobs)
        self.write("task/measure.sh", EVALUATOR)
        task = 'name = "sum"\nstarter = "kernel.c"\nevaluator = "sh measure.sh"\n'
        self.write("task/task.toml", task)
        self.write("agent.sh", AGENT)
        self.shell(
            "duse run task --dir written --agent 'sh agent.sh' --no-sandbox \
            --max-total-tasks 3 --max-concurrent 1 --initial-task-count 1; touch count"
        )
        self.stop_when_it_hangs("exec duse run task --dir tuned --seed 1", signal.SIGINT)

    def files(self) -> dict[str, str]:
        """Each file's text, with this folder and this host under fixed names."""
        found = {}
        for path in sorted(self.work.rglob("*")):
            is_gits = ".git" in path.parts and not path.name.startswith("duse-")
            if path.is_file() and not is_gits and path.name != "duse-index":
                text = path.read_text().replace(str(self.work), "@WORK@")
                host = f'"host":"{socket.gethostname()}"'
                found[str(path.relative_to(self.work))] = text.replace(host, '"host":"old"')
        return found


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        recorder = Recorder(Path(sys.argv[1]).resolve(), Path(home))
        recorder.record_night()
        recorder.record_searches()
        print(json.dumps(recorder.files(), indent=1))


if __name__ == "__main__":
    main()
