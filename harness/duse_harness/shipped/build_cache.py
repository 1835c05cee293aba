"""A cache for a kernel's compiler runs, so that it is built once and not in every process."""

import contextlib
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import ModuleType
from typing import Any

COMPILER = r"(.*-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+|icx|icpx|nvcc|hipcc)(-[\d.]+)?"


def compiler_words(command: Any) -> list[str]:
    """Gives the words of a single compiler command that names its output, or none."""
    if isinstance(command, str):
        words = [] if re.search(r"[|&;<>$`\n]", command) else shlex.split(command)
    else:
        words = [os.fsdecode(word) for word in command] if isinstance(command, list | tuple) else []
    return words if "-o" in words[:-1] and re.fullmatch(COMPILER, Path(words[0]).name) else []


def cache_entry(source: str, words: list[str], output: Path, options: dict[str, Any]) -> Path:
    """Names a build by its kernel, its inputs and this processor, and by no temporary name."""
    with open("/proc/cpuinfo") as file:
        processor = re.findall(r"(?m)^(?:model name|flags|Features|CPU part).*", file.read(8192))
    parts: list[object] = [source, processor, options.get("input")]
    temporary, folder = tempfile.gettempdir(), Path(options.get("cwd") or "")
    for word in words[1:]:
        if folder / word != output:
            is_file = os.path.isfile(folder / word)
            parts.append(
                (folder / word).read_bytes() if is_file else re.sub(f"{temporary}/[^/]*", "", word)
            )
    # A folder that the kernel made may hold headers that it wrote.
    if output.absolute().parent.parent == Path(temporary):
        parts += [own.read_bytes() for own in sorted(output.parent.glob("*.h*")) if own.is_file()]
    root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    key = hashlib.sha256(repr([Path(words[0]).name, parts]).encode()).hexdigest()
    return root / "duse" / "kernels" / key


def with_cached_builds(source: str) -> dict[str, ModuleType]:
    """Gives the `subprocess` and `os` for a kernel to import. Other code keeps the real ones."""

    def run(command: Any, *others: Any, **options: Any) -> "subprocess.CompletedProcess[Any]":
        if others or options.get("stdin") or not (words := compiler_words(command)):
            return subprocess.run(command, *others, **options)
        output = Path(options.get("cwd") or "", words[words.index("-o") + 1])
        if output.is_symlink() or (output.exists() and not output.is_file()):
            return subprocess.run(command, **options)
        entry = cache_entry(source, words, output, options)
        if os.path.isfile(entry):
            # A library that is loaded already must not be written to.
            output.unlink(missing_ok=True)
            shutil.copy(entry, output)
            nothing = "" if options.get("text") or options.get("universal_newlines") else b""
            return subprocess.CompletedProcess(command, 0, nothing, nothing)
        done = subprocess.run(command, **options)
        # Where the cache cannot be written, the next process builds again.
        with contextlib.suppress(OSError):
            if done.returncode == 0:
                entry.parent.mkdir(parents=True, exist_ok=True)
                os.replace(shutil.copy(output, entry.with_suffix(f".{os.getpid()}")), entry)
        return done

    def call(command: Any, **options: Any) -> int:
        return run(command, **options).returncode

    def check_output(command: Any, **options: Any) -> Any:
        return run(command, stdout=subprocess.PIPE, check=True, **options).stdout

    replacements: dict[ModuleType, dict[str, Any]] = {
        subprocess: {
            "run": run,
            "call": call,
            "check_call": lambda command, **options: call(command, check=True, **options),
            "check_output": check_output,
        },
        os: {"system": lambda command: call(command, shell=True) << 8},
    }
    copies = {module.__name__: ModuleType(module.__name__) for module in replacements}
    for module, replaced in replacements.items():
        vars(copies[module.__name__]).update(vars(module) | replaced)
    return copies
