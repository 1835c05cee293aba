#!/usr/bin/env python3
"""How busy duse and OpenEvolve keep eight slots, against one scripted server. Needs OpenEvolve."""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

SLOTS = 8
TASKS = 200
MEDIAN_SECONDS = 1.0
MEASURE = """awk '{ print "{\\"gen_time\\": " $3 "}" }' "$1"\n"""
EVALUATE = "def evaluate(path): return {'combined_score': -int(open(path).read().split()[-1])}\n"


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.numbers = itertools.count()
        self.spans: list[tuple[float, float]] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def busy_share(self) -> float:
        """From when every slot has started to the last request, after which the slots drain."""
        starts = sorted(began for began, _ in self.spans)
        first, last = starts[SLOTS - 1], starts[-1]
        busy = sum(max(0, min(ended, last) - max(began, first)) for began, ended in self.spans)
        return busy / (SLOTS * (last - first))


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_POST(self) -> None:
        began, number = time.monotonic(), next(self.server.numbers)
        self.rfile.read(int(self.headers["content-length"]))
        time.sleep(MEDIAN_SECONDS * random.Random(number).lognormvariate(0, 1))
        message = {"role": "assistant", "content": f"```python\ncost = {1000 - number}\n```"}
        body = json.dumps({"choices": [{"message": message, "finish_reason": "stop"}]}).encode()
        self.server.spans.append((began, time.monotonic()))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object, **__: object) -> None:
        pass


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


def measure(name: str, command: list[str], folder: Path, server: Server) -> None:
    environment = {"PATH": os.environ["PATH"], "HOME": str(folder)}
    quiet = subprocess.DEVNULL
    search = subprocess.Popen(command, cwd=folder, env=environment, stdout=quiet, stderr=quiet)
    samples = []
    while search.poll() is None:
        samples.append(resident_mb(search.pid))
        time.sleep(0.5)
    if search.returncode or len(server.spans) < TASKS:
        sys.exit(f"{name} failed after {len(server.spans)} requests")
    own, whole = map(max, zip(*samples, strict=True))
    print(f"| {name} | {server.busy_share():.1%} | {own:.0f} MB | {whole:.0f} MB |", flush=True)


def run_duse(duse: Path, folder: Path, server: Server) -> None:
    (folder / "task.toml").write_text('name = "cost"\nevaluator = "sh measure.sh"\n')
    (folder / "measure.sh").write_text(MEASURE)
    flags = f"--model scripted --base-url {server.url} --max-total-tasks {TASKS}"
    measure("duse", [str(duse), "run", ".", *flags.split()], folder, server)


def run_openevolve(folder: Path, server: Server) -> None:
    config = {
        "max_iterations": TASKS,
        "diff_based_evolution": False,
        "llm": {"primary_model": "scripted", "api_base": server.url, "api_key": "none"},
        "evaluator": {"parallel_evaluations": SLOTS, "cascade_evaluation": False},
    }
    (folder / "config.yaml").write_text(json.dumps(config))
    (folder / "first.py").write_text("cost = 2000\n")
    (folder / "evaluate.py").write_text(EVALUATE)
    program = str(Path(sys.executable).with_name("openevolve-run"))
    command = [program, "first.py", "evaluate.py", "--config", "config.yaml"]
    measure("OpenEvolve", command, folder, server)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("duse", nargs="?", type=Path, default=Path("target/release/duse"))
    duse = parser.parse_args().duse.resolve()
    print("| | Slots busy | The controller's memory | With its children |")
    with tempfile.TemporaryDirectory() as ours, tempfile.TemporaryDirectory() as theirs:
        run_duse(duse, Path(ours), Server())
        run_openevolve(Path(theirs), Server())


if __name__ == "__main__":
    main()
