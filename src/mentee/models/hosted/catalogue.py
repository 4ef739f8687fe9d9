"""The providers and model families of `providers.toml`."""

import re
import tomllib
from dataclasses import dataclass, field
from functools import cache
from importlib import resources
from typing import Any


@dataclass(frozen=True)
class Provider:
    name: str
    url_variable: str
    url: str | None = None
    key_variable: str | None = None
    bare_url_path: str = ""
    """This is added to a URL that names only a host."""
    price_list: str | None = None
    is_free: bool = False
    limit_parameter: str = "max_completion_tokens"
    max_output_tokens: int = 8192
    window: int | None = None
    concurrency: int = 16
    omit: list[str] = field(default_factory=list)
    id_prefix: str = ""
    ids: dict[str, str] = field(default_factory=dict)
    schema_stops_thinking: bool = False
    hides_cut_offs: bool = False
    cuts_prompts: bool = False
    forbidden_is_per_input: bool = False
    takes_cache_markers: bool = False
    ignores_effort: bool = False

    def model_id(self, name: str) -> str:
        if not self.id_prefix or name.startswith("accounts/"):
            return name
        return self.id_prefix + re.sub(r"(?<=\d)\.(?=\d)", "p", self.ids.get(name, name))


@dataclass(frozen=True)
class Family:
    pattern: str = ""
    thinks: bool = False
    effort: str | None = None
    omit: list[str] = field(default_factory=list)
    cache_breakpoint: bool = False


@cache
def _catalogue() -> dict[str, Any]:
    return tomllib.loads(resources.files(__package__).joinpath("providers.toml").read_text(encoding="utf-8"))


def providers() -> dict[str, Provider]:
    return {name: Provider(name, **entry) for name, entry in _catalogue()["providers"].items()}


def provider_of_bare_name(name: str) -> str:
    return "fireworks" if re.search("qwen3|llama|gpt-oss|accounts/", name, re.I) else "openai"


def family_of(model_id: str) -> Family:
    matching = (entry for entry in _catalogue()["families"] if re.search(entry["pattern"], model_id, re.I))
    return Family(**next(matching, {}))


def retirement_note(model_id: str) -> str:
    return str(_catalogue()["retired"].get(model_id.rpartition("/")[2], ""))
