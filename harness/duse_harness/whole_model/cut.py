"""Which modules become tasks: a cut through the model's tree, at units worth fusing."""

from fnmatch import fnmatchcase

from torch import nn

from ..messages import TaskFault
from .shares import ROOT

# A single module with this share of the time is the model under another name.
WHOLE_MODEL = 0.9
# A hand-written module with this share of its parent's time is the better task.
DOMINANT = 0.75
# A module that spends this share of its time outside its children does real work itself.
OWN_WORK = 0.25
# A longer `nn.Sequential` is a network, and no unit.
MOST_LAYERS = 6


def is_from_torch(kind: object) -> bool:
    return kind.__module__.startswith("torch.")


def is_inside(name: str, ancestor: str) -> bool:
    return name != ancestor and (ancestor == ROOT or name.startswith(f"{ancestor}."))


class Tree:
    """The modules that were called. `shares` has each one's time, without its children's."""

    def __init__(self, model: nn.Module, shares: dict[str, float]) -> None:
        self.modules = {name: own for name, own in model.named_modules() if name in shares}
        self.own_shares = shares
        self.children: dict[str, list[str]] = {name: [] for name in self.modules}
        for name in list(self.modules)[1:]:
            parent = name.rpartition(".")[0]
            while parent not in self.modules:
                parent = parent.rpartition(".")[0]
            self.children[parent].append(name)

    def share(self, name: str) -> float:
        return self.own_shares[name] + sum(map(self.share, self.children[name]))

    def height(self, name: str) -> int:
        """A layer in a `Sequential` with its norm, its activation or its dropout counts as one."""
        module = self.modules[name]
        matrices = sum(parameter.dim() > 1 for parameter in module.parameters())
        if type(module) is nn.Sequential and self.is_chain(name) and matrices <= 1:
            return 0
        return max((1 + self.height(child) for child in self.children[name]), default=0)

    def is_chain(self, name: str) -> bool:
        """Says whether it has only a few of PyTorch's own layers."""
        children = self.children[name]
        return len(children) <= MOST_LAYERS and all(
            is_from_torch(type(self.modules[own])) and not self.children[own] for own in children
        )

    def is_unit(self, name: str) -> bool:
        children, share = self.children[name], self.share(name)
        if not children:
            return True
        if type(self.modules[name]) is nn.Sequential:
            return self.is_chain(name)
        if self.height(name) <= 2 and self.own_shares[name] >= OWN_WORK * share:
            return True
        written = [own for own in children if not is_from_torch(type(self.modules[own]))]
        is_dominated = any(self.share(own) > DOMINANT * share for own in written)
        is_whole_model = bool(written) and share >= WHOLE_MODEL
        return self.height(name) <= 1 and not is_dominated and not is_whole_model

    def units_below(self, name: str) -> list[str]:
        below = (
            [own] if self.is_unit(own) else self.units_below(own) for own in self.children[name]
        )
        return [unit for units in below for unit in units]

    def matching(self, patterns: list[str]) -> list[str]:
        """Gives the outermost modules whose dotted name or class fits a pattern."""
        classes = {name: type(module).__name__ for name, module in self.modules.items()}
        found = set()
        for pattern in patterns:
            fitting = {
                name
                for name, kind in classes.items()
                if fnmatchcase(kind, pattern) or (name != ROOT and fnmatchcase(name, pattern))
            }
            if not fitting:
                known = ", ".join(dict.fromkeys(classes.values()))
                message = f"no module that is called has the name or class `{pattern}`"
                raise TaskFault(f"{message}. The classes are {known}")
            found |= fitting
        is_outermost = {name: not any(is_inside(name, own) for own in found) for name in found}
        return [name for name in self.modules if is_outermost.get(name)]
