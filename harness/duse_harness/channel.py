"""Lines of JSON over a Unix socket, each with at most one file descriptor."""

import json
import socket
from typing import Any

LONGEST_MESSAGE = 16 << 20


class Channel:
    """The two ends take turns, so a read never runs into the next message."""

    def __init__(self, connection: socket.socket) -> None:
        self.socket = connection
        self.descriptor: int | None = None

    @classmethod
    def of(cls, descriptor: int) -> "Channel":
        return cls(socket.socket(fileno=descriptor))

    def send(self, message: object, descriptor: int | None = None) -> None:
        line = json.dumps(message).encode() + b"\n"
        sent = 0 if descriptor is None else socket.send_fds(self.socket, [line], [descriptor])
        if sent < len(line):
            self.socket.sendall(line[sent:])

    def receive(self) -> Any:
        """Raises `EOFError` once the other end has gone."""
        line = b""
        while not line.endswith(b"\n"):
            part, descriptors, _, _ = socket.recv_fds(self.socket, 1 << 16, 1)
            if not part or len(line) > LONGEST_MESSAGE:
                raise EOFError
            line += part
            if descriptors:
                self.descriptor = descriptors[0]
        return json.loads(line)

    def take_descriptor(self) -> int:
        """Gives the descriptor that came with the last message."""
        descriptor, self.descriptor = self.descriptor, None
        if descriptor is None:
            raise ValueError("the message came without a file descriptor")
        return descriptor
