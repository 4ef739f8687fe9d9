"""Snowflake Cortex from a `snow_params.json`: over REST with a token, or through the SQL connector."""

import asyncio
import importlib.util
import json
import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from mentee.errors import InputError, ModelError, missing_extra
from mentee.messages import Fix, option
from mentee.models.base import Model
from mentee.models.errors import Transient
from mentee.models.hosted.catalogue import Provider
from mentee.models.hosted.chat import ChatModel
from mentee.models.hosted.completions import read_completion
from mentee.models.hosted.credentials import Address, Choice, checked_key, checked_url
from mentee.models.hosted.endpoint import error_for
from mentee.models.hosted.refusals import read_refusal
from mentee.models.prices import look_up
from mentee.models.request import Reply, Request
from mentee.models.settings import Settings
from mentee.util.decoding import read_text

_FILE = "snow_params.json"
# Only these reach the connector: its other arguments can name any host, proxy or file.
_CONNECTOR_KEYS = (
    *("account", "user", "password", "role", "database", "schema", "warehouse"),
    *("token", "authenticator", "private_key_file", "private_key_file_pwd"),
)
_STATEMENT = (
    "SELECT AI_COMPLETE(model => ?, prompt => ?, model_parameters => PARSE_JSON(?)::OBJECT, "
    "show_details => TRUE)"
)


def open_snowflake(provider: Provider, name: str, choice: Choice, settings: Settings) -> Model:
    path = Path(os.environ.get("SNOW_PARAMS") or settings.folder / _FILE)
    account = _read_account(path)
    password = account.get("password", "")
    # An access token may stand in the password's place. A real password is never sent as a bearer token.
    token = account.get("token")
    if not token and re.fullmatch(r"ey[\w-]+\.[\w-]+\.[\w-]+", password):
        token = password
    default_route = "rest" if token else "sql"
    if (choice.options.route or default_route) == "sql":
        return ConnectorModel(provider, name, choice, account)
    if not token:
        raise InputError("The REST route needs a programmatic access token.", f'Put it in {path} as "token".')
    url = f"https://{account['account'].replace('_', '-')}.snowflakecomputing.com/api/v2/cortex/v1"
    override = settings.variable(provider.url_variable)
    if (override and not override.is_exported) or (choice.options.url and choice.from_working_folder):
        raise InputError(
            "A file in this folder cannot move Snowflake's endpoint.", f"Export {provider.url_variable}."
        )
    url = checked_url(
        choice.options.url or (override.value if override else url), provider, provider.url_variable
    )
    source = f"the token in {path}"
    return ChatModel(provider, name, choice, Address(url, checked_key(token, source), source))


def _read_account(path: Path) -> dict[str, str]:
    if not path.is_file():
        raise InputError(
            f'Snowflake needs {path}, with "account" and a "token" (or "user" and "password").',
            Fix("SNOW_PARAMS names another file; {} needs no account.", option("model", "local")),
        )
    try:
        stated = json.loads(read_text(path))
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.", "Correct it.") from None
    if not isinstance(stated, dict) or not re.fullmatch(r"\w[\w.-]*", str(stated.get("account") or "")):
        raise InputError(
            f'{path} must be a JSON object whose "account" is like "myorg-myaccount".', "Correct it."
        )
    return {key: str(stated[key]) for key in _CONNECTOR_KEYS if stated.get(key)}


class ConnectorModel(Model):
    def __init__(self, provider: Provider, name: str, choice: Choice, account: dict[str, str]) -> None:
        if not (importlib.util.find_spec("snowflake") and importlib.util.find_spec("snowflake.connector")):
            raise missing_extra('Signing in to Snowflake without a "token"', "snowflake")
        options = choice.options
        self.spec, self.identity = choice.spec, f"snowflake {account['account']} {name}"
        self.concurrency = options.concurrency or 8
        self.requests_per_minute = options.requests_per_minute
        self.window = options.window or 32_768
        self.price, _ = look_up(provider, name, options)
        self._name, self._account, self._options = name, account, options
        self._threads = ThreadPoolExecutor(64)
        self._connection: Any = None

    def describe(self) -> str:
        return f"{self.spec} in the Snowflake account {self._account['account']}"

    def output_limit(self, request: Request, generous: bool = False) -> int:
        limit = self._options.max_output_tokens or 4096
        return limit if generous else min(limit, max(256, 3 * request.reply_tokens))

    async def start(self) -> None:
        await asyncio.to_thread(self._connect)

    def _connect(self) -> None:
        os.environ["SNOWFLAKE_DISABLE_PLATFORM_DETECTION"] = "true"
        import snowflake.connector

        try:
            self._connection = snowflake.connector.connect(
                **self._account,
                paramstyle="qmark",  # Values are bound on the server, never written into the statement.
                login_timeout=30,
                platform_detection_timeout_seconds=0.0,
                session_parameters={"CLIENT_TELEMETRY_ENABLED": False},
                enable_server_session_keep_alive_auto_detection=False,
                client_session_keep_alive=True,
            )
        except (snowflake.connector.Error, OSError) as error:
            raise ModelError(
                f"Could not sign in to Snowflake: {self._without_secrets(error)}.",
                f"Check {_FILE}; most accounts now need a programmatic access token in place of a password.",
            ) from None
        self._connection.telemetry_enabled = False

    async def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
        if self._connection:
            await asyncio.to_thread(self._connection.close)

    async def complete(self, request: Request, output_limit: int) -> Reply:
        prompt = "\n\n".join(
            f"{message['role'].title()}: {message['content']}" for message in request.messages
        )
        values = (self._name, prompt, json.dumps({"temperature": 0, "max_tokens": output_limit}))
        cell = await asyncio.get_running_loop().run_in_executor(self._threads, self._execute, values)
        try:
            body = json.loads(cell)
            content = body["choices"][0]["messages"]
        except (TypeError, ValueError, LookupError):
            raise Transient("AI_COMPLETE returned no reply", maybe_billed=True) from None
        reply = read_completion(body | {"choices": [{"message": {"content": content}}]}, request)
        return replace(reply, cut_off=reply.cut_off or reply.usage.output_tokens >= output_limit)

    def _execute(self, values: tuple[str, ...]) -> Any:
        import snowflake.connector

        try:
            with self._connection.cursor() as cursor:
                cursor.execute(_STATEMENT, values, timeout=int(self._options.timeout or 120))
                return cursor.fetchone()[0]
        except snowflake.connector.Error as error:
            message = self._without_secrets(error)
            if isinstance(error, snowflake.connector.OperationalError) or "timeout" in message.lower():
                raise Transient(message, maybe_billed=True) from None
            is_denied = re.search(
                "warehouse|privilege|not authorized|unknown function|token has expired", message, re.I
            )
            refusal = read_refusal(403 if is_denied else 400, message, {})
            raise error_for(refusal, "Snowflake", self._name, f"the role and warehouse in {_FILE}") from None

    def _without_secrets(self, error: Exception) -> str:
        text = str(error)
        for key in ("password", "token", "private_key_file_pwd"):
            if key in self._account:
                text = text.replace(self._account[key], "[secret]")
        return text.rstrip(".")
