"""A digest of all that decides what a module computes, but for the values of its own tensors."""

import ast
import contextlib
import dis
import functools
import importlib
import importlib.util
import inspect
import logging
import site
import sys
import sysconfig
import textwrap
import zlib
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import torch

SCALARS = (type(None), bool, int, float, complex, str, bytes, torch.dtype)
BUILT_IN = frozenset(vars(torch.nn.Module()))
# These are Python's bookkeeping, and Hugging Face's notes of how a model was loaded.
IGNORED = {
    "_abc_impl",
    "_commit_hash",
    "_is_hf_initialized",
    "_name_or_path",
    "architectures",
    "name_or_path",
    "transformers_version",
}


@functools.cache
def is_installed(file: str) -> bool:
    path = Path(file).resolve()
    library = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    is_in_packages = bool({"site-packages", "dist-packages"} & set(path.parts))
    return is_in_packages or any(path.is_relative_to(Path(own).resolve()) for own in library)


def is_users(module: ModuleType | None) -> bool:
    """Says whether a module is not installed, so that the sandbox cannot import it."""
    # A lazy module would import whatever it is asked for.
    members = getattr(module, "__dict__", {})
    place = members.get("__file__") or next(iter(members.get("__path__", [])), None)
    if module is None or place is None or module.__name__.startswith(("torch.", "duse_harness")):
        return False
    return not is_installed(place)


@functools.cache
def instructions_of(code: CodeType) -> list[tuple[str, Any]]:
    """Includes those of the functions inside it."""
    found: list[tuple[str, Any]] = []
    for own in dis.get_instructions(code):
        is_inner = isinstance(own.argval, CodeType)
        found += instructions_of(own.argval) if is_inner else [(own.opname, own.argval)]
    return found


@functools.cache
def text_of(code: CodeType) -> Any:
    """The source, with no comments, is the same in every Python. A lambda has none of its own."""
    if code.co_name != "<lambda>":
        with contextlib.suppress(OSError, SyntaxError):
            return ast.unparse(ast.parse(textwrap.dedent(inspect.getsource(code))))
    return instructions_of(code)


def enclosed_by(function: FunctionType) -> Iterator[Any]:
    """Leaves out the cell for `super()`, and those that are still empty."""
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            if name != "__class__":
                yield cell.cell_contents


def imported_by(function: FunctionType) -> Iterator[ModuleType]:
    """Gives the user's modules that a function imports when it runs."""
    instructions = instructions_of(function.__code__)
    for number, (operation, name) in enumerate(instructions):
        if operation == "IMPORT_NAME":
            before = [own for kind, own in instructions[:number] if kind != "EXTENDED_ARG"]
            level, wanted = before[-2:]
            top = None if level else importlib.util.find_spec(name.partition(".")[0])
            places = [top.origin, *(top.submodule_search_locations or [])] if top else []
            if level or any(Path(own).exists() and not is_installed(own) for own in places if own):
                with contextlib.suppress(ImportError):
                    yield importlib.__import__(
                        name, function.__globals__, None, wanted or (), level
                    )


class Facts:
    """Walks from a value to all the settings and all the user's code that it leads to."""

    def __init__(self) -> None:
        self.lines: list[str] = []
        # Each object is kept, so that no other can get its id.
        self.seen: dict[tuple[int, object], tuple[int, Any]] = {}

    def is_new(self, value: Any, view: object = None) -> bool:
        new = len(self.seen)
        number, _ = self.seen.setdefault((id(value), view), (new, value))
        self.lines.append(f"#{number}")
        return number == new

    def add(self, value: Any) -> None:
        if type(value) in SCALARS:
            self.lines.append(repr(value))
        elif isinstance(value, torch.device | logging.Logger):
            self.lines.append("anywhere")
        elif isinstance(value, torch.Tensor):
            is_fixed = not isinstance(value, torch.nn.Parameter) and not value.is_meta
            self.lines.append(repr((*value.shape, is_fixed and value.tolist())))
        elif type(value) in (tuple, list, set, frozenset):
            self.lines.append(f"{len(value)} items")
            for item in value if isinstance(value, tuple | list) else sorted(value, key=repr):
                self.add(item)
        elif self.is_new(value):
            self.add_object(value)

    def add_object(self, value: Any) -> None:
        if type(value) is dict:
            self.add([pair for pair in value.items() if pair[0] not in IGNORED])
        elif isinstance(value, torch.nn.Module):
            self.add_layer(value)
        elif isinstance(value, type):
            self.add_class(value, is_built=False)
        elif isinstance(value, FunctionType):
            self.add_function(value)
        elif isinstance(value, MethodType):
            self.add((value.__func__, value.__self__))
        elif isinstance(value, staticmethod | classmethod):
            self.add(value.__func__)
        elif isinstance(value, property):
            self.add(value.fget)
        elif isinstance(value, functools.cached_property):
            self.add(value.func)
        elif isinstance(value, torch.jit.ScriptFunction):
            self.add(value.code)
        elif isinstance(value, ModuleType):
            self.add(value.__name__)
        elif inspect.isroutine(value):
            self.add([getattr(value, name, None) for name in ("__name__", "__wrapped__")])
        else:
            self.add_class(type(value), is_built=True)
            # The form in which it would be pickled has the state of any kind of object.
            try:
                _, *parts = value.__reduce_ex__(2)
            except Exception:
                parts = [getattr(value, "__dict__", None)]
            self.add([list(own) if isinstance(own, Iterator) else own for own in parts])

    def add_layer(self, layer: torch.nn.Module) -> None:
        self.add_class(type(layer), is_built=True)
        members = vars(layer) | layer._parameters | layer._buffers | layer._modules
        # A container's order counts, and that of plain attributes does not.
        self.add(list(layer._modules))
        for name in sorted(members.keys() - BUILT_IN - IGNORED):
            own = members[name]
            self.add((name, ("tensor", *own.shape) if torch.is_tensor(own) else own))

    def add_class(self, kind: type, is_built: bool) -> None:
        """What the constructor did to an instance shows in the instance."""
        # `ModelNew` adds only the kernels to `Model`.
        for base in [own for own in kind.__mro__ if own.__module__ != __name__]:
            if not self.is_new(base, is_built):
                continue
            self.add(base.__qualname__)
            home, package = sys.modules.get(base.__module__), base.__module__.partition(".")[0]
            if home is None or base.__module__ == "__main__" or is_users(home):
                for name, own in sorted(vars(base).items()):
                    is_pythons = name.startswith("__") and not isinstance(own, FunctionType)
                    is_generated = isinstance(own, FunctionType) and name in ("__repr__", "__eq__")
                    is_done = is_built and name == "__init__"
                    if not (is_pythons or is_generated or is_done or name in IGNORED):
                        self.add((name, own))
            elif issubclass(base, torch.nn.Module):
                version = package != "torch" and getattr(sys.modules[package], "__version__", None)
                self.add((version, vars(base).get("forward")))

    def add_function(self, function: FunctionType) -> None:
        code, enclosed = function.__code__, list(enclosed_by(function))
        if is_installed(code.co_filename):
            self.add((function.__qualname__, getattr(function, "__wrapped__", None)))
            self.add(enclosed if "<locals>" in function.__qualname__ else [])
            return
        self.add((text_of(code), enclosed, function.__defaults__, function.__kwdefaults__))
        instructions = [pair for pair in instructions_of(code) if isinstance(pair[1], str)]
        names = {name for _, name in instructions if not name.startswith("__")}
        looked_up = {name for kind, name in instructions if kind in ("LOAD_GLOBAL", "LOAD_NAME")}
        for name in sorted(names & looked_up & function.__globals__.keys()):
            self.add_named(function.__globals__[name], frozenset(names))
        for value in [*imported_by(function), *enclosed]:
            self.add_named(value, frozenset(names))

    def add_named(self, value: Any, names: frozenset[str]) -> None:
        """Of a module of the user's, only those members count that the function names."""
        if not (isinstance(value, ModuleType) and is_users(value)):
            self.add(value)
        elif self.is_new(value, names):
            for name in sorted(names & vars(value).keys()):
                self.add_named(vars(value)[name], names)


def fingerprint(module: torch.nn.Module) -> int:
    facts = Facts()
    facts.add(module)
    return zlib.crc32(repr(facts.lines).encode())
