"""HTTP sessions that follow the system's certificates and proxy variables, and downloads that resume."""

import asyncio
import ipaddress
import math
import ssl
import time
import urllib.request
from collections.abc import Awaitable, Callable
from contextlib import suppress
from email.utils import parsedate_to_datetime
from pathlib import Path

import aiohttp
import truststore
from yarl import URL

from mentee.progress import Progress

Get = Callable[[dict[str, str]], Awaitable[aiohttp.ClientResponse]]
"""Requests one file, with the given headers."""

_ATTEMPTS_WITHOUT_PROGRESS = 3


def open_session(url: str, timeout: aiohttp.ClientTimeout) -> aiohttp.ClientSession:
    """Open a session for one endpoint. aiohttp's `trust_env` is not used: it reads `.netrc` on every call."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)),
        cookie_jar=aiohttp.DummyCookieJar(),
        proxy=_proxy_for(URL(url)),
        timeout=timeout,
    )


async def download(get: Get, part: Path, title: str, progress: Progress) -> None:
    """Fetch what `part` still lacks of a file. A broken connection is tried again while it brings more."""
    part.touch()
    stalls = 0
    while True:
        size_before = part.stat().st_size
        try:
            return await _append(get, part, title, progress)
        except (aiohttp.ClientError, TimeoutError):
            stalls = 0 if part.stat().st_size > size_before else stalls + 1
            if stalls == _ATTEMPTS_WITHOUT_PROGRESS:
                raise
            await asyncio.sleep(stalls / 2)


async def _append(get: Get, part: Path, title: str, progress: Progress) -> None:
    have = part.stat().st_size
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={have}-"} if have else {})
    async with await get(headers) as response:
        if response.status == 416:  # Nothing lies past what we have.
            return
        response.raise_for_status()
        have = have if response.status == 206 else 0
        total = None if response.content_length is None else have + response.content_length
        with (
            part.open("ab" if have else "wb") as stream,
            progress.track(f"Downloading {title}", total, have) as advance,
        ):
            async for block in response.content.iter_any():
                stream.write(block)
                advance(len(block))


def is_loopback(url: str) -> bool:
    host = URL(url).host or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def public_form(url: str) -> str:
    """The URL without the parts that may hold a secret."""
    return str(URL(url).with_user(None).with_query(None))


def retry_after(header: str | None) -> float | None:
    """The seconds that a Retry-After header asks for, as a number or as a date."""
    with suppress(ValueError):
        seconds = float(header or "nan")
        if math.isfinite(seconds) and seconds >= 0:
            return seconds
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(header or "").timestamp() - time.time())
    return None


def _proxy_for(url: URL) -> str | None:
    if is_loopback(str(url)) or urllib.request.proxy_bypass(url.host or ""):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy
