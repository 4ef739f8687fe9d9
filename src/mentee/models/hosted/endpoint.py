"""One OpenAI-compatible HTTP endpoint: sends JSON, and turns whatever goes wrong into the right error."""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import aiohttp
from aiohttp.http_exceptions import HttpProcessingError
from yarl import URL

from mentee.errors import ModelError
from mentee.messages import Fix, option
from mentee.models.errors import (
    CallError,
    OversizedReply,
    Rejected,
    Throttled,
    TooLong,
    Transient,
    Unreachable,
)
from mentee.models.hosted.catalogue import Provider, retirement_note
from mentee.models.hosted.credentials import Address
from mentee.models.hosted.refusals import Refusal, Verdict, read_refusal
from mentee.models.http import open_session

_MAX_REPLY_MEGABYTES, _MAX_EMBEDDINGS_MEGABYTES = 8, 32


class Refused(Rejected):
    """A refusal that the sender may be able to avoid by changing what it sends."""

    def __init__(self, message: str, refusal: Refusal) -> None:
        super().__init__(message)
        self.refusal = refusal
        self.names_the_input = refusal.is_by_filter


class Endpoint:
    def __init__(self, provider: Provider, address: Address, model_id: str, timeout: float) -> None:
        self.url = address.url
        self.host = str(URL(address.url).origin()).partition("://")[2]
        self._provider, self.address, self._model_id, self._timeout = provider, address, model_id, timeout
        self._headers = {"Content-Type": "application/json"}
        if address.key:
            self._headers["Authorization"] = f"Bearer {address.key}"
        self._session: aiohttp.ClientSession | None = None

    async def close(self) -> None:
        if self._session:
            await self._session.close()
            self._session = None

    async def post(self, route: str, body: dict[str, Any]) -> dict[str, Any]:
        sent = json.dumps(body)
        response, text = await self._send(route, sent.encode())
        return self.read(response.status, text, response.headers, sent)

    def read(self, status: int, text: str, headers: Mapping[str, str], sent: str) -> dict[str, Any]:
        reply = None
        if status == 200:
            with suppress(ValueError, RecursionError):
                reply = json.loads(text)
            if not isinstance(reply, dict):
                raise Transient(f"{self.host} sent a reply that is not JSON", maybe_billed=True)
            if not _holds_error(reply):
                return reply
        error = self.error_for(read_refusal(status, text, headers, sent))
        if isinstance(error, CallError) and reply and reply.get("usage"):  # It failed after work was done.
            error.maybe_billed = True
        raise error

    async def _send(self, route: str, data: bytes) -> tuple[aiohttp.ClientResponse, str]:
        if self._session is None:
            timeout = aiohttp.ClientTimeout(total=self._timeout, sock_connect=min(self._timeout, 15))
            self._session = open_session(self.url, timeout)
        megabytes = _MAX_EMBEDDINGS_MEGABYTES if route == "embeddings" else _MAX_REPLY_MEGABYTES
        try:
            # A redirect is never followed: the user's text and key go to the named host only.
            async with self._session.post(
                f"{self.url}/{route}", data=data, headers=self._headers, allow_redirects=False
            ) as response:
                received = bytearray()
                async for block in response.content.iter_any():
                    received += block
                    if len(received) > megabytes << 20:
                        received.clear()  # The error's traceback would keep it.
                        raise OversizedReply(
                            f"{self.host} sent a reply of over {megabytes} MB.", "Check the endpoint."
                        )
                return response, self.without_key(received.decode(errors="replace"), response.status != 200)
        except aiohttp.ClientSSLError as error:
            raise ModelError(
                f"No trusted TLS connection to {self.host}: {error.os_error}.",
                "Check the URL, or add its certificate to the system's store or SSL_CERT_FILE.",
            ) from None
        except aiohttp.ClientHttpProxyError as error:
            raise ModelError(f"The proxy refused with HTTP {error.status}.", "Check HTTPS_PROXY.") from None
        except (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError) as error:
            is_proxy = isinstance(error, aiohttp.ClientProxyConnectionError)
            raise Unreachable(f"cannot connect to {'the proxy' if is_proxy else self.host}") from None
        except TimeoutError:
            raise Transient(f"no reply within {self._timeout:g} s", maybe_billed=True) from None
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            raise Transient(f"the connection broke ({type(error).__name__})", maybe_billed=True) from None

    def without_key(self, text: str, is_error: bool) -> str:
        key = self.address.key
        # The dummies of local servers, such as "placeholder", may be ordinary words in a reply.
        is_secret = key and len(key) >= 8 and (is_error or len(key) >= 20 or any(map(str.isdigit, key)))
        return text.replace(key, "[key]") if key and is_secret else text

    def error_for(self, refusal: Refusal) -> Exception:
        if refusal.status == 403 and self._provider.forbidden_is_per_input:
            refusal = replace(refusal, verdict=Verdict.REJECTED)
        return error_for(refusal, self.host, self._model_id, self.address.key_source)


def error_for(refusal: Refusal, host: str, model_id: str, key_source: str) -> Exception:
    cause = f"HTTP {refusal.status}: {refusal.message.rstrip('.')}"
    match refusal.verdict:
        case Verdict.THROTTLED:
            return Throttled(cause, wait=refusal.wait)
        case Verdict.TRY_AGAIN:
            return Transient(cause, wait=refusal.wait, maybe_billed=refusal.status in (408, 504, 524))
        case Verdict.TOO_LONG:
            return TooLong(cause)
        case Verdict.REJECTED | Verdict.CUT_OFF:
            return Refused(cause, refusal)
        case Verdict.NO_MONEY:
            return ModelError(
                f"The account at {host} is out of credit or quota ({cause}).", "Top it up and run again."
            )
        case Verdict.BAD_KEY:
            return ModelError(
                f"{host} refused access ({cause}).",
                Fix(
                    "Check {}.",
                    key_source,
                    client="Whoever runs the server must check its key for the model.",
                ),
            )
        case Verdict.REDIRECTED:
            return ModelError(
                f"{host} answered with a redirect, which is never followed.", "Give the final URL."
            )
        case Verdict.NO_MODEL:
            advice = retirement_note(model_id) or "It may be retired or misspelt, or the URL may be wrong."
            return ModelError(
                f"{host} does not serve {model_id} ({cause}). {advice}",
                Fix("Choose one with {}.", option("model")),
            )


def _holds_error(reply: dict[str, Any]) -> bool:
    choices = reply.get("choices")
    first = choices[0] if isinstance(choices, list) and choices and isinstance(choices[0], dict) else {}
    return bool(reply.get("error") or first.get("error") or (reply.get("code") and not choices))
