"""A mock of an OpenAI-compatible endpoint, on a free port of the loopback address."""

import contextlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from mapper.analyzer.chat.endpoint import Endpoint

KEY = "sk-test-0123456789"


def says(text, finish_reason="stop"):
    return 200, {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}]}


def calls(*functions):
    """Each is a query's name and its arguments."""
    tool_calls = [
        {"id": f"id{index}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for index, (name, arguments) in enumerate(functions)
    ]
    return 200, {"choices": [{"message": {"content": None, "tool_calls": tool_calls}, "finish_reason": "tool_calls"}]}


class MockEndpoint(ThreadingHTTPServer):
    """Takes each reply from `script`: a status and a body, or a function that is given the handler."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.script, self.requests, self.closing = [], [], threading.Event()
        self.url = f"http://127.0.0.1:{self.server_port}/v1"

    def endpoint(self, timeout_s=30):
        return Endpoint(self.url, "mock-model", KEY, timeout_s)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append({"path": self.path, "authorization": self.headers["Authorization"], **body})
        step = self.server.script.pop(0)
        with contextlib.suppress(ConnectionError):
            step(self) if callable(step) else self.reply(*step)

    def reply(self, status, body):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("Location", f"{self.server.url}/elsewhere")
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *arguments):
        pass


@contextlib.contextmanager
def mock_endpoint():
    with MockEndpoint() as mock:
        threading.Thread(target=mock.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield mock
        finally:
            mock.closing.set()
            mock.shutdown()
