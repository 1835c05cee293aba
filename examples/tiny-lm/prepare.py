"""The data, the time budget and the evaluation. Experiments must not change this file."""

import math
import re
from collections.abc import Callable
from pydoc_data.topics import topics

TIME_BUDGET = 5  # seconds of training
MAX_CONTEXT = 16  # bytes that a model may look back

ALPHABET = " abcdefghijklmnopqrstuvwxyz.,"
VOCAB_SIZE = len(ALPHABET)
BLOCK = 200
EVERY_NTH_BLOCK = 60


def split() -> tuple[list[int], list[list[int]]]:
    """Python's own language reference, as one training text and blocks that are held out."""
    paragraphs = dict.fromkeys(part for topic in topics.values() for part in topic.split("\n\n"))
    text = re.sub(r"[^a-z.,]+", " ", " ".join(paragraphs).lower())
    tokens = [ALPHABET.index(letter) for letter in text]
    blocks = [tokens[start : start + BLOCK] for start in range(0, len(tokens), BLOCK)]
    training = [token for n, block in enumerate(blocks) if n % EVERY_NTH_BLOCK for token in block]
    return training, blocks[::EVERY_NTH_BLOCK]


TRAINING_TEXT, _HELD_OUT = split()


def evaluate_bpb(logits_after: Callable[[list[int]], list[float]]) -> float:
    """Bits per byte of the held-out text. The model gets the bytes before each position."""
    losses = []
    for block in _HELD_OUT:
        for position in range(MAX_CONTEXT, len(block)):
            logits = logits_after(block[position - MAX_CONTEXT : position])
            top = max(logits)
            total = sum(math.exp(logit - top) for logit in logits)
            losses.append(math.log(total) + top - logits[block[position]])
    return sum(losses) / len(losses) / math.log(2)
