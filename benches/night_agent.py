"""A scripted agent for the CPU example. It edits train.py, and never sees a result.

Idea n of a seed is drawn alike for every procedure, and applies to the file as it then is. As in
the best-known public night, 80 of 125 ideas change one constant. The constant is drawn evenly,
goes up or down with equal chance, and moves by a factor between 1.3 and 3. The other ideas rewrite
one line, drawn evenly from REWRITES, and one in ten of those has a misspelt name. An edit that the
agent has made before is drawn again.

Usage: night_agent.py JOURNAL SEED SECONDS
"""

import math
import random
import re
import sys
import time
from pathlib import Path

# The dimension, the value that follows zero, and the largest value.
CONSTANTS = {
    "CONTEXT": ("attention", 1, 16),
    "WIDTH": ("architecture", 1, 256),
    "LEAK": ("architecture", 0.1, 1),
    "DROPOUT": ("regularization", 0.05, 0.5),
    "EMBEDDING_STD": ("initialization", 0.1, 10),
    "HEAD_STD": ("initialization", 0.1, 10),
    "BATCH_SIZE": ("batching", 1, 1024),
    "EMBEDDING_LR": ("optimizer", 1.0, 100),
    "HEAD_LR": ("optimizer", 0.3, 100),
    "MOMENTUM": ("optimizer", 0.5, 0.95),
    "WEIGHT_DECAY": ("regularization", 0.001, 1),
    "WARMUP_RATIO": ("schedule", 0.05, 0.5),
    "WARMDOWN_RATIO": ("schedule", 0.1, 1),
}
SCHEDULE = r"return .*rising, falling.*"
LOGITS = r"return .*, hidden, slopes"
HEAD_STEP = r"row\[index\] -= .*"
# The dimension and the change, the line, what it becomes, and the usual size of its X.
REWRITES = [
    ("schedule: a floor of X", SCHEDULE, "return max(X, min(1.0, rising, falling))", 0.1),
    ("schedule: to the power X", SCHEDULE, "return min(1.0, rising, falling) ** X", 1.0),
    (
        "schedule: inverse decay by X",
        SCHEDULE,
        "return min(1.0, rising, falling) / (1 + X * progress)",
        2.0,
    ),
    (
        "regularization: label smoothing of X",
        r"error = \[.*",
        "error = [w / total + X * ((n == target) - 1 / VOCAB_SIZE) for n, w in enumerate(weights)]",
        0.05,
    ),
    (
        "regularization: embeddings decay by X",
        r"table\[token\] = .*",
        "table[token] = [(1 - X) * old - change for old, change in zip(table[token], update)]",
        0.0003,
    ),
    (
        "architecture: a hidden bias of X",
        r"summed = .*",
        "summed = [sum(column) + X for column in zip(*rows)]",
        0.1,
    ),
    (
        "normalization: hidden vector times X",
        r"summed = .*",
        "summed = [X * sum(column) for column in zip(*rows)]",
        1.0,
    ),
    (
        "normalization: logits capped at X",
        LOGITS,
        "return [X * math.tanh(sum(map(mul, w, hidden)) / X) for w in head], hidden, slopes",
        15.0,
    ),
    (
        "optimizer: the head's step clipped at X",
        HEAD_STEP,
        "row[index] -= head_rate * max(-X, min(X, speed[index]))",
        0.05,
    ),
    (
        "optimizer: sign steps of X for the head",
        HEAD_STEP,
        "row[index] -= head_rate * math.copysign(X, speed[index])",
        0.02,
    ),
    (
        "initialization: uniform within X deviations",
        r"return \[\[.*",
        "return [[std * random.uniform(-X, X) for _ in range(WIDTH)] for _ in range(VOCAB_SIZE)]",
        1.7,
    ),
]


def with_constant(source: str, name: str, value: object) -> str:
    return re.sub(rf"(?m)^{name} = \S+", f"{name} = {value}", source)


def change_constant(source: str, rng: random.Random) -> tuple[str, str]:
    name = rng.choice(list(CONSTANTS))
    dimension, first, most = CONSTANTS[name]
    [old] = re.findall(rf"(?m)^{name} = (\S+)", source)
    factor = math.exp(rng.uniform(math.log(1.3), math.log(3)) * rng.choice([-1, 1]))
    size = min((float(old) or first) * factor, most)
    new = max(round(size), 1) if isinstance(first, int) else float(f"{size:.2g}")
    return with_constant(source, name, new), f"{dimension}: {name} {old} to {new}"


def rewrite_line(source: str, rng: random.Random) -> tuple[str, str]:
    change, line, new, usual = rng.choice(REWRITES)
    size = f"{usual * 3 ** rng.uniform(-1, 1):.2g}"
    new = new.replace("X", "misspelt" if rng.random() < 0.1 else size)
    return re.sub(line, new, source), change.replace("X", size)


def main() -> None:
    journal, seed, seconds = Path(sys.argv[1]), sys.argv[2], float(sys.argv[3])
    ends = time.monotonic() + seconds
    sys.stdin.read()
    source, made = Path("train.py").read_text(), journal.read_text().splitlines()
    rng = random.Random(f"{seed} {len(made)}")
    draw = change_constant if rng.random() < 80 / 125 else rewrite_line
    edited, change = draw(source, rng)
    while edited == source or change in made:
        edited, change = rng.choice([draw, rewrite_line])(source, rng)
    time.sleep(max(0, ends - time.monotonic()))
    journal.write_text("\n".join([*made, change]))
    Path("train.py").write_text(edited)
    print(change)


if __name__ == "__main__":
    main()
