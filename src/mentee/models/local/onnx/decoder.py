"""Runs a converted model's layers on onnxruntime, and holds what they computed for each cached token."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mentee.models.local.onnx import files
from mentee.models.local.onnx.architecture import Architecture
from mentee.models.local.onnx.packing import Span, attention_blocks

Floats = NDArray[np.float32]


@dataclass(frozen=True)
class EngineConfig:
    folder: Path
    shape: Architecture
    probe_layers: tuple[int, ...]
    """The layers whose outputs make a hidden state, counted from 1."""
    capacity: int
    """The number of tokens that the attention cache holds."""
    threads: int


class Decoder:
    def __init__(self, config: EngineConfig) -> None:
        folder, shape, capacity = config.folder, config.shape, config.capacity
        self._config, self._shape = config, shape
        self._sessions: dict[str, Any] = {}
        # Few rows of these tables are ever read, so they stay on disk.
        self._input_embeddings = np.load(folder / files.INPUT_EMBEDDINGS, mmap_mode="r")
        self._output_embeddings = self._input_embeddings
        if not shape.has_tied_embeddings:
            self._output_embeddings = np.load(folder / files.OUTPUT_EMBEDDINGS, mmap_mode="r")
        self._final_norm = np.load(folder / files.FINAL_NORM).astype(np.float32)
        self._frequencies = shape.rope_theta ** -(np.arange(0, shape.head_size, 2) / shape.head_size)
        self._keys = np.zeros((shape.layers, 1, shape.kv_heads, capacity, shape.head_size), np.float32)
        self._values = np.zeros(self._keys.shape, np.float32)
        # Each token's output from the last layer that it went through, from which a later pass can go on.
        self._hidden = np.zeros((capacity, shape.hidden_size), np.float32)
        self._probe_states = np.zeros((capacity, shape.hidden_size), np.float32)

    def forward(self, spans: Sequence[Span], layers: range) -> None:
        """Take the spans' new tokens through these layers. They have been through the earlier ones."""
        shape = self._shape
        slots = [slot for span in spans for slot in span.slots[span.start :]]
        if layers.start == 0:
            tokens = [token for span in spans for token in span.tokens]
            hidden = self._input_embeddings[tokens].astype(np.float32) * shape.embedding_multiplier
            self._probe_states[slots] = 0
        else:
            hidden = self._hidden[slots]
        rotary = self._rotary_inputs(spans)
        blocks = attention_blocks(spans)
        masks = [block.mask.repeat(shape.heads // shape.kv_heads, axis=0)[None, None] for block in blocks]
        for layer in layers:
            queries, keys, values = self._run(files.before_attention(layer), hidden=hidden, **rotary)
            self._keys[layer, 0][:, slots] = self._by_head(keys)
            self._values[layer, 0][:, slots] = self._by_head(values)
            attended = np.empty_like(queries)
            for block, mask in zip(blocks, masks, strict=True):
                (attended[block.rows],) = self._run(
                    files.ATTENTION,
                    queries=queries[block.rows],
                    keys=self._keys[layer],
                    values=self._values[layer],
                    slots=block.slots,
                    mask=mask,
                )
            (hidden,) = self._run(files.after_attention(layer), hidden=hidden, attended=attended)
            if layer + 1 in self._config.probe_layers:
                self._probe_states[slots] += self._normalised(hidden) / len(self._config.probe_layers)
        self._hidden[slots] = hidden

    def probe_states(self, slots: Sequence[int]) -> Floats:
        """Return each token's normalised state, averaged over the probe layers."""
        return self._probe_states[list(slots)]

    def logits(self, slot: int, candidates: Sequence[int]) -> Floats:
        """Return the logits of a few tokens only, from output embeddings that are not quantised."""
        embeddings = self._output_embeddings[list(candidates)].astype(np.float32)
        logits: Floats = embeddings @ self._final_states([slot])[0]
        return logits / self._shape.logits_divisor

    def likeliest_tokens(self, slots: Sequence[int]) -> list[int]:
        (logits,) = self._run(files.HEAD, hidden=self._final_states(slots))
        return [int(token) for token in logits.argmax(axis=1)]

    def _final_states(self, slots: Sequence[int]) -> Floats:
        states: Floats = self._normalised(self._hidden[list(slots)]) * self._final_norm
        return states

    def _normalised(self, hidden: Floats) -> Floats:
        mean_square = np.square(hidden).mean(axis=1, keepdims=True)
        normalised: Floats = hidden / np.sqrt(mean_square + self._shape.norm_epsilon)
        return normalised

    def _by_head(self, rows: Floats) -> Floats:
        return rows.reshape(len(rows), self._shape.kv_heads, -1).swapaxes(0, 1)

    def _rotary_inputs(self, spans: Sequence[Span]) -> dict[str, NDArray[Any]]:
        positions = [position for span in spans for position in range(span.start, len(span.slots))]
        angles = np.outer(positions, self._frequencies)
        return {
            "rows": np.arange(len(positions), dtype=np.int64)[None],
            "cos": np.cos(angles).astype(np.float32),
            "sin": np.sin(angles).astype(np.float32),
        }

    def _run(self, file: str, **inputs: NDArray[Any]) -> list[Floats]:
        # Loaded on first use, so layers above the probe's take no memory unless the model is asked to answer.
        if file not in self._sessions:
            self._sessions[file] = open_session(self._config.folder / file, self._config.threads)
        outputs: list[Floats] = self._sessions[file].run(None, inputs)
        return outputs


def open_session(path: Path, threads: int) -> Any:
    """Load a graph. All sessions share one thread pool and one arena, which belong to the whole process."""
    onnxruntime = _runtime(threads)
    options = onnxruntime.SessionOptions()
    options.use_per_session_threads = False
    options.add_session_config_entry("session.use_env_allocators", "1")
    options.enable_mem_pattern = False
    # The graphs already use the fused operators.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


@cache
def _runtime(threads: int) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.set_global_thread_pool_sizes(threads, 1)
    memory = onnxruntime.OrtMemoryInfo(
        "Cpu", onnxruntime.OrtAllocatorType.ORT_ARENA_ALLOCATOR, 0, onnxruntime.OrtMemType.DEFAULT
    )
    onnxruntime.create_and_register_allocator(memory, onnxruntime.OrtArenaCfg({}))
    return onnxruntime
