"""Downloads from Hugging Face that go on where an interrupted one stopped.

`huggingface_hub` starts again from the first byte in a new process, which is too much to lose of 3 GB.
"""

import asyncio
import hashlib
import logging
import os
import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import aiohttp
import filelock

from mentee.errors import ModelError
from mentee.models.http import open_session, public_form, retry_after
from mentee.progress import Progress
from mentee.util.atomic import put_in_place
from mentee.util.cache import cache_error, cache_folder, make_writable

log = logging.getLogger(__name__)

_ATTEMPTS_WITHOUT_PROGRESS = 3
_MAX_SECONDS_THROTTLED = 900
_ON = ("1", "true", "yes", "on")


@asynccontextmanager
async def locked(folder: Path) -> AsyncIterator[None]:
    """Let one process at a time fill a folder of the cache."""
    lock = filelock.FileLock(make_writable(folder) / ".lock", thread_local=False)
    while True:
        try:
            lock.acquire(blocking=False)
            break
        except filelock.Timeout:
            await asyncio.sleep(0.2)
    try:
        yield
    except OSError as error:
        raise cache_error(folder, error) from error
    finally:
        lock.release()


class Repository:
    def __init__(
        self, name: str, progress: Progress, revision: str | None = None, subfolder: str = ""
    ) -> None:
        self.name = name
        self.folder = cache_folder() / "models" / name.replace("/", "--") / subfolder
        self.revision = revision
        self._checksums: dict[str, str] = {}
        self._progress = progress
        self._waited = 0.0
        self._endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")

    def locked(self) -> AbstractAsyncContextManager[None]:
        return locked(self.folder)

    async def list_files(self) -> list[str]:
        try:
            async with self._get(f"api/models/{self.name}?blobs=true") as response:
                listing = await response.json(content_type=None)
            # Later downloads name the commit, so that a resumed file never mixes two versions.
            self.revision = self.revision or listing["sha"]
            if self.revision == listing["sha"]:
                large = [entry for entry in listing["siblings"] if entry.get("lfs")]
                self._checksums = {entry["rfilename"]: entry["lfs"].get("sha256") for entry in large}
            return [entry["rfilename"] for entry in listing["siblings"]]
        except (aiohttp.ClientError, TimeoutError, ValueError, KeyError) as error:
            raise self._unreachable(error) from error

    async def download(self, file: str, sha256: str | None = None) -> Path:
        target = self.folder / Path(file).name
        if target.exists():
            return target
        part = target.with_name(f"{target.name}.{quote(self.revision or 'main', safe='')[:12]}.part")
        part.touch()
        stalls = 0
        while True:
            size_before = part.stat().st_size
            try:
                await self._append(file, part)
                break
            except (aiohttp.ClientError, TimeoutError) as error:
                stalls = 0 if part.stat().st_size > size_before else stalls + 1
                if stalls == _ATTEMPTS_WITHOUT_PROGRESS:
                    raise self._unreachable(error) from error
                await asyncio.sleep(stalls / 2)
        sha256 = sha256 or self._checksums.get(file)
        if sha256 and await asyncio.to_thread(_sha256, part) != sha256:
            part.unlink()
            raise ModelError(f"The download of {self.name} arrived damaged. Run again to fetch it afresh.")
        await asyncio.to_thread(put_in_place, part, target)
        return target

    async def _append(self, file: str, part: Path) -> None:
        have = part.stat().st_size
        path = f"{self.name}/resolve/{self.revision or 'main'}/{quote(file)}"
        async with self._get(path, start=have) as response:
            if response.status == 416:  # Nothing lies past what we have.
                return
            have = have if response.status == 206 else 0
            total = None if response.content_length is None else have + response.content_length
            with (
                part.open("ab" if have else "wb") as stream,
                self._progress.track(f"Downloading {self.name} {file}", total, have) as advance,
            ):
                async for block in response.content.iter_any():
                    stream.write(block)
                    advance(len(block))

    @asynccontextmanager
    async def _get(self, path: str, start: int = 0) -> AsyncIterator[aiohttp.ClientResponse]:
        if os.environ.get("HF_HUB_OFFLINE", "").lower() in _ON:
            raise ModelError(
                f"{self.name} is not on this machine, and HF_HUB_OFFLINE forbids downloading it. "
                "Unset that, or copy the cache folder from a machine that has the model."
            )
        patience = float(os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT") or 60)
        timeout = aiohttp.ClientTimeout(sock_connect=20, sock_read=patience)
        async with (
            open_session(self._endpoint, timeout) as session,
            await self._request(session, path, start) as response,
        ):
            if response.status in (401, 403, 404):
                raise ModelError(
                    f"Hugging Face does not offer {path} (HTTP {response.status}). "
                    "Check the name. For a private or gated model, set HF_TOKEN or run 'hf auth login'."
                )
            if response.status != 416:
                response.raise_for_status()
            yield response

    async def _request(self, session: aiohttp.ClientSession, path: str, start: int) -> aiohttp.ClientResponse:
        """Wait out a rate limit. A token that has expired must not stand in the way of a public model."""
        headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-"} if start else {})
        if token := _token():
            headers["Authorization"] = f"Bearer {token}"  # aiohttp drops it on a redirect to another host.
        while True:
            response = await session.get(f"{self._endpoint}/{path}", headers=headers, read_bufsize=1 << 20)
            wait = _seconds_to_wait(response)
            if response.status == 429 and self._waited + wait <= _MAX_SECONDS_THROTTLED:
                log.info("Hugging Face asks for a pause of %.0f s. Signing in raises its limits.", wait)
                response.release()
                self._waited += wait
                await asyncio.sleep(wait)
            elif response.status == 401 and "Authorization" in headers:
                del headers["Authorization"]
                response.release()
            else:
                return response

    def _unreachable(self, error: Exception) -> ModelError:
        cause = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else str(error)
        return ModelError(
            f"Could not download {self.name} from {public_form(self._endpoint)}: {cause or 'timed out'}. "
            "Check the connection and run again; the download goes on where it stopped."
        )


def _token() -> str:
    """Return the token from the environment, or else the one that `hf auth login` has saved."""
    if token := os.environ.get("HF_TOKEN") or os.environ.get("HUGGING_FACE_HUB_TOKEN"):
        return token.strip()
    home = os.environ.get("HF_HOME") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "huggingface")
    if os.environ.get("HF_HUB_DISABLE_IMPLICIT_TOKEN", "").lower() not in _ON:
        with suppress(OSError, UnicodeError):
            path = Path(os.environ.get("HF_TOKEN_PATH") or Path(home, "token"))
            return "".join(path.expanduser().read_text(encoding="ascii").split())
    return ""


def _seconds_to_wait(response: aiohttp.ClientResponse) -> float:
    until_reset = re.search(r"\bt=(\d{1,9})", response.headers.get("RateLimit", ""))
    seconds = retry_after(until_reset[1] if until_reset else response.headers.get("Retry-After"))
    return 10 if seconds is None else max(seconds, 1)


def _sha256(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
