"""Any sentence-transformers model, through that library."""

import asyncio
import copy
import importlib.util
import os
from collections.abc import Sequence

import numpy as np

from mentee.errors import ModelError, missing_extra
from mentee.messages import Fix, Term, option
from mentee.models.base import Embedder, Vectors
from mentee.models.hosted.credentials import Choice
from mentee.usage import Usage


class SentenceTransformer(Embedder):
    def __init__(self, name: str, choice: Choice, trust_remote_code: bool) -> None:
        if not importlib.util.find_spec("sentence_transformers"):
            raise missing_extra(f"The embedder {name}", "sentence-transformers")
        self.spec = choice.spec
        self._name, self._is_remembered, self._trusts_code = name, choice.remembered, trust_remote_code

    async def start(self) -> None:
        await asyncio.to_thread(self._load)

    def _load(self) -> None:
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        import sentence_transformers

        try:
            self._model = sentence_transformers.SentenceTransformer(
                self._name, trust_remote_code=self._trusts_code, local_files_only=self._is_remembered
            )
        except (OSError, ValueError, ImportError) as error:
            fix: Fix | str = "Check its name."
            if "trust_remote_code" in str(error):
                trust = Term("trust_remote_code=True", "--trust-remote-code")
                fix = Fix("It brings its own code. If you trust that, add {}.", trust)
            elif self._is_remembered:
                fix = Fix(
                    "A memory never starts a download; name it yourself: {}", option("embedder", self.spec)
                )
            raise ModelError(
                f"Cannot load the embedder {self._name} ({str(error).splitlines()[0]}).", fix
            ) from None
        self.max_tokens = self._model.max_seq_length
        # A copy, since the model uses its own in another thread.
        self._tokenizer = copy.deepcopy(getattr(self._model, "tokenizer", None))

    def would_cut(self, text: str) -> bool:
        if self.max_tokens is None or not callable(self._tokenizer):  # Static embeddings have no limit.
            return False
        return len(self._tokenizer(text, verbose=False)["input_ids"]) > self.max_tokens

    async def embed(self, texts: Sequence[str]) -> tuple[Vectors, Usage]:
        vectors = await asyncio.to_thread(self._model.encode, list(texts), show_progress_bar=False)
        return np.asarray(vectors, np.float32), Usage()
