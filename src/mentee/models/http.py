"""HTTP sessions that follow the system's certificates and the usual proxy variables."""

import ipaddress
import math
import ssl
import time
import urllib.request
from contextlib import suppress
from email.utils import parsedate_to_datetime

import aiohttp
import truststore
from yarl import URL


def open_session(url: str, timeout: aiohttp.ClientTimeout) -> aiohttp.ClientSession:
    """A session for one endpoint. aiohttp's `trust_env` is not used: it reads `.netrc` on every call."""
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)),
        cookie_jar=aiohttp.DummyCookieJar(),
        proxy=_proxy_for(URL(url)),
        timeout=timeout,
    )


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
