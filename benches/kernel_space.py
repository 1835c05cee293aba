"""The kernels that the scripted model can write: the files in structures/, at any constants."""

import itertools
import math
import re
from dataclasses import dataclass
from pathlib import Path

import tomllib

STRUCTURES = Path(__file__).resolve().with_name("structures")
EXAMPLES = STRUCTURES.parents[1] / "examples"
TASKS = ["matmul", "softmax"]
KNOB = re.compile(r"^#define (\w+) (\w+) +// (tune|could be): (.*)$", re.MULTILINE)
CONDITION = re.compile(r"^// tune-if: (\w+) \* (\w+) <= (\d+)$", re.MULTILINE)
INCLUDE = re.compile(r'^#include "(.*)"\n', re.MULTILINE)

Constants = dict[str, str]


def with_headers(file: Path) -> str:
    """A reply is one file, so the headers that the structures share are written into it."""
    return INCLUDE.sub(lambda line: with_headers(file.parent / line[1]), file.read_text())


def constants_of(code: str) -> Constants:
    return {name: value for name, value, *_ in KNOB.findall(code)}


def with_constants(code: str, constants: Constants) -> str:
    return KNOB.sub(lambda k: f"#define {k[1]} {constants[k[1]]} // {k[3]}: {k[4]}", code)


def without_knobs(code: str) -> str:
    """The same kernel, with comments that mean nothing to a tuner."""
    return code.replace("// tune:", "// could be:").replace("// tune-if:", "// It needs")


def key_of(code: str) -> str:
    """As in look-up.awk."""
    return " ".join([code.partition("\n")[0], *constants_of(code).values()])


@dataclass
class Structure:
    name: str
    source: str

    @property
    def heading(self) -> str:
        return self.source.partition("\n")[0]

    @property
    def summary(self) -> str:
        return self.heading.removeprefix("// ").removesuffix(".")

    @property
    def knobs(self) -> dict[str, list[str]]:
        return {name: values.split() for name, *_, values in KNOB.findall(self.source)}

    def allows(self, constants: Constants) -> bool:
        conditions = CONDITION.findall(self.source)
        return all(int(constants[a]) * int(constants[b]) <= int(most) for a, b, most in conditions)

    def configurations(self, choices: dict[str, list[str]] | None = None) -> list[Constants]:
        """Those that meet the conditions, with the values of `choices` or else of the knobs."""
        choices = choices or self.knobs
        every = itertools.product(*choices.values())
        return list(filter(self.allows, (dict(zip(choices, one, strict=True)) for one in every)))

    def code(self, constants: Constants) -> str:
        return with_constants(self.source, constants)


class Task:
    """One of duse's examples. Its structures go from the reference to the most elaborate."""

    def __init__(self, name: str) -> None:
        self.name, self.folder = name, EXAMPLES / name
        settings = tomllib.loads((self.folder / "task.toml").read_text())
        self.description: str = settings["description"]
        self.sizes: dict[str, int] = settings["sizes"]
        buffers = settings["inputs"] + settings["outputs"]
        self.lengths = [math.prod(self.sizes[n] for n in buffer["shape"]) for buffer in buffers]
        files = [self.folder / "reference.c", *sorted((STRUCTURES / name).glob("*.c"))]
        self.structures = [Structure(file.stem, with_headers(file)) for file in files]
        self.reference = self.structures[0].source

    def kernels(self) -> list[str]:
        return [s.code(constants) for s in self.structures for constants in s.configurations()]

    def structure_of(self, code: str) -> Structure:
        return {s.heading: s for s in self.structures}[code.partition("\n")[0]]
