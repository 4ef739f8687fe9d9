"""What every request passes first: host, origin, token and size. And what every reply gets."""

import json
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import Any
from urllib.parse import urlsplit

from fastapi import HTTPException
from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Send
from starlette.types import Scope as Connection

from mentee.memory.history.changes import default_author
from mentee.server.settings import MAX_BODY_BYTES, MAX_FILE_BYTES, Settings

Observe = Callable[[str, int, float], None]

_UPLOADS = [["files", name] for name in ("inspect", "learn", "label", "suggest", "student")]
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_POLICY = (
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
)
_DOCS_POLICY = f"{_POLICY}; script-src 'self' 'unsafe-inline'; style-src 'self' 'unsafe-inline'"


class Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        return json.dumps(content, separators=(",", ":")).encode()  # Escaped, so any string can be sent.


def refusal(
    status: int, message: str, headers: dict[str, str] | None = None, more: Mapping[str, Any] = {}
) -> Json:
    """Make an error reply in the shape that OpenAI's clients read, with `more` beside the error."""
    kind = "invalid_request_error" if status < 500 else "server_error"
    return Json({"error": {"message": message, "type": kind, "code": status}, **more}, status, headers)


class Guard:
    def __init__(self, app: ASGIApp, settings: Settings, observe: Observe) -> None:
        self._app, self._settings, self._observe = app, settings, observe

    async def __call__(self, connection: Connection, receive: Receive, send: Send) -> None:
        if connection["type"] != "http":
            return await self._app(connection, receive, send)
        default_author.set("http")
        began, path = time.perf_counter(), connection["path"]
        limit = MAX_FILE_BYTES if path.split("/")[-2:] in _UPLOADS else MAX_BODY_BYTES

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(
                    {
                        "Content-Security-Policy": _DOCS_POLICY if path == "/docs" else _POLICY,
                        "X-Content-Type-Options": "nosniff",
                        "Cache-Control": "no-store",
                    }
                )
                route = getattr(connection.get("route"), "name", "other")
                self._observe(route, message["status"], time.perf_counter() - began)
            await send(message)

        app = self._refusal(connection, limit) or self._app
        return await app(connection, _limited(receive, limit), send_with_headers)

    def _refusal(self, connection: Connection, limit: int) -> Json | None:
        headers, hosts = Headers(scope=connection), self._settings.hosts
        host = headers.get("host", "").lower()
        if hosts is not None and _name_in(host) not in (*_LOOPBACK, *hosts):
            return refusal(
                403, "This server does not answer to that host name. Start it with --allow-host NAME."
            )
        origin = headers.get("origin")
        if origin and origin.lower().partition("://")[2] != host:
            return refusal(403, "Pages from other sites may not use this server.")
        kind, _, token = headers.get("authorization", "").partition(" ")
        connection["access"] = self._settings.scope_of(token.strip() if kind.lower() == "bearer" else None)
        if connection["access"] is None and connection["path"].startswith(("/v1/", "/metrics")):
            return refusal(
                401, "Send a valid token as 'Authorization: Bearer TOKEN'.", {"WWW-Authenticate": "Bearer"}
            )
        length = headers.get("content-length", "")
        if length.isdecimal() and int(length) > limit:
            return refusal(413, _too_large(limit))
        return None


def _name_in(host: str) -> str | None:
    try:
        return urlsplit(f"//{host}").hostname
    except ValueError:
        return None


def _limited(receive: Receive, limit: int) -> Callable[[], Awaitable[Message]]:
    """Enforce the limit on a body that does not state its length."""
    received = 0

    async def receive_counted() -> Message:
        nonlocal received
        message = await receive()
        received += len(message.get("body", b""))
        if received > limit:
            raise HTTPException(413, _too_large(limit))
        return message

    return receive_counted


def _too_large(limit: int) -> str:
    return f"The body is over {limit:,} bytes. Send it in parts."
