"""The head of a task file: imports of what is installed, and copies of the user's own code."""

import ast
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import torch

from .fingerprint import is_users
from .messages import Unwritable
from .syntax import (
    DEFINITIONS,
    Edit,
    bound_names,
    edited,
    first_line,
    global_names,
    is_postponed,
    origin_of,
    parse,
    replacing,
    statements_of,
)

# The task itself defines these.
RESERVED = ("Model", "ModelNew", "get_inputs", "get_inputs_dyn_list", "get_init_inputs")


class Source:
    """Collects what a task needs in one namespace. `write_value` gives a value's expression."""

    def __init__(self, write_value: Callable[[Any], str]) -> None:
        self.write_value = write_value
        self.imports = ["import torch", "from torch import nn"]
        self.definitions: list[str] = []
        # The assignments of each constant whose value is being written.
        self.unfinished: dict[str, list[ast.stmt]] = {}
        # What each name in the task stands for.
        self.values: dict[str, Any] = {"torch": torch, "nn": torch.nn}
        self.values |= {name: object() for name in RESERVED}

    def import_lines(self) -> str:
        return "\n".join(sorted(self.imports, key=lambda own: own.startswith("from")))

    def claim(self, wanted: str, value: Any) -> tuple[str, bool]:
        """Gives the task's name for a value, and whether it has yet to be defined."""
        name, number = wanted, 1
        while name in self.values and self.values[name] is not value:
            number += 1
            name = f"{wanted}{number}"
        is_new = name not in self.values
        self.values[name] = value
        return name, is_new

    def name_of(self, value: Any) -> str:
        """Gives the expression for a class or a function."""
        name = getattr(value, "__name__", "")
        for prefix in ("nn", "torch", "nn.functional"):
            first, *rest = prefix.split(".")
            if getattr(functools.reduce(getattr, rest, self.values[first]), name, None) is value:
                return f"{prefix}.{name}"
        module = sys.modules.get(getattr(value, "__module__", None) or "")
        path = getattr(value, "__qualname__", name).split(".")
        found = functools.reduce(lambda owner, part: getattr(owner, part, None), path, module)
        if module is None or found is not value:
            raise Unwritable(f"it uses `{name}`, which is not defined at the top of a file")
        if module.__name__ == "builtins":
            return name
        return ".".join([self.bring(module, path[0]), *path[1:]])

    def bring(self, module: ModuleType, name: str) -> str:
        """Defines in the task what `name` means in a module, and gives its name there."""
        value = getattr(module, name)
        if isinstance(value, ModuleType):
            return self._import_module(value, name)
        if not is_users(module):
            return self._import_name(module, name, name)
        statements = [own for own in statements_of(parse(module)[1]) if name in bound_names(own)]
        for origin, original in self._imports_of(module, name, is_bound=bool(statements)):
            if getattr(origin, original, self) is value:
                is_own = is_users(origin)
                return (
                    self.bring(origin, original)
                    if is_own
                    else self._import_name(origin, original, name)
                )
        new, is_new = self.claim(name, value)
        if is_new:
            # What a definition uses is added while it is being made, and so comes before it.
            try:
                self.definitions.extend(self._define(module, name, new, statements))
            except Unwritable:
                del self.values[new]
                raise
        elif assignments := self.unfinished.pop(new, None):
            # This is a registry, which the decorators of its own entries write to.
            self.definitions.extend([self._copy(module, own, name, new) for own in assignments])
        return new

    def _imports_of(
        self, module: ModuleType, name: str, is_bound: bool
    ) -> Iterator[tuple[ModuleType, str]]:
        """Gives the modules that a name may have been imported from, with its name in each."""
        for statement in statements_of(parse(module)[1]):
            if isinstance(statement, ast.ImportFrom) and (origin := origin_of(statement, module)):
                for alias in statement.names:
                    if (alias.asname or alias.name) == name:
                        yield origin, alias.name
                    elif alias.name == "*" and not is_bound:
                        yield origin, name

    def _import_module(self, module: ModuleType, wanted: str) -> str:
        if is_users(module):
            raise Unwritable(f"it uses the module {module.__name__} as a value")
        name, is_new = self.claim(wanted, module)
        if is_new:
            alias = f" as {name}" * (name != module.__name__)
            self.imports.append(f"import {module.__name__}{alias}")
        return name

    def _import_name(self, module: ModuleType, original: str, wanted: str) -> str:
        name, is_new = self.claim(wanted, getattr(module, original))
        if is_new:
            alias = f" as {name}" * (name != original)
            self.imports.append(f"from {module.__name__} import {original}{alias}")
        return name

    def _define(
        self, module: ModuleType, name: str, new: str, statements: list[ast.stmt]
    ) -> list[str]:
        """A constant is written by its value, which may have come from a file or a variable."""
        value = getattr(module, name)
        definitions: list[ast.stmt] = [own for own in statements if isinstance(own, DEFINITIONS)]
        if code := getattr(inspect.unwrap(value), "__code__", None) if definitions else None:
            # Of the definitions under an `if` and its `else`, only one was run.
            run = [own for own in definitions if first_line(own) == code.co_firstlineno]
            definitions = run or definitions
        if definitions:
            return [self._copy(module, definitions[-1], name, new)]
        assignments = [
            own for own in statements if not isinstance(own, ast.Import | ast.ImportFrom)
        ]
        if not (assignments and (callable(value) or torch.is_tensor(value))):
            self.unfinished[new] = assignments
            try:
                return [f"{new} = {self.write_value(value)}"]
            except Unwritable:
                if not assignments:
                    raise
            finally:
                self.unfinished.pop(new, None)
        return [self._copy(module, statement, name, new) for statement in assignments]

    def _copy(self, module: ModuleType, statement: ast.stmt, name: str, new: str) -> str:
        """Gives a statement that defines `name` as `new`, after bringing in all that it uses."""
        lines = parse(module)[0]
        used = {own for own in global_names(statement) & set(vars(module)) if own[:2] != "__"}
        edits = list(self._edits(statement, module, used))
        if isinstance(statement, DEFINITIONS) and new != name:
            line = lines[statement.lineno - 1].encode()
            start = line.index(f" {name}".encode(), statement.col_offset) + 1
            end = start + len(name.encode())
            edits.append((statement.lineno, start, statement.lineno, end, new))
        return edited(lines, statement, edits)

    def _edits(self, node: ast.AST, module: ModuleType, used: set[str]) -> Iterator[Edit]:
        """Replaces each global name, and each name in a module of the user's, by the task's."""
        if isinstance(node, ast.Name | ast.Attribute):
            if owner := self._owner(node, module, used):
                name = self.bring(owner, node.id if isinstance(node, ast.Name) else node.attr)
                if name != ast.unparse(node):
                    yield replacing(node, name)
                return
        elif isinstance(node, ast.ImportFrom) and is_users(origin := origin_of(node, module)):
            assert origin
            pairs = [(own.asname or own.name, self.bring(origin, own.name)) for own in node.names]
            renamings = [f"{local} = {name}" for local, name in pairs if local != name]
            yield replacing(node, "; ".join(renamings) or "pass")
        elif isinstance(node, ast.Import):
            if any(is_users(sys.modules.get(alias.name)) for alias in node.names):
                raise Unwritable(f"it has `{ast.unparse(node)}` inside a function")
        annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
        for child in ast.iter_child_nodes(node):
            if child is annotation and isinstance(child, ast.expr) and is_postponed(child, module):
                yield replacing(child, repr(ast.unparse(child)))
            else:
                yield from self._edits(child, module, used)

    def _owner(self, node: ast.expr, module: ModuleType, used: set[str]) -> ModuleType | None:
        """Gives the module of the user's in which the last name of `a` or `a.b.c` is looked up."""
        if isinstance(node, ast.Name):
            return module if node.id in used else None
        if isinstance(node, ast.Attribute) and (outer := self._owner(node.value, module, used)):
            owner = getattr(outer, ast.unparse(node.value).rpartition(".")[2])
            if isinstance(owner, ModuleType) and is_users(owner) and hasattr(owner, node.attr):
                return owner
        return None
