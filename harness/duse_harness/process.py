"""Forking, confining a fork by the rules that duse worked out, and reporting its errors."""

import contextlib
import ctypes
import os
import resource
import struct
import sys
import traceback
from collections.abc import Callable
from typing import Any

from .channel import Channel
from .messages import Fault, Json, TaskFault

PR_SET_SECCOMP, PR_SET_NO_NEW_PRIVS, SECCOMP_MODE_FILTER = 22, 38, 2
LANDLOCK_CREATE_RULESET, LANDLOCK_ADD_RULE, LANDLOCK_RESTRICT_SELF = 444, 445, 446
CAPABILITY_VERSION_3 = 0x20080522


def fork(work: Callable[[], None], keep: list[int]) -> int:
    """Runs `work` in a child that holds only the standard streams and `keep`. Gives its id."""
    if pid := os.fork():
        return pid
    try:
        for name in os.listdir("/proc/self/fd"):
            if int(name) > 2 and int(name) not in keep:
                # Not closed: an object left from the parent could close a new file by mistake.
                os.dup2(0, int(name), inheritable=False)
        work()
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        sys.stderr.flush()
    os._exit(1)


def explain(error: BaseException) -> str:
    """Gives an error's traceback without the harness's frames."""
    frames = traceback.extract_tb(error.__traceback__)
    own = [f for f in frames if not f.filename.startswith((os.path.dirname(__file__), "<frozen"))]
    lines = traceback.format_list(own[:3] + own[3:][-2:]) + traceback.format_exception_only(error)
    cause = f"caused by {error.__cause__!r}" if error.__cause__ else ""
    return "".join(lines) + cause


def answer_requests(server: object, channel: Channel) -> None:
    """Answers each request with the method of its name."""
    while True:
        arguments = channel.receive()
        try:
            reply: Json = {"Ok": getattr(server, arguments.pop("request"))(**arguments)}
        except Fault as fault:
            reply = {"Err": fault.reply}
        except Exception as error:
            reply = {"Err": TaskFault(explain(error)).reply}
        sys.stdout.flush()
        channel.send(reply)


def pin_threads(core: int) -> None:
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), {core})


def confine(rules: Json) -> None:
    """Enters the sandbox. It must precede the first thread, which Landlock would not reach."""
    libc = ctypes.CDLL(None, use_errno=True)

    def call(function: Any, *arguments: int | bytes | None) -> int:
        result = int(function(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))
        if result < 0:
            raise OSError(ctypes.get_errno(), "cannot enter the sandbox")
        return result

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    largest, hard = rules["largest_file"], resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    largest = largest if hard == resource.RLIM_INFINITY else min(largest, hard)
    resource.setrlimit(resource.RLIMIT_FSIZE, (largest, largest))
    call(libc.prctl, PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    attributes = struct.pack("=QQQ", rules["handled"], 0, rules["scoped"])
    ruleset = call(libc.syscall, LANDLOCK_CREATE_RULESET, attributes, len(attributes), 0)
    for path, access in rules["paths"]:
        handle = os.open(path, os.O_PATH)
        call(libc.syscall, LANDLOCK_ADD_RULE, ruleset, 1, struct.pack("=Qi", access, handle), 0)
        os.close(handle)
    call(libc.syscall, LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
    call(libc.capset, struct.pack("=Ii", CAPABILITY_VERSION_3, 0), bytes(24))
    for instructions in rules["filters"]:
        code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *i) for i in instructions))
        program = struct.pack("HP", len(instructions), ctypes.addressof(code))
        call(libc.prctl, PR_SET_SECCOMP, SECCOMP_MODE_FILTER, program, 0, 0)
