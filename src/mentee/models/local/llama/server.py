"""Starts the llama.cpp worker and talks to it over loopback."""

import asyncio
import json
import secrets
import subprocess
import sys
from collections.abc import Awaitable
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp

from mentee.errors import ModelError
from mentee.models.cores import threads
from mentee.models.errors import Rejected, TooLong
from mentee.models.local import DEFAULT_MODEL
from mentee.models.local.child import Child, Stalled


class ServerStopped(ModelError):
    """The server's process has ended, or never started."""


async def check_loadable() -> None:
    """Refuse if llama.cpp's native library does not load on this machine."""
    command = [sys.executable, "-P", "-c", "import xllamacpp"]
    result = await asyncio.to_thread(subprocess.run, command, capture_output=True)
    if result.returncode != 0:
        raise _cannot_load(_cause(result.stderr))


class LlamaServer:
    def __init__(self, path: Path, window: int) -> None:
        self.key = secrets.token_urlsafe(24)
        self.address = ""
        self._path = path
        self._process = Child(str(Path(__file__).with_name("worker.py")))
        self._settings = {"path": str(path), "key": self.key, "window": window, "threads": threads()}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True),
            headers={"Authorization": f"Bearer {self.key}"},
            timeout=aiohttp.ClientTimeout(),
        )

    async def start(self) -> None:
        self.address = await self._watched(asyncio.to_thread(self._await_address))

    def _await_address(self) -> str:
        assert self._process.stdin
        assert self._process.stdout
        with suppress(BrokenPipeError):  # If it has died already, its log says why.
            self._process.stdin.write(json.dumps(self._settings).encode() + b"\n")
            self._process.stdin.flush()
        for line in self._process.stdout:
            if line.startswith(b"ready "):
                return line.split()[1].decode()
        raise self._stopped("could not load")

    async def ask(self, route: str, body: dict[str, Any] | None = None) -> Any:
        if not self.address:
            raise self._stopped("could not load")
        return await self._watched(self._request(route, body))

    async def _watched(self, answer: Awaitable[Any]) -> Any:
        try:
            return await self._process.watched(answer)
        except Stalled as stalled:
            self._process.kill()
            raise ServerStopped(f"llama.cpp does not answer ({stalled}).", "Run again to go on.") from None

    async def _request(self, route: str, body: dict[str, Any] | None) -> Any:
        method = "GET" if body is None else "POST"
        try:
            async with self._session.request(method, f"{self.address}/{route}", json=body) as response:
                answer = json.loads((await response.read()).decode(errors="replace"))
        except aiohttp.ClientError as error:
            raise self._stopped("stopped while running") from error
        if response.status != 200:
            fault = TooLong if answer["error"].get("type") == "exceed_context_size_error" else Rejected
            raise fault(answer["error"]["message"])
        return answer

    async def close(self) -> None:
        self._process.close()
        await self._session.close()

    def _stopped(self, what: str) -> ModelError:
        if self._process.log.closed:
            return ServerStopped("The model was closed while it was answering.")
        self._process.log.seek(0)
        cause = _cause(self._process.log.read())
        if cause.startswith("ImportError"):
            return _cannot_load(cause)
        return ServerStopped(
            f"llama.cpp {what} {self._path} ({cause}).",
            "Check that it is a whole GGUF chat model and that there is enough free memory.",
        )


def _cause(log: bytes) -> str:
    lines = log.decode(errors="replace").strip().splitlines() or ["no message"]
    # The lines of a traceback that quote code are indented.
    errors = [line for line in lines if "error" in line.lower() and not line.startswith(" ")]
    return (errors[0] if errors else lines[-1]).strip()[:200]


def _cannot_load(cause: str) -> ModelError:
    repair = "Reinstall the xllamacpp package"
    if "libgomp" in cause:
        repair = "Install OpenMP (apt install libgomp1, or dnf install libgomp)"
    return ServerStopped(
        f"llama.cpp cannot load on this machine ({cause}).",
        f"{repair}, or choose a model that does not need it, such as {DEFAULT_MODEL}.",
    )
