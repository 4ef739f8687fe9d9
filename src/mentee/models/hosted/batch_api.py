"""OpenAI's Batch API, through its SDK: submit lines, and later ask what became of them."""

import json
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Final

import openai
import truststore
from openai.types import Batch

from mentee.errors import ModelError
from mentee.messages import Fix, option
from mentee.models.errors import CallError
from mentee.models.hosted.endpoint import Endpoint
from mentee.models.hosted.refusals import read_refusal
from mentee.models.http import is_loopback

_ROUTE: Final = "/v1/chat/completions"
_FINAL = ("completed", "failed", "expired", "cancelled")
# An uploaded file expires after this many seconds, in case its batch is never collected.
_UPLOAD_LIFETIME = 3 * 24 * 3600
_MAX_CLOCK_SKEW = 3600


@dataclass(frozen=True)
class BatchStatus:
    """What became of a batch. One that the provider does not know is over, with no answers."""

    is_over: bool = True
    answers: Mapping[str, str] = field(default_factory=dict)
    """These are the lines of its output and error files, by their ids."""
    was_too_large: bool = False
    failure: str | None = None


def line_of(id: str, body: Mapping[str, Any]) -> bytes:
    return json.dumps({"custom_id": id, "method": "POST", "url": _ROUTE, "body": body}).encode() + b"\n"


class BatchApi:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        connections = openai.DefaultAsyncHttpxClient(
            follow_redirects=False,
            verify=truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=not is_loopback(endpoint.url),
        )
        # Never None, or the SDK would send OPENAI_API_KEY to an endpoint that it is not meant for.
        key = endpoint.address.key or "none"
        self._client = openai.AsyncOpenAI(api_key=key, base_url=endpoint.url, http_client=connections)

    async def close(self) -> None:
        await self._client.close()

    async def submit(self, lines: bytes, name: str) -> str:
        """Submit a batch. `name` finds it again, should its id never arrive."""
        with self._translated_errors():
            file = await self._client.files.create(
                file=(f"{name}.jsonl", lines),
                purpose="batch",
                expires_after={"anchor": "created_at", "seconds": _UPLOAD_LIFETIME},
            )
            once = self._client.with_options(max_retries=0)  # A second try might make a second batch.
            batch = await once.batches.create(
                input_file_id=file.id, endpoint=_ROUTE, completion_window="24h", metadata={"mentee": name}
            )
        return batch.id

    async def status(self, id: str | None, name: str, submitted_at: float) -> BatchStatus:
        with self._translated_errors():
            batch = await self._find(id, name, submitted_at)
            if batch is None or batch.status not in _FINAL:
                return BatchStatus(is_over=batch is None)
            answers: dict[str, str] = {}
            for file in filter(None, (batch.error_file_id, batch.output_file_id)):
                with suppress(openai.NotFoundError):  # Files last 30 days.
                    answers |= _by_id((await self._client.files.content(file)).text)
            with suppress(openai.APIError):  # It holds the user's text, and has done its job.
                await self._client.files.delete(batch.input_file_id)
        errors = (batch.errors and batch.errors.data) or []
        failure = self._endpoint.without_key(str(errors[0].message), is_error=True)[:300] if errors else None
        was_too_large = any(error.code == "token_limit_exceeded" for error in errors)
        return BatchStatus(True, answers, was_too_large, failure)

    async def _find(self, id: str | None, name: str, submitted_at: float) -> Batch | None:
        if id:
            try:
                return await self._client.batches.retrieve(id)
            except openai.NotFoundError:
                if time.time() - submitted_at > 30 * 24 * 3600:
                    return None
                raise ModelError(
                    f"{self._endpoint.host} does not know the batch {id}.", "Use the key that submitted it."
                ) from None
        async for batch in self._client.batches.list(limit=100):  # Newest first.
            if (batch.metadata or {}).get("mentee") == name:
                return batch
            if batch.created_at < submitted_at - _MAX_CLOCK_SKEW:
                break
        return None

    @contextmanager
    def _translated_errors(self) -> Iterator[None]:
        host = self._endpoint.host
        try:
            yield
        except openai.APIStatusError as error:
            if error.status_code in (404, 405):
                raise ModelError(f"{host} has no Batch API.", Fix("Leave out {}.", option("batch"))) from None
            body = self._endpoint.without_key(error.response.text, is_error=True)
            translated = self._endpoint.error_for(read_refusal(error.status_code, body, {}))
            if isinstance(translated, CallError):
                raise ModelError(
                    f"The Batch API at {host} failed ({translated.cause}).", "Run again later."
                ) from None
            raise translated from None
        except (openai.APIError, AttributeError, ValueError):  # The last two: a reply of another shape.
            raise ModelError(f"The Batch API at {host} gave no usable reply.", "Run again later.") from None


def _by_id(text: str) -> Iterator[tuple[str, str]]:
    for line in text.split("\n"):
        with suppress(ValueError, KeyError, TypeError):
            yield str(json.loads(line)["custom_id"]), line
