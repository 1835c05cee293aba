"""Finds a model's slowest modules, and writes a task for each group of equal ones."""

import statistics
from dataclasses import dataclass
from types import ModuleType

import torch
from torch.nn import Module, Sequential

from ..cases import MOST_CASES
from ..messages import TaskFault
from .behaviour import constants_of, do_the_same, has_constants
from .calls import Call, record_calls
from .construction import Construction
from .cut import Tree
from .messages import Extraction, ModuleTask, Selection, Skipped, Unwritable
from .shares import ROOT, measure_shares
from .step import Steps, draw_cases
from .task_file import write_task


@dataclass
class Group:
    """Modules that do the same, with all their calls by form."""

    names: list[str]
    calls: dict[str, Call]


def name_for(module: Module) -> str:
    """A `Sequential` is named for its layers."""
    layers = list(module) if type(module) is Sequential else [module]
    return "_".join(dict.fromkeys(type(layer).__name__ for layer in layers))


class Extractor:
    def __init__(self, file: ModuleType, construction: Construction, steps: Steps) -> None:
        self.construction, self.steps = construction, steps
        # The same model then gives the same tasks, whose searches can go on.
        torch.manual_seed(0)
        with construction.recording():
            self.model = steps.place(file.Model(*file.get_init_inputs()))
        if any(map(torch.nn.parameter.is_lazy, self.model.parameters())):
            raise TaskFault("the model has lazy layers: call it once at the end of its __init__")
        construction.note_contents(self.model)
        self.cases = draw_cases(file)
        self.seen = record_calls(self.model, self.cases, steps)
        by_case = self.measure(list(self.seen))
        shares = {name: statistics.mean(own[name] for own in by_case) for name in by_case[0]}
        self.tree = Tree(self.model, shares)
        self.skipped: list[Skipped] = []

    def measure(self, names: list[str]) -> list[dict[str, float]]:
        return measure_shares(self.model, names, self.cases, self.steps)

    def share_of(self, names: list[str]) -> float:
        return sum(map(self.tree.share, names))

    def fits(self, name: str, group: Group) -> bool:
        module, first = self.tree.modules[name], self.tree.modules[group.names[0]]
        seen = self.seen[name]
        if type(module) is not type(first) or seen.obstacle != self.seen[group.names[0]].obstacle:
            return False
        calls = (group.calls | seen.calls).values()
        return has_constants(module, constants_of(first)) and do_the_same(
            first, module, calls, self.steps
        )

    def add(self, names: list[str], groups: list[Group]) -> None:
        order = list(self.seen)
        for name in names:
            if group := next((own for own in groups if self.fits(name, own)), None):
                group.names = sorted([*group.names, name], key=order.index)
                group.calls |= self.seen[name].calls
            else:
                groups.append(Group([name], dict(self.seen[name].calls)))

    def write(self, group: Group) -> ModuleTask:
        if obstacle := self.seen[group.names[0]].obstacle:
            raise Unwritable(obstacle)
        modules = [self.tree.modules[name] for name in group.names]
        calls = list(group.calls.values())[:MOST_CASES]
        text, cases = write_task(modules, calls, self.construction, self.steps)
        name = name_for(modules[0])
        return {"name": name, "text": text, "modules": group.names, "cases": cases, "shares": []}

    def slowest(self, units: list[str], selection: Selection) -> list[ModuleTask]:
        """Where modules cannot be made a task, their children take their place."""
        groups, written = list[Group](), dict[tuple[str, ...], ModuleTask]()
        self.add(units, groups)
        while True:
            groups.sort(key=lambda own: -self.share_of(own.names))
            chosen = [own for own in groups if self.share_of(own.names) >= selection["least_share"]]
            chosen = chosen[: selection["top"]]
            group = next((own for own in chosen if tuple(own.names) not in written), None)
            if group is None:
                return [written[tuple(own.names)] for own in chosen]
            try:
                written[tuple(group.names)] = self.write(group)
            except Unwritable as reason:
                self.skipped.append({"modules": group.names, "reason": str(reason)})
                groups = [own for own in groups if own is not group]
                self.add(
                    [own for name in group.names for own in self.tree.units_below(name)], groups
                )

    def extract(self, selection: Selection) -> Extraction:
        patterns = selection["modules"]
        units = self.tree.matching(patterns) if patterns else self.tree.units_below(ROOT)
        tasks = self.slowest(units, selection)
        if not (tasks or patterns or self.skipped) and not self.share_of(units) > 0.5:
            tasks = self.slowest([ROOT], selection)
        # With only the tasks' modules watched, the watching costs next to nothing.
        by_case = (
            self.measure([name for task in tasks for name in task["modules"]]) if tasks else []
        )
        notes = []
        for task in tasks:
            task["shares"] = [sum(own[name] for name in task["modules"]) for own in by_case]
            seen = [self.seen[name] for name in task["modules"]]
            forms = {form for own in seen for form in own.calls}
            if len(forms) > MOST_CASES or any(own.has_more_forms for own in seen):
                notes.append(f"{task['name']} has only the first {MOST_CASES} shapes that it saw")
        tasks.sort(key=lambda task: -sum(task["shares"]))
        return {"tasks": tasks, "skipped": self.skipped, "notes": notes}
