"""From a spec such as `local` or `openai:gpt-6-luna` to a model or an embedder. Nothing is called yet."""

from dataclasses import dataclass, field
from typing import TypeVar

from mentee.errors import InputError
from mentee.messages import Fix, option
from mentee.models import functions
from mentee.models.base import Embedder, Model
from mentee.models.embedders.endpoint import EndpointEmbedder
from mentee.models.embedders.local import LocalEmbedder
from mentee.models.embedders.sentence_transformers import SentenceTransformer
from mentee.models.hosted.catalogue import provider_of_bare_name, providers
from mentee.models.hosted.chat import ChatModel
from mentee.models.hosted.credentials import Choice, address_of
from mentee.models.hosted.snowflake import open_snowflake
from mentee.models.local import DEFAULT_MODEL
from mentee.models.local.model import LocalModel
from mentee.models.local.specs import LOCAL_KINDS, open_backend
from mentee.models.settings import ModelSettings, Settings
from mentee.progress import Progress
from mentee.task import DEFAULT_EMBEDDER

ModelSpec = str | functions.ModelFunction
EmbedderSpec = str | functions.EmbedderFunction
Spec = TypeVar("Spec", bound=ModelSpec | EmbedderSpec | None)


def full_model(spec: Spec) -> Spec | str:
    """Write out `local` as the default model. Any other spec stays as it is."""
    return DEFAULT_MODEL if is_bare_local(spec) else spec


def full_embedder(spec: Spec) -> Spec | str:
    """Write out `local` as the default embedder. Any other spec stays as it is."""
    return DEFAULT_EMBEDDER if is_bare_local(spec) else spec


@dataclass(frozen=True)
class Resolver:
    progress: Progress
    trust_remote_code: bool = False
    settings: Settings = field(default_factory=Settings)
    needs_keys: bool = True

    def model(self, spec: ModelSpec, remembered: bool = False) -> Model:
        if callable(spec):
            return functions.FunctionModel(spec)
        choice = self._choose(spec, remembered, "model")
        kind, name = _split(full_model(choice.options.model))
        if kind in LOCAL_KINDS:
            backend = open_backend(kind, name, self.progress, choice.options.window)
            if remembered and backend.spec != DEFAULT_MODEL and not backend.is_downloaded:
                raise InputError(
                    "A memory never starts a download.",
                    Fix("To fetch its model, add {}", option("model", spec)),
                )
            # A name from mentee.toml is remembered as it was given, since it brings settings with it.
            return LocalModel(backend.spec if spec == choice.options.model else spec, backend)
        provider = providers()[kind or provider_of_bare_name(name)]
        if provider.name == "snowflake":
            return open_snowflake(provider, name, choice, self.settings)
        return ChatModel(provider, name, choice, address_of(provider, choice, self.settings, self.needs_keys))

    def embedder(self, spec: EmbedderSpec, remembered: bool = False) -> Embedder:
        if callable(spec):
            return functions.FunctionEmbedder(spec)
        choice = self._choose(spec, remembered, "embedder")
        stated = full_embedder(choice.options.model)
        if stated.startswith("local:"):
            return LocalEmbedder(stated, self.progress)
        if stated.startswith("sentence-transformers:") or ("/" in stated and ":" not in stated):
            trusted = self.trust_remote_code or (
                choice.options.trust_remote_code and not choice.from_working_folder
            )
            return SentenceTransformer(stated.removeprefix("sentence-transformers:"), choice, trusted)
        kind, name = _split(stated)
        if kind in (None, "snowflake", *LOCAL_KINDS):
            raise InputError(
                f"'{spec}' is not an embedder.",
                "Use local:NAME, sentence-transformers:NAME, "
                "or PROVIDER:NAME for an /embeddings endpoint, such as openai:text-embedding-3-small.",
            )
        provider = providers()[kind]
        address = address_of(provider, choice, self.settings, self.needs_keys)
        return EndpointEmbedder(provider, name, choice, address)

    def _choose(self, spec: str, remembered: bool, role: str) -> Choice:
        if not isinstance(spec, str) or not spec.strip():
            raise InputError(f"The {role} must be a spec such as 'local', or a function.")
        if spec.startswith(functions.PREFIX):
            raise InputError(
                f"This task's {role} is the Python function {spec.removeprefix(functions.PREFIX)}.",
                Fix("Pass it again as {}= in Python, or choose another with {}.", role, option(role)),
            )
        options, from_working_folder = self.settings.named(spec) or (ModelSettings(model=spec), False)
        return Choice(spec, options, from_working_folder, remembered)


def is_bare_local(spec: object) -> bool:
    return isinstance(spec, str) and spec.strip().lower() in ("local", "local:")


def _split(spec: str) -> tuple[str | None, str]:
    """The provider, if one is named, and the model's name."""
    kind, colon, name = spec.strip().partition(":")
    known = [*LOCAL_KINDS, *providers()]
    if kind.lower() in known and name:
        return kind.lower(), name
    if kind.lower() in known:
        raise InputError(f"'{spec}' names no model.", f"Write it as {kind}:NAME.")
    if spec.lower().endswith(".gguf"):
        raise InputError(f"'{spec}' is a GGUF file.", f"To run it, write local:{spec}")
    if colon and kind != "ft":  # OpenAI's fine-tuned models are called ft:...
        raise InputError(
            f"'{kind}' is not a provider.", f"Write PROVIDER:NAME with one of: {', '.join(known)}."
        )
    return None, spec.strip()
