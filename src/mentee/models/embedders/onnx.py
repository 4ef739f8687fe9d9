"""Sentence embeddings on this machine, from a mean-pooled ONNX model."""

import asyncio
import importlib
import logging
import os
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from mentee.models.base import Embedder, Vectors
from mentee.models.hub import Repository
from mentee.progress import Progress
from mentee.usage import Usage

log = logging.getLogger(__name__)

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_MAX_TOKENS = 256
# Far more than those tokens can cover; it spares the tokenizer a huge text.
_MAX_CHARACTERS = _MAX_TOKENS * 32


class MiniLM(Embedder):
    spec = "local"
    batch_size = 128

    def __init__(self, progress: Progress) -> None:
        self._repository = Repository(_REPOSITORY, progress, _REVISION)
        self._has_warned = False

    async def start(self) -> None:
        folder = self._repository.folder
        if not ((folder / "model.onnx").exists() and (folder / "tokenizer.json").exists()):
            async with self._repository.locked():
                await self._repository.download("tokenizer.json")
                await self._repository.download("onnx/model.onnx")
        await asyncio.to_thread(self._load)

    def _load(self) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        self._tokenizer = _load_tokenizer(self._repository.folder / "tokenizer.json")
        options = onnxruntime.SessionOptions()
        # Leave a core for the calls that overlap with embedding, and never spin while idle.
        options.intra_op_num_threads = max(1, min((os.cpu_count() or 1) - 1, 4))
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(
            str(self._repository.folder / "model.onnx"), options, providers=["CPUExecutionProvider"]
        )

    async def embed(self, texts: Sequence[str]) -> tuple[Vectors, Usage]:
        return await asyncio.to_thread(self._embed, texts), Usage()

    def _embed(self, texts: Sequence[str]) -> Vectors:
        encoded = [row.ids for row in self._tokenizer.encode_batch([t[:_MAX_CHARACTERS] for t in texts])]
        if not self._has_warned and any(len(ids) == _MAX_TOKENS for ids in encoded):
            self._has_warned = True
            log.warning(
                "The embedder reads only the first %d tokens of an input, and some are longer. "
                "That affects what is found, not what the model reads.",
                _MAX_TOKENS,
            )
        # Texts of one length run together: no padding to pay for, and no effect of a text's neighbours.
        order = sorted(range(len(texts)), key=lambda row: len(encoded[row]))
        lengths = [len(encoded[row]) for row in order]
        starts = [at for at in range(len(order)) if at == 0 or lengths[at] != lengths[at - 1]]
        vectors = np.empty((len(texts), 384), np.float32)
        for start, end in pairwise([*starts, len(order)]):
            step = max(1, 2048 // lengths[start])
            for at in range(start, end, step):
                rows = order[at : min(at + step, end)]
                ids = np.array([encoded[row] for row in rows], np.int64)
                feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
                vectors[rows] = self._session.run(None, feed)[0].mean(axis=1)
        return vectors


def _load_tokenizer(path: Path) -> Any:
    library: Any = importlib.import_module("tokenizers")  # Its interface differs before and after 1.0.
    tokenizer = library.Tokenizer.from_file(str(path))
    if not hasattr(tokenizer, "compile"):
        tokenizer.enable_truncation(_MAX_TOKENS)
        tokenizer.no_padding()
        return tokenizer
    tokenizer.truncation = library.Truncation(max_length=_MAX_TOKENS)
    tokenizer.padding = None
    return tokenizer.compile()
