"""The source of installed modules, as comments, so that a kernel's author knows what to compute."""

import ast
import contextlib
import inspect
import itertools
import sys
from collections.abc import Iterator

from torch.nn import Module

from .cut import is_from_torch
from .fingerprint import is_users
from .messages import Unwritable
from .syntax import edited, global_names, parse, statements_of

# The most functions and operations that a task shows.
MOST_SHOWN = 12
MOST_OPERATIONS = 80


def functions_of(kind: type) -> Iterator[tuple[str, str]]:
    """Gives the name and text of a class's `forward`, and of what that calls in the same file. They
    are read from the file, because a decorator may have put something else in their place."""
    home = sys.modules[kind.__module__]
    lines, tree = parse(home)
    statements = list(statements_of(tree))
    functions = {own.name: own for own in statements if isinstance(own, ast.FunctionDef)}
    classes = [own for own in statements if isinstance(own, ast.ClassDef)]
    body = [part for own in classes if own.name == kind.__name__ for part in own.body]
    methods = {own.name: own for own in body if isinstance(own, ast.FunctionDef)}
    found = [methods["forward"]] if "forward" in methods else []
    for function in found:
        owner = f"{home.__name__}.{kind.__name__}" if function in body else home.__name__
        yield f"{owner}.{function.name}", edited(lines, function, [])
        attributes = {own.attr for own in ast.walk(function) if isinstance(own, ast.Attribute)}
        used = [methods[name] for name in methods if name in attributes and name != "__init__"]
        used += [functions[name] for name in functions if name in global_names(function)]
        found += [own for own in used if own not in found]


def library_comments(module: Module, operations: list[str]) -> list[str]:
    """PyTorch's own layers need none. The operations of a call show which way a library goes,
    such as whether its attention is causal."""
    shown: dict[str, str] = {}
    for layer in module.modules():
        for kind in type(layer).__mro__:
            is_installed = not is_users(inspect.getmodule(kind)) and not is_from_torch(kind)
            if "forward" in vars(kind) and is_installed:
                with contextlib.suppress(Unwritable, OSError):
                    shown |= functions_of(kind)
    texts = [f"{name} is:\n\n{code}" for name, code in itertools.islice(shown.items(), MOST_SHOWN)]
    steps = [f"%{number} = {own}" for number, own in enumerate(operations[:-1], 1)]
    steps = [own for own in steps if "__get__" not in own]
    if texts and len(steps) <= MOST_OPERATIONS:
        heading = "The first case runs these operations, where %3.0 is the first result of %3:\n"
        texts.append("\n".join([heading, *steps, f"return {operations[-1]}"]))
    return ["\n".join(f"# {line}".rstrip() for line in text.split("\n")) for text in texts]
