"""Which of a model's modules a winner may replace. The model may have changed since its task was
written, so they are found by what they do, and not by their names."""

from types import ModuleType

from torch.nn import Module

from ..messages import TaskFault
from .behaviour import do_the_same, fixed_constants, has_constants
from .calls import record_calls
from .cut import is_inside
from .fingerprint import fingerprint
from .messages import Placement
from .step import Steps, draw_cases
from .task_file import execute


def task_in(winner: str) -> ModuleType:
    """Loads the task that a winner holds as its fallback."""
    file = execute(winner)
    if not hasattr(file, "use_kernel"):
        raise TaskFault("its file defines no use_kernel; `duse run --resume` writes it anew")
    return file.WINNER.reference


class Placer:
    def __init__(self, file: ModuleType, model: Module, steps: Steps) -> None:
        self.modules, self.steps = dict(model.named_modules()), steps
        self.fingerprints = {name: fingerprint(own) for name, own in self.modules.items()}
        self.seen = record_calls(model, draw_cases(file), steps)

    def place(self, task: ModuleType) -> Placement:
        reference, again = (self.steps.place(task.Model(*task.get_init_inputs())) for _ in range(2))
        constants, names = fixed_constants(reference, again), list[str]()
        for name, seen in self.seen.items():
            module = self.modules[name]
            is_possible = seen.calls and not seen.obstacle and has_constants(module, constants)
            if is_possible and do_the_same(reference, module, seen.calls.values(), self.steps):
                names.append(name)
        # A wrapper that only passes a call on does the same as its child, which gets the kernel.
        names = [name for name in names if not any(is_inside(other, name) for other in names)]
        return {
            "modules": {name: self.fingerprints[name] for name in names},
            "constants": list(constants),
            "needs_dense_inputs": any(self.seen[name].has_sparse_views for name in names),
        }
