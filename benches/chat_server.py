"""A server for OpenAI's chat completions on 127.0.0.1, whose replies come from a function."""

import itertools
import json
import threading
import time
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

Messages = list[dict[str, str]]
# From a request's number and messages to the reply. None is a refusal.
Answer = Callable[[int, Messages], str | None]


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, answer: Answer) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.answer = answer
        self.numbers = itertools.count()
        self.spans: list[tuple[float, float]] = []
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    server: Server

    def do_POST(self) -> None:
        began, number = time.monotonic(), next(self.server.numbers)
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        reply = self.server.answer(number, request["messages"])
        choice = {
            "message": {"role": "assistant", "content": reply},
            "finish_reason": "content_filter" if reply is None else "stop",
        }
        body = json.dumps({"choices": [choice]}).encode()
        self.server.spans.append((began, time.monotonic()))
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object, **__: object) -> None:
        pass
