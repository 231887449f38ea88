"""Serves the page and its resources to whoever has the token."""

import contextlib
import ipaddress
import secrets
import select
import socket
import socketserver
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Final
from urllib.parse import parse_qs

import msgspec

from mapper.analyzer.chat.conversation import Asked, converse
from mapper.analyzer.chat.endpoint import Endpoint
from mapper.analyzer.document import page_document
from mapper.analyzer.ready import page_json
from mapper.analyzer.resources import CHAT, Resources
from mapper.errors import MapperError

LOOPBACK: Final = "127.0.0.1"
_MOST_QUESTION_BYTES: Final = 1 << 18
_HEADERS: Final = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class AnalyzerServer(socketserver.ThreadingTCPServer):
    """Listens from the moment that it is made. Port 0 takes any free port. It connects to nothing but `endpoint`."""

    allow_reuse_address = True
    daemon_threads = True

    def __init__(
        self, resources: Resources, address: str = LOOPBACK, port: int = 0, endpoint: Endpoint | None = None
    ) -> None:
        self.resources, self.endpoint = resources, endpoint
        self.token = secrets.token_urlsafe(24)
        try:
            self._address = ipaddress.ip_address(LOOPBACK if address == "localhost" else address)
        except ValueError:
            raise MapperError(f"{address!r} is not an IP address. Give --bind one such as {LOOPBACK}.") from None
        self.address_family = socket.AF_INET6 if self._address.version == 6 else socket.AF_INET
        try:
            super().__init__((str(self._address), port), _Handler)
        except OSError as error:
            raise MapperError(
                f"cannot listen on {address}, port {port}: {error.strerror}. Choose another --port or --bind."
            ) from None

    @property
    def is_private(self) -> bool:
        return self._address.is_loopback

    @property
    def url(self) -> str:
        host = f"[{self._address}]" if self._address.version == 6 else str(self._address)
        if self._address.is_unspecified:
            host = "localhost"
        return f"http://{host}:{self.server_address[1]}/?token={self.token}"


class _Handler(BaseHTTPRequestHandler):
    server: AnalyzerServer
    timeout = 60

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_GET(self) -> None:
        name, endpoint = self._name(), self.server.endpoint
        if name == "":
            self._send(HTTPStatus.OK, page_document(), "text/html")
        elif name == CHAT and endpoint:
            self._send(HTTPStatus.OK, page_json({"host": endpoint.host, "model": endpoint.model}), "application/json")
        elif name is not None:
            self._send_resource(name)

    def do_POST(self) -> None:
        name, endpoint, size = self._name(), self.server.endpoint, self.headers.get("Content-Length", "")
        if name is None:
            return
        if name != CHAT or endpoint is None:
            self._refuse(HTTPStatus.NOT_FOUND, "Free text needs a server that was started with --chat-url.")
        elif not (size.isdecimal() and len(size) < 10 and int(size) <= _MOST_QUESTION_BYTES):
            self._refuse(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "The conversation is too long. Clear it, and ask again.")
        else:
            self._send_reply(endpoint, self.rfile.read(int(size)))

    def log_message(self, format: str, *args: object) -> None:
        """Keeps the token out of logs."""

    def _name(self) -> str | None:
        """What is asked for. Without the token, the request is refused."""
        path, _, query = self.path.partition("?")
        token = parse_qs(query).get("token", [""])[0]
        if secrets.compare_digest(token.encode(), self.server.token.encode()):
            return path.removeprefix("/")
        self._refuse(HTTPStatus.FORBIDDEN, "The token is missing or wrong. Open the URL that mapper analyze printed.")
        return None

    def _send_reply(self, endpoint: Endpoint, body: bytes) -> None:
        try:
            asked = msgspec.json.decode(body, type=Asked)
            reply = converse(endpoint, self.server.resources.library, asked, self._has_left)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            self._refuse(HTTPStatus.BAD_REQUEST, f"The question cannot be read: {error}.")
        except MapperError as error:
            self._refuse(HTTPStatus.CONFLICT, str(error))
        else:
            self._send(HTTPStatus.OK, page_json(reply), "application/json")

    def _has_left(self) -> bool:
        """Whether the page has closed the connection, as its Stop button does."""
        readable, _, _ = select.select([self.connection], [], [], 0)
        return bool(readable) and not self.connection.recv(1, socket.MSG_PEEK)

    def _send_resource(self, name: str) -> None:
        try:
            data = self.server.resources.read(name)
        except MapperError as error:
            self._refuse(HTTPStatus.CONFLICT, str(error))
            return
        if data is None:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such dump, or it has changed. Reload the page.")
        else:
            self._send(HTTPStatus.OK, data, "application/json" if name.endswith(".json") else "text/javascript")

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        self._send(status, reason.encode(), "text/plain")

    def _send(self, status: HTTPStatus, body: bytes, media_type: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{media_type}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        for name, value in _HEADERS.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
