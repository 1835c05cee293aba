"""A stand-in for a model that writes C kernels. It knows no times, and reads only the parent.

Its random numbers depend only on the task, the seed and the number of the reply.
"""

import random
import re
import time

from chat_server import Messages
from kernel_space import Constants, Structure, Task, constants_of, with_constants, without_knobs

CONSTANT_SHARE = 0.25
# The shares of rewrites that have no knobs, and of their inherited constants that are guessed anew.
FORGETFUL_SHARE, GUESSED_SHARE = 0.1, 0.3
MISTAKE_SHARE = 0.15
REPAIRED_SHARE = 0.8
# The weight of a structure by how many places it lies beyond the parent's.
STEP_WEIGHTS = {1: 8, 2: 4, 3: 2}
OTHER_WEIGHT = 1
# The values that textbooks and well-known kernels use, chosen before any was measured.
USUAL = {
    "BLOCK": "512 1024",
    "BLOCK_K": "64 128 256",
    "BLOCK_M": "32 64",
    "BLOCK_N": "64 128 256",
    "CHAINS": "2 4",
    "DEGREE": "5 6",
    "OUTER": "rows_of_c columns_of_c",
    "PARTS": "8 16 32",
    "PREFETCH": "0 64 256",
    "ROWS": "4 6",
    "STEPS": "1 4",
    "STRIPS": "8 16",
    "UNROLL": "1 4",
    "VECTORS": "2",
    "WIDTH": "16 32",
}
# look-up.awk fails a kernel with this line, as a compiler would.
MISTAKE = "#include <imintrin.h>\n"
PARENT_HEADING = re.compile(r"^# (The kernel to improve|Current Program)$", re.MULTILINE)
BLOCK = re.compile(r"^```\w*\n(.*?)^```", re.MULTILINE | re.DOTALL)


def guesses(structure: Structure, parent: Constants) -> list[Constants]:
    """The parent's values where the structure takes them, and the usual ones for the rest."""
    choices = {
        name: [parent[name]]
        if parent.get(name) in values
        else [value for value in USUAL[name].split() if value in values]
        for name, values in structure.knobs.items()
    }
    return structure.configurations(choices) or guesses(structure, {})


def with_other_constants(structure: Structure, parent: Constants, rng: random.Random) -> Constants:
    """Moves one or two constants to a neighbouring value."""
    while True:
        constants = dict(parent)
        for name in rng.sample(list(parent), rng.choice([1, 2])):
            values = structure.knobs[name]
            place = values.index(parent[name])
            constants[name] = rng.choice([v for i, v in enumerate(values) if abs(i - place) == 1])
        if structure.allows(constants):
            return constants


def first_block(text: str) -> str:
    return BLOCK.findall(text)[0].strip() + "\n"


class ScriptedModel:
    """Gives `replies` replies, repairs included, and at once refuses any further request."""

    def __init__(
        self,
        task: Task,
        seed: int,
        replies: int,
        median_seconds: float,
        constant_share: float = CONSTANT_SHARE,
    ) -> None:
        self.task, self.seed, self.replies = task, seed, replies
        self.median_seconds, self.constant_share = median_seconds, constant_share
        self.answered: list[int] = []
        # The prompts that have a parent and ask for no repair.
        self.prompts: list[bytes] = []

    def answer(self, number: int, messages: Messages) -> str | None:
        if number >= self.replies:
            return None
        rng = random.Random(f"{self.task.name} {self.seed} {number}")
        time.sleep(self.median_seconds * rng.lognormvariate(0, 0.5))
        prompt = "".join(message["content"] for message in messages)
        own = [first_block(m["content"]) for m in messages if m["role"] == "assistant"]
        heading = PARENT_HEADING.search(prompt)
        parent = first_block(prompt[heading.end() :]) if heading else self.task.reference
        if heading and not own:
            self.prompts.append(prompt.encode())
        # A reply that failed without a mistake in its text is given up for a new attempt.
        if own and MISTAKE in own[-1]:
            parent = own[-1]
        change, code = self.improve(parent, number, rng)
        self.answered.append(number)
        return f"Change: {change}\n\n```c\n{code}```\n"

    def improve(self, parent: str, number: int, rng: random.Random) -> tuple[str, str]:
        structure, constants = self.task.structure_of(parent), constants_of(parent)
        kind, luck = rng.random(), rng.random()
        if MISTAKE in parent:
            repaired = parent.replace(MISTAKE, "")
            return structure.summary, repaired if luck < REPAIRED_SHARE else parent
        if constants and kind < self.constant_share:
            changed = with_other_constants(structure, constants, rng)
            news = [f"{name} = {new}" for name, new in changed.items() if new != constants[name]]
            return ", ".join(news), with_constants(parent, changed)
        place = self.task.structures.index
        others = [other for other in self.task.structures[1:] if other != structure]
        weights = [STEP_WEIGHTS.get(place(o) - place(structure), OTHER_WEIGHT) for o in others]
        [chosen] = rng.choices(others, weights)
        is_forgetful = rng.random() < FORGETFUL_SHARE
        kept = {name: value for name, value in constants.items() if rng.random() >= GUESSED_SHARE}
        code = chosen.code(rng.choice(guesses(chosen, kept)))
        code = without_knobs(code) if is_forgetful else code
        # No two rewrites by a real model have the same text, so no search may take them for one.
        code += f"\nenum {{ draft_{number} }};\n"
        return chosen.summary, code + MISTAKE * (luck < MISTAKE_SHARE)
