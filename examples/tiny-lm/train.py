"""A character-level language model in plain Python, trained for a fixed time on one CPU core.

Each of the last CONTEXT bytes selects a vector from its own table. Their sum passes through an
activation and one linear layer, which gives the logits of the next byte.
"""

import json
import math
import os
import random
import sys
import time
from operator import mul
from pathlib import Path

from prepare import MAX_CONTEXT, TIME_BUDGET, TRAINING_TEXT, VOCAB_SIZE, evaluate_bpb

SEED = 1
CONTEXT = 2  # tune: 1 2 3 4 6 8 (bytes that the model sees, at most MAX_CONTEXT)
WIDTH = 16  # tune: 8 12 16 24 32 48 64
LEAK = 0.0  # tune: 0.0 0.03 0.1 0.3 (the activation's slope below zero)
DROPOUT = 0.0  # tune: 0.0 0.05 0.1 0.2
EMBEDDING_STD = 0.1  # tune: 0.01 0.03 0.1 0.3 1.0
HEAD_STD = 0.1  # tune: 0.01 0.03 0.1 0.3 1.0
BATCH_SIZE = 64  # tune: 4 8 16 32 64 128 256
EMBEDDING_LR = 1.0  # tune: 0.25 0.5 1.0 2.0 4.0 8.0 16.0
HEAD_LR = 0.3  # tune: 0.03 0.1 0.3 0.6 1.0 2.0
MOMENTUM = 0.0  # tune: 0.0 0.5 0.9 (of the head)
WEIGHT_DECAY = 0.0  # tune: 0.0 0.0001 0.001 0.01 (of the head)
WARMUP_RATIO = 0.0  # tune: 0.0 0.02 0.1 0.2
WARMDOWN_RATIO = 0.1  # tune: 0.0 0.1 0.3 0.5 0.7 1.0

Vector = list[float]
random.seed(SEED)


def matrix(std: float) -> list[Vector]:
    return [[random.gauss(0, std) for _ in range(WIDTH)] for _ in range(VOCAB_SIZE)]


tables = [matrix(EMBEDDING_STD) for _ in range(CONTEXT)]
head, velocity = matrix(HEAD_STD), matrix(0)


def forward(context: list[int], dropout: float) -> tuple[Vector, Vector, Vector]:
    """The logits, the hidden vector, and the activation's slope at each of its elements."""
    rows = [table[token] for table, token in zip(tables, context[-CONTEXT:], strict=True)]
    summed = list(map(sum, zip(*rows, strict=True)))
    slopes = [1.0 if value > 0 else LEAK for value in summed]
    if dropout:
        slopes = [slope * (random.random() > dropout) / (1 - dropout) for slope in slopes]
    hidden = list(map(mul, summed, slopes))
    return [sum(map(mul, weights, hidden)) for weights in head], hidden, slopes


def train_step(lr_multiplier: float) -> float:
    head_columns = list(zip(*head, strict=True))
    embedding_rate = EMBEDDING_LR * lr_multiplier / BATCH_SIZE
    hiddens, errors, loss = [], [], 0.0
    for _ in range(BATCH_SIZE):
        position = random.randrange(MAX_CONTEXT, len(TRAINING_TEXT))
        context, target = TRAINING_TEXT[position - CONTEXT : position], TRAINING_TEXT[position]
        logits, hidden, slopes = forward(context, DROPOUT)
        top = max(logits)
        weights = [math.exp(logit - top) for logit in logits]
        total = sum(weights)
        loss += (math.log(total) + top - logits[target]) / BATCH_SIZE
        error = [weight / total for weight in weights]
        error[target] -= 1
        update = [
            slope and embedding_rate * slope * sum(map(mul, column, error))
            for column, slope in zip(head_columns, slopes, strict=True)
        ]
        for table, token in zip(tables, context, strict=True):
            table[token] = [old - change for old, change in zip(table[token], update, strict=True)]
        hiddens.append(hidden)
        errors.append(error)

    head_rate = HEAD_LR * lr_multiplier
    hidden_columns = list(zip(*hiddens, strict=True))
    for row, speed, row_errors in zip(head, velocity, zip(*errors, strict=True), strict=True):
        for index, column in enumerate(hidden_columns):
            gradient = sum(map(mul, row_errors, column)) / BATCH_SIZE + WEIGHT_DECAY * row[index]
            speed[index] = MOMENTUM * speed[index] + (1 - MOMENTUM) * gradient
            row[index] -= head_rate * speed[index]
    return loss


def lr_multiplier(progress: float) -> float:
    rising = (progress + 0.001) / WARMUP_RATIO if WARMUP_RATIO else 1.0
    falling = (1 - progress) / WARMDOWN_RATIO if WARMDOWN_RATIO else 1.0
    return min(1.0, rising, falling)


def main() -> None:
    print(f"Time budget: {TIME_BUDGET}s")
    began = time.monotonic()
    # The printed loss averages about the last 3,000 bytes, whatever the batch size.
    decay = math.exp(-BATCH_SIZE / 3000)
    step, smooth_loss = 0, 0.0
    while (spent := time.monotonic() - began) < TIME_BUDGET:
        multiplier = lr_multiplier(spent / TIME_BUDGET)
        loss = train_step(multiplier)
        if not loss < 100:
            print("FAIL")
            sys.exit(1)
        smooth_loss = decay * smooth_loss + (1 - decay) * loss
        print(
            f"\rstep {step:05d} ({100 * spent / TIME_BUDGET:.1f}%)"
            f" | loss: {smooth_loss / (1 - decay ** (step + 1)):.6f} | lrm: {multiplier:.2f}"
            f" | remaining: {TIME_BUDGET - spent:.0f}s    ",
            end="",
            flush=True,
        )
        step += 1

    val_bpb = evaluate_bpb(lambda context: forward(context, dropout=0)[0])
    if folder := os.environ.get("DUSE_ARTIFACTS"):
        Path(folder, "checkpoint.json").write_text(json.dumps({"tables": tables, "head": head}))
    print("\n---")
    print(f"val_bpb:          {val_bpb:.6f}")
    print(f"training_seconds: {spent:.1f}")
    print(f"total_seconds:    {time.monotonic() - began:.1f}")
    print(f"num_steps:        {step}")
    print(f"num_params:       {(CONTEXT + 1) * VOCAB_SIZE * WIDTH}")


if __name__ == "__main__":
    main()
