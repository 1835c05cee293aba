"""Makes Python import the code of a device's checkout, where an install names the user's folder.

duse puts this module on PYTHONPATH. It also notes the code that is read from that folder all the
same, and then hands over to any other sitecustomize. It runs in the trainer's Python, from 3.8 on.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import module_from_spec, spec_from_file_location

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType
    from typing import Any

HERE = os.path.dirname(os.path.abspath(__file__))
with open(os.path.join(HERE, "roots"), "rb") as roots:
    USER_ROOT, OWN_ROOT = os.fsdecode(roots.read()).split("\0")

# Only these are looked at, so that a loader which opens millions of samples is not slowed.
CODE = (".py", ".pyc", ".sh", ".cu", ".yaml", ".yml", ".toml", ".ini", ".cfg", ".gin", ".json")

real_folders: dict[str, str] = {}
noted: set[str] = set()


def resolve(path: str) -> str:
    """The path without links. Each folder is resolved once."""
    folder, name = os.path.split(os.path.abspath(path))
    if folder not in real_folders:
        real_folders[folder] = os.path.realpath(folder)
    path = os.path.join(real_folders[folder], name)
    return os.path.realpath(path) if os.path.islink(path) else path


def foreign(path: str) -> str | None:
    """The path from the user's root, if it lies there and the checkout does not share it."""
    real = resolve(path)
    if not (real + os.sep).startswith(USER_ROOT + os.sep):
        return None
    inside = real[len(USER_ROOT) + 1 :]
    if inside.split(os.sep)[0] == ".git" or resolve(os.path.join(OWN_ROOT, inside)) == real:
        return None
    return inside


def redirect(path: str) -> str:
    inside = foreign(path) if isinstance(path, str) and os.path.isabs(path) else None
    return path if inside is None else os.path.normpath(os.path.join(OWN_ROOT, inside))


class CheckoutFinder:
    """Asks the other finders, and moves what they find in the user's folder to the checkout."""

    def __init__(self) -> None:
        self.searches: set[str] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        # Another finder may ask all finders too.
        if name in self.searches:
            return None
        self.searches.add(name)
        try:
            folders = None if path is None else [redirect(folder) for folder in path]
            for finder in list(sys.meta_path):
                find = getattr(finder, "find_spec", None)
                spec = find(name, folders, target) if find else None
                if spec is not None:
                    return self.moved(spec)
            return None
        finally:
            self.searches.discard(name)

    def moved(self, spec: ModuleSpec) -> ModuleSpec | None:
        if spec.origin is None or not spec.has_location:
            return spec
        origin = redirect(spec.origin)
        if origin == spec.origin:
            return spec
        if os.path.exists(origin):
            return spec_from_file_location(spec.name, origin)
        if origin.endswith(".py"):
            raise ModuleNotFoundError(f"No module named {spec.name!r}", name=spec.name)
        return spec


def note_reads(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or not isinstance(arguments[0], (str, bytes, os.PathLike)):
        return
    path = os.fsdecode(arguments[0])
    try:
        inside = foreign(path) if path.endswith(CODE) else None
        if inside is not None and inside not in noted:
            noted.add(inside)
            with open(os.path.join(HERE, "reads"), "ab") as reads:
                reads.write(os.fsencode(inside) + b"\0")
    except (OSError, ValueError):
        # An error here would fail the trainer's own call.
        pass


def hand_over() -> None:
    """Runs the sitecustomize that this one hides."""
    spec = PathFinder.find_spec("sitecustomize")
    if spec is not None and spec.loader is not None:
        sys.modules["duse_sitecustomize"] = sys.modules[__name__]
        sys.modules[__name__] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


sys.path[:] = [redirect(entry) for entry in sys.path if os.path.abspath(entry) != HERE]
sys.meta_path.insert(0, CheckoutFinder())
sys.addaudithook(note_reads)
hand_over()
