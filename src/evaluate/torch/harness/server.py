"""Imports torch once, never touches a device, and forks for each connection from duse."""

import ctypes
import json
import os
import select
import signal
import socket
import sys
import warnings

import judge
from children import Json, describe_exit, fork

PR_SET_CHILD_SUBREAPER = 36
OUTPUT_KEPT = 8192


def mind(connection: socket.socket) -> None:
    """Runs one job, and adopts its orphans until duse ends the whole tree."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    connection.sendall(b"%d\n" % os.getpid())
    request = json.loads(connection.makefile("rb").readline())
    os.environ.update(request["environment"])
    (output, to_output), (finding, to_finding) = os.pipe(), os.pipe()

    def work() -> None:
        for stream in (1, 2):
            os.dup2(to_output, stream)
        with open(to_finding, "w") as answer:
            json.dump(judge.answer(request), answer)

    pid = fork(work, keep=[to_output, to_finding])
    os.close(to_finding)
    printed = b""
    while output in select.select([output, finding], [], [])[0]:
        printed = (printed + os.read(output, 1 << 16))[-OUTPUT_KEPT:]
        if select.select([finding], [], [], 0)[0]:
            break
    with open(finding) as answer:
        text = answer.read()
    found: Json = json.loads(text) if text else {"wrong": f"the judge {describe_exit(pid)}"}
    reply = {"finding": found, "output": printed.decode(errors="replace")}
    connection.sendall(json.dumps(reply).encode() + b"\n")
    signal.pause()


def main() -> None:
    # They would end up in every reason that a model is sent.
    warnings.simplefilter("ignore")
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(socket.AF_UNIX) as listener:
        # A relative name, because a socket's path must be short.
        listener.bind("starting")
        listener.listen(128)
        os.rename("starting", sys.argv[1])
        while True:
            with listener.accept()[0] as connection:
                fork(lambda: mind(connection), keep=[connection.fileno()])


if __name__ == "__main__":
    main()
