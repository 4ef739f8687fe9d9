"""The user's settings: named models in `mentee.toml`, and variables, exported or in `.env`."""

import io
import os
import tomllib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import dotenv
import platformdirs
import pydantic
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from mentee.errors import InputError
from mentee.util.decoding import read_text


class _Strict(pydantic.BaseModel, extra="forbid", frozen=True, allow_inf_nan=False):
    pass


class StatedPrice(_Strict, frozen=True):
    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None


class ModelSettings(_Strict, frozen=True):
    model: str
    url: str | None = None
    key_variable: str | None = pydantic.Field(default=None, pattern="^[A-Z_][A-Z0-9_]{0,63}$")
    family: str | None = None
    effort: str | None = None
    price: StatedPrice | None = None
    concurrency: PositiveInt | None = None
    requests_per_minute: PositiveFloat | None = None
    timeout: PositiveFloat | None = None
    window: int | None = pydantic.Field(default=None, ge=512)
    max_output_tokens: PositiveInt | None = None
    route: Literal["rest", "sql"] | None = None
    trust_remote_code: bool = False


class _SettingsFile(_Strict, frozen=True):
    models: dict[str, ModelSettings] = {}


@dataclass(frozen=True)
class Variable:
    name: str
    value: str
    is_exported: bool


class Settings:
    """Settings are read when first needed, from the folder that was current when this was made."""

    def __init__(self) -> None:
        self.folder = Path.cwd()

    def named(self, name: str) -> tuple[ModelSettings, bool] | None:
        """Return the settings under a name, and whether they come from the working folder."""
        if ":" in name or name == "local":  # A file never changes what a full spec means.
            return None
        user_file = Path(
            os.environ.get("MENTEE_CONFIG") or platformdirs.user_config_path("mentee") / "mentee.toml"
        )
        for path, is_working_folder in ((user_file, False), (self.folder / "mentee.toml", True)):
            if found := _read_models(path).get(name):
                return found, is_working_folder
        return None

    def variable(self, name: str | None) -> Variable | None:
        """Look a variable up in the environment, and then in `.env`. An empty value counts as unset."""
        if name is None:
            return None
        if value := os.environ.get(name, "").strip():
            return Variable(name, value, is_exported=True)
        if value := (self._dotenv.get(name) or "").strip():
            return Variable(name, value, is_exported=False)
        return None

    @cached_property
    def _dotenv(self) -> dict[str, str | None]:
        # Never exported and never expanded: a stray file cannot set a proxy or copy another secret.
        path = self.folder / ".env"
        text = read_text(path) if path.is_file() else ""
        return dotenv.dotenv_values(stream=io.StringIO(text), interpolate=False)


def _read_models(path: Path) -> dict[str, ModelSettings]:
    if not path.is_file():
        return {}
    try:
        return _SettingsFile.model_validate(tomllib.loads(read_text(path))).models
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.", "Correct it and run again.") from None
    except pydantic.ValidationError as error:
        problem = error.errors()[0]  # Its own text would quote the value, which may be a key.
        where = ".".join(map(str, problem["loc"]))
        allowed = ", ".join(ModelSettings.model_fields)
        raise InputError(
            f"{path}: {where}: {problem['msg']}.", f"A [models.NAME] table takes: {allowed}."
        ) from None
