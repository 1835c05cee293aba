"""Loading the source texts that the file holds, as modules that clash with none of the user's."""

import builtins
import hashlib
import importlib
import importlib.util
import itertools
import linecache
import sys
import tempfile
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from .build_cache import with_cached_builds

REFERENCE_MODULE = "_reference"


def execute(source: str, module: ModuleType, importer: Any, folder: str = "") -> None:
    """Runs a text under a file name that tracebacks and Triton can look its lines up by."""
    module.__file__ = name = f"{folder}/{module.__name__}.py"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    if importer:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": importer}
    exec(compile(source, name, "exec"), vars(module))


class Sources:
    """The importer of one private package: the reference, and the task's modules that it uses."""

    def __init__(self, kernel: str, reference: str, modules: dict[str, str]) -> None:
        self.kernel, self.copies = kernel, itertools.count()
        digest = hashlib.sha256(repr((kernel, reference, modules)).encode()).hexdigest()
        self.package = f"duse_winner_{digest[:12]}"
        # A package's text is that of its `__init__`.
        self.texts = modules | {REFERENCE_MODULE: reference}
        self.top_names = {name.split(".")[0] for name in modules}
        self.unused: list[ModuleType] = []
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        package, _dot, rest = name.partition(".")
        if package != self.package:
            return None
        is_package = not rest or any(own.startswith(f"{rest}.") for own in self.texts)
        loader: Any = self
        is_known = is_package or rest in self.texts
        return ModuleSpec(name, loader, is_package=is_package) if is_known else None

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__.partition(".")[2]
        text = self.texts.get(name) or self.texts.get(f"{name}.__init__", "")
        execute(text, module, self.import_beside if self.top_names else None)

    def import_beside(
        self, name: str, scope: Any = None, local: Any = None, names: Any = (), level: int = 0
    ) -> ModuleType:
        """Stands in for `__import__`, and takes the task's own modules from this package."""
        top = name.split(".")[0]
        if level or top not in self.top_names:
            return __import__(name, scope, local, names, level)
        module = __import__(f"{self.package}.{name}", scope, local, names)
        return module if names else sys.modules[f"{self.package}.{top}"]

    def load_reference(self) -> ModuleType:
        return importlib.import_module(f"{self.package}.{REFERENCE_MODULE}")

    def load_kernel(self) -> ModuleType:
        """Gives a new copy each time, since a kernel may keep packed weights in its globals."""
        self.unload_unused()
        cached = with_cached_builds(self.kernel)

        def importer(name: str, *others: Any) -> ModuleType:
            module = __import__(name, *others)
            return cached.get(module.__name__, module)

        module = ModuleType(f"{self.package}_kernel_{next(self.copies)}")
        sys.modules[module.__name__] = module
        # A kernel may build beside its own file.
        vars(module)["__folder__"] = folder = tempfile.TemporaryDirectory()
        execute(self.kernel, module, importer, folder.name)
        return module

    def unload_unused(self) -> None:
        """This is no finaliser's job, since one could run while other code walks `sys.modules`."""
        while self.unused:
            module = self.unused.pop()
            sys.modules.pop(module.__name__, None)
            linecache.cache.pop(vars(module)["__file__"], None)
            vars(module)["__folder__"].cleanup()
