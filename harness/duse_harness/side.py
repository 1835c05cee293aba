"""The judge's handle on one runner, which is stopped except while it is being asked."""

import contextlib
import os
import signal
import time
from typing import Any

import torch

from .channel import Channel
from .devices import Device
from .inputs import Draw
from .layout import Layout, Slot, size_of
from .memory import SharedMemory
from .messages import Fault, ReferenceLost, Rejected, SharingFault, TaskFault
from .orders import Call, Mode, Reply, Signature
from .state import Variable


class Side:
    def __init__(self, channel: Channel, pid: int, device: Device, is_candidate: bool) -> None:
        self.channel, self.pid, self.device = channel, pid, device
        self.is_candidate = is_candidate
        self.memories: dict[str, SharedMemory] = {}
        self.signature: Signature | None = None
        self.output_layout: Layout | None = None
        self.missing_state: list[Variable] = []
        self.missing_weights: list[str] = self.ask("install")

    def ask(self, order: str, descriptor: int | None = None, **arguments: object) -> Any:
        """Calls a method of the `Runner`."""
        try:
            self.signal(signal.SIGCONT)
            self.channel.send([order, arguments], descriptor)
            reply = self.channel.receive()
        except (OSError, EOFError, ValueError):
            raise Fault("candidate_lost") if self.is_candidate else ReferenceLost() from None
        self.signal(signal.SIGSTOP)
        if "answer" in reply:
            return reply["answer"]
        if "sharing" in reply and not self.is_candidate:
            raise SharingFault(reply["sharing"])
        message = f"raised an error:\n{reply.get('error') or reply['sharing']}"
        if self.is_candidate:
            raise Rejected("crash", f"the candidate {message}")
        raise TaskFault(f"the reference {message}", reply["is_out_of_memory"], reply["is_usable"])

    def signal(self, number: signal.Signals) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def reserve(self, name: str, slots: list[Slot]) -> None:
        """Makes the shared memory of that name large enough for the slots."""
        if name not in self.memories or self.memories[name].size < size_of(slots):
            self.memories[name], descriptor = self.device.create_memory(size_of(slots))
            self.output_layout = None
            try:
                self.ask("map", descriptor, name=name, size=self.memories[name].size)
            finally:
                os.close(descriptor)

    def load(self, draw: Draw) -> None:
        if draw.signature != self.signature:
            self.reserve("inputs", draw.signature["slots"])
            self.inputs = Layout(draw.signature["slots"], self.memories["inputs"].view)
            self.inputs.arm_guards()
            self.missing_state = self.ask("declare", signature=draw.signature)
            self.signature = draw.signature
        self.inputs.fill(draw.tensors)
        self.seed = draw.seed

    def call(self, mode: Mode, holds: bool = False) -> Reply:
        """Calls the model on the loaded inputs."""
        call: Call = {"mode": mode, "seed": self.seed, "holds": holds}
        self.device.synchronize()
        began = time.perf_counter()
        reply: Reply = self.ask("call", call=call)
        # The runner gave the negative of the time that it can account for.
        reply["sample"]["overhead"] += 1e6 * (time.perf_counter() - began)
        if reply["hoards_memory"]:
            # This is an order of its own, so that its time is not held against the call.
            self.ask("release_memory")
        return reply

    def outputs(self, reply: Reply) -> list[torch.Tensor]:
        """Gives the outputs of the last call, which the next one overwrites."""
        slots = reply["outputs"]
        if not reply["is_captured"]:
            self.reserve("outputs", slots)
            self.ask("collect")
            reply["is_captured"] = True
        if not self.output_layout or self.output_layout.slots != slots:
            self.output_layout = Layout(slots, self.memories["outputs"].view)
        return self.output_layout.tensors()
