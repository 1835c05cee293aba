"""Reading a Python file's statements, and editing their text."""

import __future__

import ast
import builtins
import functools
import importlib
import importlib.util
import symtable
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from .messages import Unwritable

DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)

# The first line and column of some code, its last line and column, and the text for its place.
Edit = tuple[int, int, int, int, str]


@functools.cache
def parse(module: ModuleType) -> tuple[list[str], ast.Module]:
    path = Path(getattr(module, "__file__", None) or "")
    if path.suffix != ".py":
        raise Unwritable(f"it uses {module.__name__}, which is not installed and is no Python file")
    text = importlib.util.decode_source(path.read_bytes())
    return text.split("\n"), ast.parse(text)


def statements_of(node: ast.AST) -> Iterator[ast.stmt]:
    """Gives a module's own statements, also those under an `if`, a `try` or a `with`."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.If | ast.Try | ast.With | ast.ExceptHandler):
            yield from statements_of(child)
        elif isinstance(child, ast.stmt):
            yield child


def bound_names(statement: ast.stmt) -> set[str]:
    if isinstance(statement, DEFINITIONS):
        return {statement.name}
    if isinstance(statement, ast.Import | ast.ImportFrom):
        return {alias.asname or alias.name.partition(".")[0] for alias in statement.names}
    targets = getattr(statement, "targets", [getattr(statement, "target", None)])
    nodes = [node for target in targets if target for node in ast.walk(target)]
    return {node.id for node in nodes if isinstance(node, ast.Name)}


def global_names(statement: ast.stmt) -> set[str]:
    """Gives the names that a statement looks up in its module."""
    names, tables = set(), [symtable.symtable(ast.unparse(statement), "statement", "exec")]
    while tables:
        table = tables.pop()
        names |= {own.get_name() for own in table.get_symbols() if own.is_global()}
        tables += table.get_children()
    return names


def is_postponed(annotation: ast.expr, module: ModuleType) -> bool:
    """Says whether an annotation may need `from __future__ import annotations`. A task has no such
    line, which would have to stay at the top of each file that the task is copied into."""
    names = {node.id for node in ast.walk(annotation) if isinstance(node, ast.Name)}
    is_future = getattr(module, "annotations", None) is __future__.annotations
    return is_future and not names <= set(vars(builtins))


def first_line(statement: ast.stmt) -> int:
    return min(own.lineno for own in [statement, *getattr(statement, "decorator_list", [])])


def replacing(node: ast.expr | ast.stmt, text: str) -> Edit:
    return node.lineno, node.col_offset, node.end_lineno or 0, node.end_col_offset or 0, text


def edited(lines: list[str], statement: ast.stmt, edits: list[Edit]) -> str:
    """Gives a statement's text, with its comments. The parser counts columns in bytes."""
    first, indent = first_line(statement), statement.col_offset
    rows = [line.encode() for line in lines[first - 1 : statement.end_lineno]]
    if not isinstance(statement, DEFINITIONS):
        rows[-1] = rows[-1][: statement.end_col_offset]
    for line, start, end_line, end, text in sorted(edits, reverse=True):
        joined = rows[line - first][:start] + text.encode() + rows[end_line - first][end:]
        rows[line - first : end_line - first + 1] = [joined]
    rest = [row[indent:] if row[:indent].isspace() else row for row in rows[1:]]
    return b"\n".join([rows[0][indent:], *rest]).decode()


def origin_of(statement: ast.ImportFrom, module: ModuleType) -> ModuleType | None:
    name = "." * statement.level + (statement.module or "")
    return sys.modules.get(importlib.util.resolve_name(name, module.__package__))
