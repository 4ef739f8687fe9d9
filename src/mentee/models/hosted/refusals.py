"""Reads a provider's error and decides: wait, fail this row, or stop the run."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from mentee.models.http import retry_after


class Verdict(Enum):
    THROTTLED = auto()
    TRY_AGAIN = auto()
    TOO_LONG = auto()
    CUT_OFF = auto()
    REJECTED = auto()
    """This input, or one of our parameters, was refused."""
    NO_MONEY = auto()
    BAD_KEY = auto()
    NO_MODEL = auto()
    REDIRECTED = auto()


_NO_MONEY = re.compile(
    r"insufficient_quota|credit_balance_exhausted|billing_not_active|spend_limit_(exceeded|reached)"
    r"|usage_limit_exceeded|usage limits|key limit exceeded|credit balance is too low|quotaid\W+\w*perday"
)
_NO_MODEL = re.compile(
    r"model_not_found|deploymentnotfound|unknown model|not a valid model|model_deprecated"
    r"|model.{0,80}(does not exist|has been (deprecated|retired|decommissioned)|is unavailable)"
)
_TOO_LONG = re.compile(
    r"context[ _](length|size|window)|prompt is too long|max tokens of \d+ exceeded|request too large"
    r"|input token count.*exceeds|input is too (large|long)|input length exceeds"
    r"|must have less than \d+ tokens"
)
NO_SYSTEM_ROLE = re.compile(
    r"system (role|messages?|prompts?|instructions?).{0,20}(not (supported|enabled|allowed)|unsupported)"
    r"|(n(o|')t support|unsupported).{0,30}\bsystem\b|developer instruction is not enabled"
    r"|roles must alternate|only user and (assistant|model) roles"
)
_BY_STATUS = {
    401: Verdict.BAD_KEY,
    402: Verdict.NO_MONEY,
    403: Verdict.BAD_KEY,
    404: Verdict.NO_MODEL,
    405: Verdict.NO_MODEL,
    407: Verdict.BAD_KEY,
    408: Verdict.TRY_AGAIN,
    409: Verdict.TRY_AGAIN,
    410: Verdict.NO_MODEL,
    412: Verdict.NO_MONEY,
    413: Verdict.TOO_LONG,
    429: Verdict.THROTTLED,
    529: Verdict.THROTTLED,
}


@dataclass(frozen=True)
class Refusal:
    status: int
    message: str
    verdict: Verdict
    parameter: str = ""
    wait: float | None = None

    @property
    def is_by_filter(self) -> bool:
        """Whether a content filter refused, going by the wording: providers share no code for it."""
        return bool(re.search("filter|flag|policy|moderat", self.message, re.I))

    @property
    def is_unexplained(self) -> bool:
        """Whether it calls the request bad, without blaming the input."""
        blames_input = self.is_by_filter or re.search(r"\b(prompt|content)\b", self.message, re.I)
        return self.status in (400, 422) and not blames_input


def read_refusal(status: int, body: str, headers: Mapping[str, str], sent: str = "") -> Refusal:
    """Work out from an error reply why the provider refused.

    Some errors quote what was `sent`, and words from there say nothing about the cause.
    """
    try:
        error = _error_object(json.loads(body))
    except (ValueError, RecursionError):
        error = {"message": re.sub(r"<[^<>]*>", " ", body[:4000])}
    if status == 200:  # OpenRouter reports an upstream's failure inside a normal reply.
        status = error["code"] if isinstance(error.get("code"), int) else 502
    message = " ".join(_message_of(error).split())
    verdict = _verdict(
        status, body[:8000].lower().replace('\\"', '"'), sent.lower() if status in (400, 422) else ""
    )
    return Refusal(status, message[:300], verdict, str(error.get("param") or ""), _wait(headers, body))


def _message_of(error: dict[str, Any]) -> str:
    """OpenRouter passes on the upstream provider's own error, which is the one that says why."""
    message = str(error.get("message") or error.get("detail") or "no message")
    metadata = error.get("metadata")
    raw = metadata.get("raw") if isinstance(metadata, dict) else None
    if not raw:
        return message
    with suppress(ValueError, RecursionError):
        raw = _error_object(json.loads(raw) if isinstance(raw, str) else raw).get("message") or raw
    return f"{message}: {raw}"


def _error_object(parsed: Any) -> dict[str, Any]:
    if isinstance(parsed, list) and parsed:
        return _error_object(parsed[0])
    if isinstance(parsed, dict):
        inner = parsed.get("error") or parsed.get("choices")
        return _error_object(inner) if inner else parsed
    return {"message": parsed}


def _verdict(status: int, text: str, sent: str) -> Verdict:
    if 300 <= status < 400:
        return Verdict.REDIRECTED
    for pattern, applies, verdict in (
        ("in_flight_budget_exhausted", True, Verdict.THROTTLED),
        (_NO_MONEY, True, Verdict.NO_MONEY),
        (r'api_key_invalid|"code":\s*"?390112', True, Verdict.BAD_KEY),
        (_TOO_LONG, True, Verdict.TOO_LONG),
        (_NO_MODEL, status < 429, Verdict.NO_MODEL),
        ("throttled|overloaded", True, Verdict.THROTTLED),
        # Some local servers answer a schema that they cannot use as if they had crashed.
        ("response_format|json_schema", status in (500, 501), Verdict.REJECTED),
        (NO_SYSTEM_ROLE, status == 500, Verdict.REJECTED),
        ("output limit was reached", True, Verdict.CUT_OFF),
    ):
        if applies and any(found[0] not in sent for found in re.finditer(pattern, text)):
            return verdict
    return _BY_STATUS.get(status, Verdict.TRY_AGAIN if status >= 500 else Verdict.REJECTED)


def _wait(headers: Mapping[str, str], body: str) -> float | None:
    in_body = re.search(r'"retryDelay":\s*"([\d.]+)s"', body)
    milliseconds = retry_after(headers.get("retry-after-ms"))
    if milliseconds is not None:
        return milliseconds / 1000
    seconds = retry_after(headers.get("retry-after"))
    return retry_after(in_body[1]) if seconds is None and in_body else seconds
