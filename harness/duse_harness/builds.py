"""The C and C++ that a candidate compiles as it loads, compiled again for a report on its loops."""

import contextlib
import os
import shlex
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .shipped.build_cache import compiler_words

SUFFIXES = (".c", ".cc", ".cpp", ".cxx")
# The seconds of processor time that a report may take.
LONGEST_REPORT = 5
# A shorter line of C may stand anywhere in a Python file by chance.
SHORTEST_ANCHOR = 12


@dataclass
class Compilation:
    # The compiler and its flags, without the source and the output.
    command: list[str]
    source: str


def compilation_of(command: Any, options: dict[str, Any]) -> Compilation | None:
    """Reads a call of `subprocess` that compiles one source."""
    if not (words := compiler_words(command)):
        return None
    del words[words.index("-o") : words.index("-o") + 2]
    if len(sources := [own for own in words if own == "-" or own.endswith(SUFFIXES)]) != 1:
        return None
    words.remove(name := sources[0])
    if name == "-":
        return Compilation(words, os.fsdecode(options["input"]))
    file = Path(options.get("cwd") or "", name).absolute()
    language = [] if name.endswith(".c") else ["-x", "c++"]
    return Compilation([*words, "-iquote", str(file.parent), *language], file.read_text())


@contextlib.contextmanager
def noting_compilations() -> Iterator[list[Compilation]]:
    """Gives a list of the compilations that succeed meanwhile. They run as they were asked for."""
    found: list[Compilation] = []

    def noting(start: Callable[..., Any]) -> Callable[..., Any]:
        def start_and_note(*arguments: Any, **options: Any) -> Any:
            result = start(*arguments, **options)
            with contextlib.suppress(Exception):
                has_failed = getattr(result, "returncode", result)
                if not has_failed and (own := compilation_of(arguments[0], options)):
                    found.append(own)
            return result

        return start_and_note

    # `check_call` and `check_output` go through the first two.
    starters = [(subprocess, "run"), (subprocess, "call"), (os, "system")]
    originals = [(module, name, getattr(module, name)) for module, name in starters]
    for module, name, original in originals:
        setattr(module, name, noting(original))
    try:
        yield found
    finally:
        for module, name, original in originals:
            setattr(module, name, original)


def renumbered(source: str, python: str) -> str | None:
    """Gives C source the line numbers that it has in the Python file, if it is found there."""
    # An f-string doubles its braces.
    plain = str.maketrans("", "", "{}")
    places, lines = python.translate(plain).split("\n"), source.split("\n")
    shifts = {}
    for index, line in enumerate(lines):
        if len(text := line.translate(plain).strip()) >= SHORTEST_ANCHOR:
            numbers = [number for number, place in enumerate(places, 1) if text in place]
            if len(numbers) == 1:
                shifts[index] = numbers[0] - index
    if not shifts:
        return None
    shift, parts = next(iter(shifts.values())), []
    for index, line in enumerate(lines):
        shift = shifts.get(index, shift)
        if not (index and lines[index - 1].endswith("\\")):
            parts.append(f"#line {max(index + shift, 1)}")
        parts.append(line)
    return "\n".join(parts)


def write_report(found: list[Compilation], python: str, file: Path, flags: list[list[str]]) -> None:
    """Compiles the longest source as `file`, with the first of the `flags` that its compiler takes.
    They name the report's files."""
    longest = max(reversed(found), key=lambda own: len(own.source), default=None)
    if not longest or not (source := renumbered(longest.source, python)):
        return
    file.write_text(source)
    for own in flags:
        # Under link-time optimisation no code would be made.
        words = [*longest.command, *own, "-fno-lto", "-w", "-S", f"./{file.name}", "-o", os.devnull]
        line, quiet = f"ulimit -t {LONGEST_REPORT}; exec {shlex.join(words)}", subprocess.DEVNULL
        if subprocess.call(line, shell=True, cwd=file.parent, stdout=quiet, stderr=quiet) == 0:
            return
