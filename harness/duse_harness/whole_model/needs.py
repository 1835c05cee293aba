"""The files that the unchanged model reads, which are all that a worker with kernels may read."""

import contextlib
import functools
import importlib
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from typing import Any

from .fingerprint import is_users
from .messages import Import, Needs

# These open a file from native code, of which Python's audit hook hears nothing.
NATIVE_READERS = (("safetensors", "safe_open"), ("torch", "from_file"), ("torch.jit", "load"))
# These list every folder on `sys.path`, and carry on if they may not.
IMPORTERS = ("importlib", "_frozen_importlib", "pkg_resources", "pkgutil")


def note(path: Any, paths: set[str]) -> None:
    if isinstance(path, str | bytes | os.PathLike):
        paths.add(os.path.join(os.getcwd(), os.fsdecode(path)))


class FileWatch:
    """Notes the files that this process reads from now on. That slows Python down for good."""

    def __init__(self) -> None:
        self.opened, self.listed = set[str](), set[str]()
        sys.addaudithook(self._hear)
        for package, name in NATIVE_READERS:
            with contextlib.suppress(ImportError):
                module = importlib.import_module(package)
                setattr(module, name, self._noting(getattr(module, name)))

    def _hear(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not arguments[2] & os.O_WRONLY:
            note(arguments[0], self.opened)
        elif event in ("os.listdir", "os.scandir"):
            caller = sys._getframe(1).f_globals.get("__name__", "")
            if not caller.startswith(IMPORTERS):
                note(arguments[0] or ".", self.listed)

    def _noting(self, read: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(read, updated=())
        def noting(*args: Any, **kwargs: Any) -> Any:
            note(args[0] if args else kwargs.get("filename") or kwargs.get("f"), self.opened)
            return read(*args, **kwargs)

        return noting

    def needs(self) -> Needs:
        imports: dict[str, Import] = {}
        for name, module in list(sys.modules.items()):
            own = getattr(module, "__dict__", {})
            if own.get("__spec__") and is_users(module):
                folders = list(own["__path__"]) if "__path__" in own else None
                imports[name] = {"file": own.get("__file__"), "folders": folders}
        # Shared libraries, and weights that stay on the disk, are mapped.
        maps = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
        mapped = {line.split(maxsplit=5)[-1] for line in maps}
        sources = {own["file"] for own in imports.values() if own["file"]}
        files = filter(os.path.isfile, filter(is_wanted, self.opened | mapped | sources))
        listed = filter(os.path.isdir, filter(is_wanted, self.listed))
        return {"files": sorted(files), "folders": sorted(listed), "imports": imports}


def is_wanted(path: str) -> bool:
    """Python does without its cached bytecode, and the sandbox has its own rules for the system."""
    is_spare = f"{path}/".startswith(("/proc/", "/sys/", "/dev/")) or "/__pycache__/" in path
    return os.path.isabs(path) and path.isprintable() and not is_spare


class KnownImports:
    """Finds the user's modules where the unchanged model did. Python's own finder would have to
    list their folders, and the right to do so holds for all the folders below."""

    def __init__(self, imports: dict[str, Import]) -> None:
        self.imports = imports

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not (known := self.imports.get(name)):
            return None
        file, folders = known["file"], known["folders"]
        if file:
            return spec_from_file_location(name, file, submodule_search_locations=folders)
        spec = ModuleSpec(name, None)
        spec.submodule_search_locations = folders
        return spec
