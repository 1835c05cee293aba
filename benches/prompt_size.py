#!/usr/bin/env python3
"""The size of duse's prompts on a C task that its own judge measures, with the scripted model."""

import argparse
import os
import re
import shutil
import statistics
import tempfile
from pathlib import Path

import searches
from chat_server import Server
from kernel_space import TASKS, Task
from scripted_model import ScriptedModel


def prompts(duse: Path, flags: str, model: ScriptedModel, is_earlier: bool) -> list[bytes]:
    flags += f" --max-total-tasks {model.replies + 1} --seed {model.seed}"
    flags += " --max-concurrent 2 --initial-task-count 3 --starter task/reference.c"
    with tempfile.TemporaryDirectory() as name, Server(model.answer) as server:
        settings = shutil.copytree(model.task.folder, Path(name) / "task") / "task.toml"
        if is_earlier:
            # A duse without a diagnosis does not know this key.
            settings.write_text(re.sub(r"(?m)^flops = .*\n", "", settings.read_text()))
        searches.run(searches.duse_command(duse, Path("task"), server, flags), Path(name))
    return model.prompts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--duse", type=Path, default=Path("target/release/duse"))
    parser.add_argument("--before", type=Path, help="an earlier duse to compare with")
    parser.add_argument("--task", choices=TASKS, default=TASKS[0])
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--replies", type=int, default=15)
    parser.add_argument("--reply-seconds", type=float, default=4, help="leaves time for trials")
    args = parser.parse_args()
    arms = {"before": (args.before, "")} if args.before else {}
    arms |= {"tuned": (args.duse, ""), "published": (args.duse, "--no-tune")}
    print("| Search | Prompts | Median (bytes) | Largest | Median without the shared start |")
    for name, (duse, flags) in arms.items():
        sizes, changing = list[int](), list[int]()
        for seed in range(1, args.seeds + 1):
            model = ScriptedModel(Task(args.task), seed, args.replies, args.reply_seconds)
            own = prompts(duse, flags, model, name == "before")
            sizes += map(len, own)
            changing += (len(prompt) - len(os.path.commonprefix(own)) for prompt in own)
        figures = len(sizes), statistics.median(sizes), max(sizes), statistics.median(changing)
        print(f"| {name} |", " | ".join(f"{figure:.0f}" for figure in figures), "|", flush=True)


if __name__ == "__main__":
    main()
