#!/usr/bin/env python3
"""The size of duse's prompts on a C task that its own judge measures, with the scripted model."""

import argparse
import statistics
import tempfile
from pathlib import Path

import searches
from chat_server import Server
from kernel_space import TASKS, Task
from scripted_model import ScriptedModel


def prompt_sizes(duse: Path, flags: str, model: ScriptedModel) -> list[int]:
    flags += f" --max-total-tasks {model.replies + 1} --seed {model.seed}"
    flags += " --max-concurrent 2 --initial-task-count 3 --starter reference.c"
    with tempfile.TemporaryDirectory() as name, Server(model.answer) as server:
        ((folder := Path(name)) / "reference.c").write_text(model.task.reference)
        searches.run(searches.duse_command(duse, model.task.folder, server, flags), folder)
    return model.prompt_sizes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duse", type=Path, default=Path("target/release/duse"))
    parser.add_argument("--before", type=Path, help="an earlier duse to compare with")
    parser.add_argument("--task", choices=TASKS, default=TASKS[0])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--replies", type=int, default=15)
    parser.add_argument("--reply-seconds", type=float, default=4, help="leaves time for trials")
    args = parser.parse_args()
    arms = {"before": (args.before, "")} if args.before else {}
    arms |= {"tuned": (args.duse, ""), "published": (args.duse, "--no-tune")}
    print("| Search | Prompts with a parent | Median (bytes) | Largest (bytes) |")
    for name, (duse, flags) in arms.items():
        sizes = []
        for seed in range(1, args.seeds + 1):
            model = ScriptedModel(Task(args.task), seed, args.replies, args.reply_seconds)
            sizes += prompt_sizes(duse, flags, model)
        median = statistics.median(sizes)
        print(f"| {name} | {len(sizes)} | {median:.0f} | {max(sizes)} |", flush=True)


if __name__ == "__main__":
    main()
