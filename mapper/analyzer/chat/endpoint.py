"""A client of the chat completions API. It connects to the user's address alone: through no proxy, and no redirect."""

import contextlib
import http.client
import ipaddress
import re
import socket
import textwrap
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from http import HTTPStatus
from typing import Any, Final
from urllib.parse import urlsplit

import msgspec

from mapper.errors import MapperError

TIMEOUT_S: Final = 120
_MOST_REPLY_BYTES: Final = 1 << 20
_PATH: Final = "/chat/completions"
_PRINTABLE: Final = re.compile(r"[!-~]*")
_SHORTEST_SECRET: Final = 8
"""Local servers take a word such as `none` for a key. Hiding that would garble replies, and protect nothing."""


class Function(msgspec.Struct, frozen=True):
    name: str
    arguments: str | dict[str, Any] | None = None
    """Text only if it is no JSON object."""


class ToolCall(msgspec.Struct, frozen=True):
    function: Function
    id: str | None = None


class _Part(msgspec.Struct, frozen=True):
    text: str = ""


class Message(msgspec.Struct, frozen=True):
    content: str | tuple[_Part, ...] | None = None
    tool_calls: tuple[ToolCall, ...] | None = None

    @property
    def text(self) -> str:
        return self.content if isinstance(self.content, str) else "".join(part.text for part in self.content or ())


class Choice(msgspec.Struct, frozen=True):
    message: Message
    finish_reason: str | None = None


class _Completion(msgspec.Struct, frozen=True):
    choices: tuple[Choice, ...]


@dataclass(frozen=True)
class Endpoint:
    url: str = field(repr=False)
    model: str
    key: str = field(default="", repr=False)
    timeout_s: float = TIMEOUT_S
    """For each request, from connecting to the reply's last byte."""

    def __post_init__(self) -> None:
        # No message repeats the address or the key: either may hold a secret.
        try:
            parts = urlsplit(self.url)
            is_address = parts.scheme in ("http", "https") and (parts.hostname or "").encode("idna") and parts.port != 0
        except ValueError:
            is_address = False
        if not is_address or not _PRINTABLE.fullmatch(self.url):
            raise MapperError("--chat-url is not an http or https address. Give one such as http://localhost:8080/v1.")
        if "@" in parts.netloc:
            raise MapperError("--chat-url holds a user name or a password. Put the key in MAPPER_CHAT_KEY instead.")
        if not _PRINTABLE.fullmatch(self.key):
            raise MapperError("MAPPER_CHAT_KEY holds a space or a letter that no key has. Set it to the key alone.")

    @property
    def host(self) -> str:
        return urlsplit(self.url).netloc

    @property
    def is_private(self) -> bool:
        """Whether the traffic is encrypted, or stays on this machine."""
        parts = urlsplit(self.url)
        with contextlib.suppress(ValueError):
            if ipaddress.ip_address(parts.hostname or "").is_loopback:
                return True
        return parts.scheme == "https" or parts.hostname == "localhost"

    def complete(self, messages: Sequence[Mapping[str, object]], tools: Sequence[Mapping[str, object]]) -> Choice:
        """Nothing that it returns or raises holds the key, even if the endpoint repeats it."""
        status, data = self._post(msgspec.json.encode({"model": self.model, "messages": messages, "tools": tools}))
        try:
            document = self._without_key(msgspec.json.decode(data))
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            document = None
        if status != HTTPStatus.OK or (isinstance(document, dict) and document.get("error")):
            raise MapperError(self._refusal(status, document))
        try:
            return msgspec.convert(document, _Completion).choices[0]
        except (msgspec.ValidationError, IndexError):
            raise MapperError(
                f"The reply of {self.host} is no chat completion. Check --chat-url, which often ends in /v1."
            ) from None

    def _post(self, body: bytes) -> tuple[int, bytes]:
        parts = urlsplit(self.url)
        path = parts.path.rstrip("/").removesuffix(_PATH) + _PATH + (f"?{parts.query}" if parts.query else "")
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {self.key}"} if self.key else {})
        connect = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
        connection = connect(parts.netloc, timeout=self.timeout_s)
        sockets: list[socket.socket] = []
        # The socket's own timeout starts again with every byte, so a trickle would never meet it.
        late = threading.Event()
        deadline = threading.Timer(self.timeout_s, _cut_off, [sockets, late])
        deadline.daemon = True
        deadline.start()
        try:
            connection.connect()
            sockets.append(connection.sock)
            if late.is_set():
                raise TimeoutError
            connection.request("POST", path, body, headers)
            with connection.getresponse() as response:
                data = response.read(_MOST_REPLY_BYTES + 1)
            if late.is_set():
                raise TimeoutError
        except (OSError, http.client.HTTPException) as error:
            raise MapperError(self._failure(TimeoutError() if late.is_set() else error)) from None
        finally:
            deadline.cancel()
            connection.close()
        if len(data) > _MOST_REPLY_BYTES:
            raise MapperError(f"The reply of {self.host} is over {_MOST_REPLY_BYTES >> 20} MB. Check --chat-url.")
        return response.status, data

    def _failure(self, error: Exception) -> str:
        if isinstance(error, TimeoutError):
            return (
                f"{self.host} did not answer within {self.timeout_s:g} s. Ask again, or give a longer --chat-timeout."
            )
        cause = error.strerror if isinstance(error, OSError) and error.strerror else "it gave no HTTP reply"
        return f"The connection to {self.host} failed: {cause}. Check that it runs, and --chat-url."

    def _refusal(self, status: int, document: object) -> str:
        refused = f"{self.host} answered with status {status}"
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            # Its own words are left out, since they often quote a part of the key.
            return f"{refused}. Set MAPPER_CHAT_KEY to a key that it accepts, and start mapper analyze again."
        if HTTPStatus.MULTIPLE_CHOICES <= status < HTTPStatus.BAD_REQUEST:
            return f"{refused}, a redirect, which is not followed. Give --chat-url the final address."
        error = document.get("error", document) if isinstance(document, dict) else None
        words = error.get("message") if isinstance(error, dict) else error
        reason = f": {textwrap.shorten(words, 300).rstrip('.')}" if isinstance(words, str) else ""
        if status == HTTPStatus.TOO_MANY_REQUESTS or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return f"{refused}{reason}. Ask again later."
        return f"{refused}{reason}. Check --chat-url, and that --chat-model names a model that can call tools."

    def _without_key(self, value: Any) -> Any:
        if isinstance(value, dict):
            if isinstance(value.get("arguments"), str):  # JSON within JSON, whose escapes could hide the key.
                with contextlib.suppress(msgspec.DecodeError):
                    value = value | {"arguments": msgspec.json.decode(value["arguments"], type=dict)}
            return {self._without_key(name): self._without_key(each) for name, each in value.items()}
        if isinstance(value, list):
            return list(map(self._without_key, value))
        is_secret = isinstance(value, str) and len(self.key) >= _SHORTEST_SECRET
        return value.replace(self.key, "[key]") if is_secret else value


def _cut_off(sockets: Sequence[socket.socket], late: threading.Event) -> None:
    late.set()
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
