"""The trusted process. It stays for a whole search, and duse takes it through each candidate."""

import json
import random
import sys
from pathlib import Path

import torch

from . import models, precision, precompile
from .channel import Channel
from .devices import open_device
from .inputs import Inputs
from .layout import contiguous_slot, describe
from .messages import Checked, Fault, Json, Launch, Round, Start, TaskFacts, TaskFault
from .orders import SIGNATURE
from .process import explain
from .reference import Reference
from .side import Side
from .trial import Trial
from .triviality import trivial_answers


class Judge:
    """Each public method answers the request of its name."""

    def __init__(self, channel: Channel) -> None:
        self.channel = channel

    def start(self, start: Start) -> None:
        """Loads the task. The first judge of a search also draws its weights."""
        setting = start["setting"]
        self.folder, self.device = Path(setting["folder"]), open_device(setting)
        self.is_serial = self.device.is_cpu and torch.get_num_threads() == 1
        precision.use(setting["precision"])
        # Its own threads would go on spinning on the cores that a runner is timed on.
        torch.set_num_threads(1)
        task = models.load(start["task"])
        for name in ("Model", "get_inputs", "get_init_inputs"):
            if not hasattr(task, name):
                raise TaskFault(f"the file does not define {name}")
        if not (self.folder / models.WEIGHTS).exists():
            seed = random.SystemRandom().getrandbits(31)
            models.save_weights(task, self.folder, setting["precision"], seed)
            if setting["compiles_triton"]:
                precompile.describe_card(self.folder)
        self.inputs = Inputs(task, self.device, setting["precision"], start["plan"])

    def learn(self, pid: int) -> TaskFacts:
        """Takes the reference's runner, and learns the task's form and tolerances from it."""
        self.reference = reference = Reference(self._side(pid, is_candidate=False), self.inputs)
        self.device.release_memory()
        if not (self.folder / SIGNATURE).exists():
            (self.folder / SIGNATURE).write_text(json.dumps(reference.side.signature))
        saved = models.read_weights(self.folder)
        weights = saved["state"] | saved["random"]
        return {
            "inputs": describe(reference.input_slots),
            "outputs": describe(reference.output_slots),
            "weights": [f"{n}: {describe([contiguous_slot(t)])}" for n, t in weights.items()],
            "updates": reference.describe_updates(),
            "base_time": reference.base_time,
            "bounds_whole_errors": reference.bounds_whole_errors,
            "sharing": self.device.sharing,
        }

    def find_trivial(self) -> list[str]:
        return trivial_answers(self.reference)

    def attach(self, pid: int) -> None:
        self.trial = Trial(self.reference, self._side(pid, is_candidate=True), self.is_serial)

    def check(self) -> Checked:
        return self.trial.check()

    def time(self) -> Round:
        return self.trial.time()

    def clock_rate(self) -> float | None:
        return self.device.timer.clock_rate()

    def trace(self) -> list[Launch]:
        launches: list[Launch] = self.trial.candidate.ask("trace")
        return launches

    def detach(self) -> None:
        """Frees all that belonged to the candidate."""
        vars(self).pop("trial", None)
        self.device.synchronize()
        self.device.release_memory()

    def _side(self, pid: int, is_candidate: bool) -> Side:
        return Side(Channel.of(self.channel.take_descriptor()), pid, self.device, is_candidate)


def serve(channel: Channel) -> None:
    judge = Judge(channel)
    while True:
        arguments = channel.receive()
        try:
            reply: Json = {"Ok": getattr(judge, arguments.pop("request"))(**arguments)}
        except Fault as fault:
            reply = {"Err": fault.reply}
        except Exception as error:
            reply = {"Err": TaskFault(explain(error)).reply}
        sys.stdout.flush()
        channel.send(reply)
