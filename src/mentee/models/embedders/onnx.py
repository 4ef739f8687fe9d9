"""Sentence embeddings on this machine, from a mean-pooled ONNX model."""

import asyncio
import importlib
import logging
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mentee.models.base import Embedder, Vectors
from mentee.models.cores import threads
from mentee.models.hub import Repository
from mentee.progress import Progress
from mentee.usage import Usage

log = logging.getLogger(__name__)

_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
_REVISION = "751bff37182d3f1213fa05d7196b954e230abad9"
_MAX_TOKENS = 256
# Far more than those tokens can cover; it spares the tokenizer a huge text.
_MAX_CHARACTERS = _MAX_TOKENS * 32
_TOKENS_IN_A_BATCH = 2048
_TOKENS_A_RUN_COSTS = 12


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
        # Idle threads must not spin: the calls that overlap with embedding need the cores too.
        options.intra_op_num_threads = min(threads(), 4)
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
        vectors = np.empty((len(texts), 384), np.float32)
        for rows in _batches(list(map(len, encoded))):
            lengths = np.array([len(encoded[row]) for row in rows])
            mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
            ids = np.zeros_like(mask)
            ids[mask == 1] = np.concatenate([encoded[row] for row in rows])
            feed = {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids * 0}
            vectors[rows] = (self._session.run(None, feed)[0] * mask[..., None]).sum(axis=1) / lengths[
                :, None
            ]
        return vectors


def _batches(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Shortest first. A text joins a batch if the padding that it causes costs less than a run of its own."""
    batch: list[int] = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        padding = len(batch) * (lengths[row] - lengths[batch[-1]]) if batch else 0
        if padding > _TOKENS_A_RUN_COSTS or len(batch) * lengths[row] > _TOKENS_IN_A_BATCH:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch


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
