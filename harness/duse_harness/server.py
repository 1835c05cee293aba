"""The fork server: it imports torch once, never touches a device, and forks for each connection."""

import ctypes
import os
import select
import signal
import socket
import sys
import warnings

from . import judge, machine, precompile, runner
from .channel import Channel
from .messages import Fork
from .process import fork
from .whole_model.worker import serve as serve_whole_model

PR_SET_CHILD_SUBREAPER = 36
OUTPUT_KEPT = 8192
ROLES = {
    "machine": machine.serve,
    "judge": judge.serve,
    "runner": runner.serve,
    "whole_model": serve_whole_model,
}


def serve_job(control: Channel, request: Fork, descriptor: int) -> None:
    """Starts a worker, keeps the end of its output, and adopts its orphans until duse ends them."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    output, to_output = os.pipe()

    def work() -> None:
        os.setpgid(0, 0)
        os.environ.update(request["environment"])
        os.set_inheritable(descriptor, False)
        for stream in (1, 2):
            os.dup2(to_output, stream)
        ROLES[request["role"]](Channel.of(descriptor))

    worker = fork(work, keep=[to_output, descriptor])
    os.close(descriptor)
    control.send({"supervisor": os.getpid(), "worker": worker})
    printed = b""
    while select.select([output, control.socket.fileno()], [], [])[0] == [output]:
        printed = (printed + os.read(output, 1 << 16))[-OUTPUT_KEPT:]
    # Any message asks for the end. A worker that has begun to exit keeps its own status.
    control.receive()
    os.kill(worker, signal.SIGKILL)
    code = os.waitstatus_to_exitcode(os.waitpid(worker, 0)[1])
    if select.select([output], [], [], 0)[0]:
        printed = (printed + os.read(output, 1 << 16))[-OUTPUT_KEPT:]
    shell_code = 128 - code if code < 0 else code
    control.send({"code": shell_code, "output": printed.decode(errors="replace")})
    signal.pause()


def answer(control: Channel) -> None:
    request: Fork = control.receive()
    if request["role"] == "preload":
        os.environ.update(request["environment"])
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        precompile.preload()
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        control.send(None)
        return
    descriptor = control.take_descriptor()
    fork(lambda: serve_job(control, request, descriptor), [control.socket.fileno(), descriptor])
    os.close(descriptor)


def main() -> None:
    # Warnings would end up in every reason that a model is sent.
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as listener:
        # The name is relative, because a socket's path must be short.
        listener.bind("starting")
        listener.listen(128)
        os.rename("starting", sys.argv[1])
        while True:
            with listener.accept()[0] as connection:
                answer(Channel(connection))


if __name__ == "__main__":
    main()
