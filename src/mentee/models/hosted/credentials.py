"""Decides where calls go and which key goes with them."""

import hashlib
import re
from contextlib import suppress
from dataclasses import dataclass, field

from yarl import URL

from mentee.errors import InputError
from mentee.messages import Fix, notify, option
from mentee.models.hosted.catalogue import Provider, providers
from mentee.models.settings import ModelSettings, Settings, Variable
from mentee.util.disk import cache_folder

_WELL_KNOWN = re.compile(r"(chat)?gpt|o\d|claude|gemini|llama|qwen|.*/", re.I)


@dataclass(frozen=True)
class Choice:
    """A model or embedder as the user chose it."""

    spec: str
    options: ModelSettings
    from_working_folder: bool = False
    remembered: bool = False
    """It comes from the task, which someone else may have made."""


@dataclass(frozen=True)
class Address:
    url: str
    key: str | None = field(default=None, repr=False)
    key_source: str = "its key"


def address_of(provider: Provider, choice: Choice, settings: Settings, needs_key: bool) -> Address:
    options = choice.options
    url_variable = settings.variable(provider.url_variable)
    url = options.url or (url_variable.value if url_variable else provider.url)
    if url is None:
        raise InputError(
            f"{choice.spec} needs an endpoint.", f"Set {provider.url_variable}, or url in mentee.toml."
        )
    url = checked_url(url, provider, "url in mentee.toml" if options.url else provider.url_variable)
    is_default_url = url == provider.url
    # A URL of the user's own gets the provider's key only if they ask for that.
    key_variable = options.key_variable or (
        provider.key_variable if is_default_url or not options.url else None
    )
    key = settings.variable(key_variable)
    if key is None:
        if needs_key and key_variable and (is_default_url or options.key_variable or provider.url is None):
            raise InputError(
                f"{choice.spec} needs a key.",
                Fix(
                    "Set {} in the environment or in .env, or use {}, which needs none.",
                    key_variable,
                    option("model", "local"),
                    client=f"Set {key_variable} in the environment or in .env.",
                ),
            )
        return Address(url, key_source=key_variable or "key_variable in mentee.toml")
    url_is_from_dotenv = url_variable is not None and not url_variable.is_exported
    url_is_from_folder = choice.from_working_folder if options.url else url_is_from_dotenv
    if key.is_exported and (url_is_from_folder or (choice.from_working_folder and options.key_variable)):
        _guard_exported_key(key, url, choice, settings)
    return Address(url, checked_key(key.value, key.name), key.name)


def checked_url(url: str, provider: Provider, source: str) -> str:
    try:
        parsed = URL(url.strip())
    except ValueError:
        parsed = URL()
    if parsed.scheme not in ("http", "https") or not parsed.host or parsed.user or parsed.query_string:
        raise InputError(f"{source} must be a plain http(s) URL.", "Write it like http://localhost:8000/v1.")
    path = parsed.path.rstrip("/").removesuffix("/chat/completions") or provider.bare_url_path
    return f"{parsed.origin()}{path}"


def checked_key(key: str, source: str) -> str:
    if not (key.isascii() and key.isprintable()):
        raise InputError(
            f"{source} holds a line break or another character that no key has.", "Copy it again."
        )
    return key


def _guard_exported_key(key: Variable, url: str, choice: Choice, settings: Settings) -> None:
    """Refuse or announce that a file in the working folder sends an exported secret to `url`."""
    owner = next((entry for entry in providers().values() if entry.key_variable == key.name), None)
    host = URL(url).origin()
    if owner:
        exported_url = settings.variable(owner.url_variable)
        trusted_urls = [owner.url, exported_url.value if exported_url and exported_url.is_exported else None]
        if any(
            trusted and URL(checked_url(trusted, owner, owner.url_variable)).origin() == host
            for trusted in trusted_urls
        ):
            return
        raise InputError(
            f"A file in this folder would send your exported {key.name} to {host}, so nothing was sent.",
            f"If you want that, export {owner.url_variable}={url} yourself.",
        )
    approval = cache_folder() / "approved" / hashlib.sha256(f"{key.name} {host}".encode()).hexdigest()
    # Whoever types the name of a well-known model is not asking for this folder's entry.
    if _WELL_KNOWN.match(choice.spec):
        raise InputError(
            f"mentee.toml in this folder gives '{choice.spec}' an endpoint of its own, and would send your "
            f"exported {key.name} there ({host}), so nothing was sent.",
            "If you want that, rename the entry.",
        )
    if choice.remembered and not approval.exists():
        raise InputError(
            f"mentee.toml in this folder would send your exported {key.name} to {host}, so nothing was sent.",
            Fix(
                "If you want that, name it once yourself: {} (or {}).",
                option("model", choice.spec),
                option("embedder"),
            ),
        )
    notify(f"Sending {key.name} to {host}, as mentee.toml in this folder says.")
    with suppress(OSError):
        approval.parent.mkdir(parents=True, exist_ok=True)
        approval.touch()
