"""Downloads from Hugging Face that go on where an interrupted one stopped.

`huggingface_hub` starts again from the first byte in a new process, which is too much to lose of 3 GB.
"""

import asyncio
import codecs
import hashlib
import logging
import math
import os
import re
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

import aiohttp
import filelock

from mentee.errors import ModelError
from mentee.messages import notify
from mentee.models.http import download, open_session, public_form, retry_after
from mentee.progress import Progress
from mentee.util.disk import cache_error, cache_folder, make_writable, put_in_place

_MAX_SECONDS_THROTTLED = 900
_PAGE = re.compile(rb"<(!doctype|!--|\?xml|html|head|body|meta|script|title)", re.I)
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
    """A repository on Hugging Face, and the folder of the cache that holds its files."""

    def __init__(
        self, name: str, progress: Progress, revision: str | None = None, subfolder: str = ""
    ) -> None:
        self.name = name
        self.folder = cache_folder() / "models" / name.replace("/", "--") / subfolder
        self.revision = revision
        self.sizes: dict[str, int] = {}
        """The bytes in each file, once they are listed."""
        self._checksums: dict[str, str] = {}
        self._progress = progress
        self._waited = 0.0
        self._endpoint = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")

    def locked(self) -> AbstractAsyncContextManager[None]:
        return locked(self.folder)

    async def list_files(self) -> list[str]:
        try:
            path = f"api/models/{self.name}?blobs=true"
            async with self._session() as session, await self._get(session, path, {}) as response:
                response.raise_for_status()
                listing = await response.json(content_type=None)
            # Later downloads name the commit, so that a resumed file never mixes two versions.
            self.revision = self.revision or listing["sha"]
            if self.revision == listing["sha"]:
                large = [entry for entry in listing["siblings"] if entry.get("lfs")]
                self._checksums = {entry["rfilename"]: entry["lfs"].get("sha256") for entry in large}
            self.sizes = {entry["rfilename"]: entry.get("size") or 0 for entry in listing["siblings"]}
            return list(self.sizes)
        except (aiohttp.ClientError, TimeoutError, ValueError, KeyError) as error:
            raise self._unreachable(error) from error

    async def download(self, file: str, sha256: str | None = None) -> Path:
        target = self.folder / Path(file).name
        if target.exists() and not _is_other_content(target, file):
            return target
        part = target.with_name(f"{target.name}.{quote(self.revision or 'main', safe='')[:12]}.part")
        path = f"{self.name}/resolve/{self.revision or 'main'}/{quote(file)}"
        try:
            async with self._session() as session:
                await download(partial(self._get, session, path), part, f"{self.name} {file}", self._progress)
        except (aiohttp.ClientError, TimeoutError) as error:
            raise self._unreachable(error) from error
        if _is_other_content(part, file):
            part.unlink()
            raise self._intercepted()
        sha256 = sha256 or self._checksums.get(file)
        if sha256 and await asyncio.to_thread(sha256_of, part) != sha256:
            part.unlink()
            raise ModelError(f"The download of {self.name} arrived damaged.", "Run again to fetch it afresh.")
        await asyncio.to_thread(put_in_place, part, target)
        return target

    def _session(self) -> aiohttp.ClientSession:
        if os.environ.get("HF_HUB_OFFLINE", "").lower() in _ON:
            raise ModelError(
                f"{self.name} is not on this machine, and HF_HUB_OFFLINE forbids downloading it.",
                "Unset that, or copy the cache folder from a machine that has the model.",
            )
        return open_session(self._endpoint, aiohttp.ClientTimeout(sock_connect=20, sock_read=_patience()))

    async def _get(
        self, session: aiohttp.ClientSession, path: str, headers: dict[str, str]
    ) -> aiohttp.ClientResponse:
        """Request a path, waiting as long as asked. If the token is refused, ask again without it."""
        if token := _token():
            headers["Authorization"] = f"Bearer {token}"  # aiohttp drops it on a redirect to another host.
        while True:
            response = await session.get(f"{self._endpoint}/{path}", headers=headers, read_bufsize=1 << 20)
            wait = _seconds_to_wait(response)
            if wait is not None:
                response.release()
                pause = f"Hugging Face asks for a pause of {wait:,.0f} s."
                hint = "Signing in raises its limits." if response.status == 429 else ""
                if self._waited + wait > _MAX_SECONDS_THROTTLED:
                    raise ModelError(pause, f"Run again after that. {hint}".rstrip())
                notify(pause, hint, level=logging.INFO)
                self._waited += wait
                await asyncio.sleep(wait)
            elif response.status == 401 and "Authorization" in headers:
                del headers["Authorization"]
                response.release()
            elif response.status in (401, 403, 404):
                response.release()
                raise ModelError(
                    f"Hugging Face does not offer {path} (HTTP {response.status}).",
                    "Check the name. For a private or gated model, set HF_TOKEN or run 'hf auth login'.",
                )
            elif response.ok and response.content_type == "text/html":
                response.release()
                raise self._intercepted()
            else:
                return response

    def _intercepted(self) -> ModelError:
        return ModelError(
            f"A web page came in place of a file of {self.name} from {public_form(self._endpoint)}.",
            "A proxy or a network's sign-in page may be in the way. Get past it, and run again.",
        )

    def _unreachable(self, error: Exception) -> ModelError:
        cause = f"HTTP {error.status}" if isinstance(error, aiohttp.ClientResponseError) else str(error)
        return ModelError(
            f"Could not download {self.name} from {public_form(self._endpoint)}: {cause or 'timed out'}.",
            "Check the connection and run again; the download goes on where it stopped.",
        )


def _patience() -> float:
    """Return the seconds for which a download may stand still."""
    given = os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT") or "60"
    with suppress(ValueError):
        if 0 <= float(given) < math.inf:
            return float(given)
    raise ModelError(f"HF_HUB_DOWNLOAD_TIMEOUT is '{given}'.", "Set it to a number of seconds, or unset it.")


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


def _is_other_content(path: Path, file: str) -> bool:
    """Whether what was saved for a model's file is plainly something else, such as a proxy's page."""
    with path.open("rb") as stream:
        start = stream.read(512).removeprefix(codecs.BOM_UTF8).lstrip()
    return not start.startswith((b"{", b"[")) if file.endswith(".json") else bool(_PAGE.match(start))


def _seconds_to_wait(response: aiohttp.ClientResponse) -> float | None:
    """Return the pause that a response asks for, if it asks for one."""
    seconds = retry_after(response.headers.get("Retry-After"))
    if response.status != 429:
        return max(seconds, 1) if response.status >= 500 and seconds is not None else None
    until_reset = re.search(r"\bt=(\d{1,9})", response.headers.get("RateLimit", ""))
    seconds = int(until_reset[1]) if until_reset else seconds
    return 10 if seconds is None else max(seconds, 1)


def sha256_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
