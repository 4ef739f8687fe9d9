"""Starts the llama.cpp worker and talks to it over loopback."""

import asyncio
import json
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import aiohttp

from mentee.errors import ModelError
from mentee.models.cores import threads
from mentee.models.errors import Rejected, TooLong


class LlamaServer:
    def __init__(self, path: Path, window: int) -> None:
        self.key = secrets.token_urlsafe(24)
        self.address = ""
        self._path = path
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-P", str(Path(__file__).with_name("worker.py"))],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        self._settings = {"path": str(path), "key": self.key, "window": window, "threads": threads()}
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(force_close=True),
            headers={"Authorization": f"Bearer {self.key}"},
            timeout=aiohttp.ClientTimeout(),
        )

    async def start(self) -> None:
        self.address = await asyncio.to_thread(self._await_address)

    def _await_address(self) -> str:
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(json.dumps(self._settings).encode() + b"\n")
        self._process.stdin.flush()
        for line in self._process.stdout:
            if line.startswith(b"ready "):
                return line.split()[1].decode()
        raise self._stopped("could not load")

    async def ask(self, route: str, body: dict[str, Any] | None = None) -> Any:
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
        self._process.kill()
        self._process.wait()
        await self._session.close()
        for stream in (self._process.stdin, self._process.stdout, self._log):
            if stream:
                stream.close()

    def _stopped(self, what: str) -> ModelError:
        self._log.seek(0)
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        cause = next(
            (line for line in lines if "error" in line.lower()), lines[-1] if lines else "no message"
        )
        return ModelError(
            f"llama.cpp {what} {self._path} ({cause.strip()[:200]}). "
            "Check that it is a whole GGUF chat model and that there is enough free memory."
        )
