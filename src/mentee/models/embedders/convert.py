"""Builds the ONNX graph of a BERT or MPNet encoder from its makers' safetensors, without PyTorch.

The large matrix products run in int8. Each token is quantised by a scale of its own, so a text's vector does
not depend on the other texts in its batch.
"""

import json
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from safetensors import safe_open
from scipy.linalg import hadamard

from mentee.util.disk import whole_file

_FUSED = "com.microsoft"
_ROTATION_BLOCK = 64
# Weights have 7 bits, because CPUs without VNNI overflow when they multiply two full bytes.
_MAX_WEIGHT = 63
_MAX_ACTIVATION = 127
_PADDING_SCORE = -1e4
# MPNet gives one bias to every distance from here on.
_MAX_DISTANCE = 128

# The names of a layer's query, key, value and output projections, and of the normalisation after them.
_ATTENTION_WEIGHTS = {
    "bert": ("self.query", "self.key", "self.value", "output.dense", "output.LayerNorm"),
    "mpnet": ("attn.q", "attn.k", "attn.v", "attn.o", "LayerNorm"),
}


def convert(config: Path, weights: Path, target: Path, layers: int | None = None) -> None:
    """Write a model that maps `input_ids` and `attention_mask` to the last hidden state of each token."""
    with safe_open(weights, "numpy") as tensors:
        model = _EncoderBuilder(json.loads(config.read_bytes()), tensors).build(layers)
    with whole_file(target) as part:
        part.write_bytes(model.SerializeToString())


class GraphBuilder:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self._graph = model, model.graph

    def op(self, kind: str, *inputs: str | np.ndarray, **attributes: Any) -> str:
        """Add a node and return the name of its output. Arrays become constants."""
        names = [value if isinstance(value, str) else self._constant(value) for value in inputs]
        output = f"{kind}_{len(self._graph.node)}"
        self._graph.node.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, value: np.ndarray) -> str:
        name = f"constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(value, name))
        return name


class _EncoderBuilder(GraphBuilder):
    def __init__(self, config: dict[str, Any], tensors: Any) -> None:
        self._config = config
        self._tensors = tensors
        self._is_mpnet = config["model_type"] == "mpnet"
        self._rotation = (hadamard(_ROTATION_BLOCK) / np.sqrt(_ROTATION_BLOCK)).astype(np.float32)
        model = helper.make_model(
            helper.make_graph([], "encoder", [], []),
            opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(_FUSED, 1)],
            ir_version=8,
        )
        super().__init__(model)

    def build(self, layers: int | None) -> onnx.ModelProto:
        for name in ("input_ids", "attention_mask"):
            self._graph.input.append(
                helper.make_tensor_value_info(name, TensorProto.INT64, ["texts", "tokens"])
            )
        length = self.op("Gather", self.op("Shape", "input_ids"), np.array(1))
        positions = self.op("Range", np.array(0), length, np.array(1))
        bias = self._attention_bias(positions)
        hidden = self._embeddings(positions)
        for layer in range(layers or self._config["num_hidden_layers"]):
            hidden = self._attention(hidden, bias, f"encoder.layer.{layer}.attention")
            hidden = self._feed_forward(hidden, f"encoder.layer.{layer}")
        shape = ["texts", "tokens", self._config["hidden_size"]]
        self._graph.output.append(helper.make_tensor_value_info(hidden, TensorProto.FLOAT, shape))
        return self._model

    def _embeddings(self, positions: str) -> str:
        # Half precision halves the table, which is most of a multilingual model.
        table = self._tensor("embeddings.word_embeddings.weight").astype(np.float16)
        words = self.op("Cast", self.op("Gather", table, "input_ids"), to=TensorProto.FLOAT)
        by_position = self._tensor("embeddings.position_embeddings.weight")
        if self._is_mpnet:
            # MPNet counts positions from after the padding token's id.
            by_position = by_position[self._config["pad_token_id"] + 1 :]
        else:
            by_position = by_position + self._tensor("embeddings.token_type_embeddings.weight")[0]
        return self._add_and_normalise(
            words, self.op("Gather", by_position, positions), "embeddings.LayerNorm"
        )

    def _attention_bias(self, positions: str) -> str:
        """Return what is added to attention scores, by text, head, query and key."""
        mask = self.op("Gather", np.array([_PADDING_SCORE, 0], np.float32), "attention_mask")
        mask = self.op("Unsqueeze", mask, np.array([1, 2]))
        offsets = self.op("Sub", positions, self.op("Unsqueeze", positions, np.array([1])))
        if not self._is_mpnet:
            return self.op("Expand", mask, self.op("Shape", offsets))
        by_bucket = self._tensor("encoder.relative_attention_bias.weight")
        by_offset = by_bucket[_relative_buckets(len(by_bucket))].T
        offsets = self.op("Clip", offsets, np.array(-_MAX_DISTANCE), np.array(_MAX_DISTANCE))
        columns = self.op("Add", offsets, np.array(_MAX_DISTANCE))
        return self.op("Add", mask, self.op("Gather", by_offset, columns, axis=1))

    def _attention(self, hidden: str, bias: str, prefix: str) -> str:
        names = [f"{prefix}.{name}" for name in _ATTENTION_WEIGHTS[self._config["model_type"]]]
        *projections, output, normalisation = names
        quantised = self._quantise(hidden)
        query, key, value = (self._linear(quantised, name) for name in projections)
        heads = self._config["num_attention_heads"]
        mixed = self.op("MultiHeadAttention", query, key, value, "", "", bias, domain=_FUSED, num_heads=heads)
        return self._add_and_normalise(hidden, self._linear(self._quantise(mixed), output), normalisation)

    def _feed_forward(self, hidden: str, prefix: str) -> str:
        inner = self._linear(self._quantise(hidden), f"{prefix}.intermediate.dense")
        inner = self.op("Gelu", inner, domain=_FUSED)
        output = self._linear(self._quantise(inner), f"{prefix}.output.dense")
        return self._add_and_normalise(hidden, output, f"{prefix}.output.LayerNorm")

    def _quantise(self, values: str) -> tuple[str, str]:
        """Return the values as bytes, and each token's scale.

        A Hadamard rotation first spreads the outliers that would take up the whole range. The weights are
        rotated too, so the product stays the same.
        """
        blocks = self.op("Reshape", values, np.array([-1, _ROTATION_BLOCK]))
        rotated = self.op("Reshape", self.op("MatMul", blocks, self._rotation), self.op("Shape", values))
        scales = self.op("ReduceMax", self.op("Abs", rotated), axes=[-1])
        scales = self.op("Max", scales, np.array(1e-12, np.float32))
        return self.op("QuantizeLinear", self.op("Div", rotated, scales), *_activation_grid()), scales

    def _linear(self, quantised: tuple[str, str], name: str) -> str:
        values, token_scales = quantised
        weight = self._tensor(f"{name}.weight")
        weight = (weight.reshape(-1, _ROTATION_BLOCK) @ self._rotation).reshape(weight.shape).T
        weight_scales = np.maximum(np.abs(weight).max(axis=0), 1e-12) / _MAX_WEIGHT
        integers = np.rint(weight / weight_scales).astype(np.int8)
        step, zero = _activation_grid()
        product = self.op("MatMulIntegerToFloat", values, integers, step, weight_scales, zero, domain=_FUSED)
        return self.op("Add", self.op("Mul", product, token_scales), self._tensor(f"{name}.bias"))

    def _add_and_normalise(self, first: str, second: str, name: str) -> str:
        return self.op(
            "LayerNormalization",
            self.op("Add", first, second),
            self._tensor(f"{name}.weight"),
            self._tensor(f"{name}.bias"),
            epsilon=self._config["layer_norm_eps"],
        )

    def _tensor(self, name: str) -> np.ndarray:
        return np.asarray(self._tensors.get_tensor(name), np.float32)


def _activation_grid() -> tuple[np.ndarray, np.ndarray]:
    """Return the step and the zero point that map -1 to 1 onto a byte."""
    return np.array(1 / _MAX_ACTIVATION, np.float32), np.array(128, np.uint8)


def _relative_buckets(buckets: int) -> np.ndarray:
    """Return MPNet's bucket for each offset of a key from its query: exact nearby, then logarithmic."""
    offsets = np.arange(-_MAX_DISTANCE, _MAX_DISTANCE + 1)
    distances = np.abs(offsets)
    each_side = buckets // 2
    exact = each_side // 2
    share = np.log2(np.maximum(distances, exact) / exact) / np.log2(_MAX_DISTANCE / exact)
    far = np.minimum(exact + (share * (each_side - exact)).astype(np.int64), each_side - 1)
    return np.asarray(np.where(distances < exact, distances, far) + each_side * (offsets > 0))
