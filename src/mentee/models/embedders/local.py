"""The embedder behind the `local` specs: mean-pooled encoders on onnxruntime, alone or side by side."""

import asyncio
import importlib
import os
import re
from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from mentee.errors import ModelError
from mentee.models.base import Embedder, Vectors
from mentee.models.cores import threads
from mentee.models.embedders.catalogue import LEAD, LEAD_DIMENSIONS, EncoderInfo, encoders_of
from mentee.models.hub import Repository
from mentee.progress import Progress
from mentee.usage import Usage

# Far more than a token covers. Cutting a text by it spares the tokenizer a huge one.
_MAX_CHARACTERS_PER_TOKEN = 32
_MAX_BATCH_TOKENS = 2048
_RUN_OVERHEAD_IN_TOKENS = 12
_LEGIBLE_SHARE = 0.9
_ILLEGIBLE_STRAIN = 10.0
# A text is judged by a few stretches, each so short that no tokenizer cuts it.
_STRETCHES, _STRETCH_CHARACTERS = 4, 200


@dataclass(frozen=True)
class _Loaded:
    tokenizer: Any
    session: Any


LOADED: MutableMapping[object, _Loaded] = WeakValueDictionary()
"""The encoders in use in this process. Each takes hundreds of megabytes, so all learners share them."""


class Encoder:
    def __init__(self, info: EncoderInfo, progress: Progress) -> None:
        self.info = info
        self._loaded = _Loaded(None, None)
        self._repository = Repository(info.repository, progress, info.revision)
        self.model_path = self._repository.folder / f"model{info.layers or ''}.onnx"
        self.tokenizer_path = self._repository.folder / "tokenizer.json"

    async def start(self) -> None:
        """Download and convert the encoder unless it is cached, then load it."""
        if not self.is_downloaded:
            async with self._repository.locked():
                # Another process may have done the work while this one waited for the lock.
                if not self.is_downloaded:
                    await self._fetch()
        if self._loaded.session is None:
            await asyncio.to_thread(self._share_or_load)

    def embed(self, texts: Sequence[str]) -> Vectors:
        return self.encode(self.tokenize(texts))

    def would_cut(self, text: str) -> bool:
        limit = self.info.max_tokens
        return len(text) > limit * _MAX_CHARACTERS_PER_TOKEN or len(self.tokenize([text])[0]) >= limit

    def can_read(self, text: str) -> bool:
        """Whether its tokens spell nearly all of a text's letters, or if it has none, of its signs."""
        if text.isascii():
            return True
        stretches = _stretches(text)
        rows = self._loaded.tokenizer.encode_batch(stretches)
        spelt = "".join(self._loaded.tokenizer.decode(row.ids, skip_special_tokens=True) for row in rows)
        counted = r"[^\W\d_]" if any(map(str.isalpha, "".join(stretches))) else r"\S"
        known, written = (len(re.findall(counted, one)) for one in (spelt, "".join(stretches)))
        return known >= _LEGIBLE_SHARE * written

    def count_tokens(self, text: str) -> int:
        """How many tokens some stretches of a text take, which are the same for every encoder."""
        return sum(len(row.ids) for row in self._loaded.tokenizer.encode_batch(_stretches(text)))

    def tokenize(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's token ids, cut to the number that the encoder reads."""
        max_characters = self.info.max_tokens * _MAX_CHARACTERS_PER_TOKEN
        inputs = [self.info.prefix + text[:max_characters] for text in texts]
        return [row.ids for row in self._loaded.tokenizer.encode_batch(inputs)]

    def encode(self, token_ids: Sequence[Sequence[int]]) -> Vectors:
        """Return the mean of each text's last hidden states."""
        width = self._loaded.session.get_outputs()[0].shape[-1]
        vectors = np.empty((len(token_ids), width), np.float32)
        for rows in _batches([len(ids) for ids in token_ids]):
            vectors[rows] = self._encode_batch([token_ids[row] for row in rows])
        return vectors

    def _encode_batch(self, token_ids: Sequence[Sequence[int]]) -> Vectors:
        lengths = np.array([len(ids) for ids in token_ids])
        mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
        padded = np.zeros_like(mask)
        padded[mask == 1] = np.concatenate(token_ids)
        inputs = {"input_ids": padded, "attention_mask": mask, "token_type_ids": np.zeros_like(mask)}
        feed = {wanted.name: inputs[wanted.name] for wanted in self._loaded.session.get_inputs()}
        states = self._loaded.session.run(None, feed)[0]
        return np.asarray((states * mask[..., None]).sum(axis=1) / lengths[:, None], np.float32)

    @property
    def is_downloaded(self) -> bool:
        return self.model_path.exists() and self.tokenizer_path.exists()

    async def _fetch(self) -> None:
        paths = {
            file: await self._repository.download(file, sha256) for file, sha256 in self.info.files.items()
        }
        if weights := paths.get("model.safetensors"):
            # onnx is slow to import, and only this first run needs it.
            from mentee.models.embedders.convert import convert

            await asyncio.to_thread(convert, paths["config.json"], weights, self.model_path, self.info.layers)
            weights.unlink()

    def _share_or_load(self) -> None:
        count = min(threads(), 4)
        # A session's own threads do not survive a fork.
        key = self.model_path.resolve(), self.info.max_tokens, count, os.getpid() if count > 1 else None
        self._loaded = LOADED[key] = LOADED.get(key) or self._load(count)

    def _load(self, thread_count: int) -> _Loaded:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = thread_count
        # Idle threads must not spin: the calls that overlap with embedding need the cores too.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.log_severity_level = 3
        try:
            return _Loaded(
                _load_tokenizer(self.tokenizer_path, self.info.max_tokens),
                onnxruntime.InferenceSession(
                    str(self.model_path), options, providers=["CPUExecutionProvider"]
                ),
            )
        except Exception as error:  # Neither library's errors have a narrower class in common.
            cause = str(error).partition("\n")[0]
            raise ModelError(
                f"Cannot load the embedder {self.info.repository} ({cause}).",
                f"Delete the folder {self._repository.folder} and run again to fetch it afresh.",
            ) from error


def _stretches(text: str) -> list[str]:
    step = max(_STRETCH_CHARACTERS, len(text) // _STRETCHES)
    return [text[start : start + _STRETCH_CHARACTERS] for start in range(0, max(len(text), 1), step)]


def _batches(lengths: Sequence[int]) -> Iterator[list[int]]:
    """Group rows, shortest first. One joins a batch if its padding costs less than a run of its own."""
    batch: list[int] = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        padding = len(batch) * (lengths[row] - lengths[batch[-1]]) if batch else 0
        if padding > _RUN_OVERHEAD_IN_TOKENS or len(batch) * lengths[row] > _MAX_BATCH_TOKENS:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch


def _load_tokenizer(path: Path, max_tokens: int) -> Any:
    library: Any = importlib.import_module("tokenizers")  # Its interface differs before and after 1.0.
    tokenizer = library.Tokenizer.from_file(str(path))
    if not hasattr(tokenizer, "compile"):
        tokenizer.enable_truncation(max_tokens)
        tokenizer.no_padding()
        return tokenizer
    tokenizer.truncation = library.Truncation(max_length=max_tokens)
    tokenizer.padding = None
    return tokenizer.compile()


class LocalEmbedder(Embedder):
    batch_size = 128

    def __init__(self, spec: str, progress: Progress, encoders: Sequence[Encoder] = ()) -> None:
        self.spec = spec
        self._encoders = encoders or [Encoder(info, progress) for info in encoders_of(spec)]
        if spec.startswith(f"local:{LEAD}+"):
            self.lead = LocalEmbedder(f"local:{LEAD}", progress, self._encoders[:1])
            self.lead_dimensions = LEAD_DIMENSIONS
        self.max_tokens = min(encoder.info.max_tokens for encoder in self._encoders)

    @property
    def is_downloaded(self) -> bool:
        return all(encoder.is_downloaded for encoder in self._encoders)

    async def start(self) -> None:
        for encoder in self._encoders:
            await encoder.start()

    def would_cut(self, text: str) -> bool:
        return any(encoder.would_cut(text) for encoder in self._encoders)

    def can_read(self, text: str) -> bool:
        return any(encoder.can_read(text) for encoder in self._encoders)

    def strain(self, texts: Sequence[str]) -> list[float]:
        if self.lead is None:
            return super().strain(texts)
        lead, english, *_ = self._encoders
        return [
            english.count_tokens(text) / lead.count_tokens(text)
            if english.can_read(text)
            else _ILLEGIBLE_STRAIN
            for text in texts
        ]

    async def embed(self, texts: Sequence[str]) -> tuple[Vectors, Usage]:
        return await asyncio.to_thread(self._embed, texts), Usage()

    def _embed(self, texts: Sequence[str]) -> Vectors:
        if len(self._encoders) == 1:
            return self._encoders[0].embed(texts)
        parts: list[Vectors] = []
        for encoder in self._encoders:
            vectors = encoder.embed(texts)
            for row, text in enumerate(texts if self.lead and parts else ()):
                # It would find all such texts alike, so the lead speaks for it.
                if not encoder.can_read(text):
                    vectors[row] = np.resize(parts[0][row], vectors.shape[1])
            parts.append(vectors * (encoder.info.weight / np.linalg.norm(vectors, axis=1, keepdims=True)))
        return np.hstack(parts)
