"""The ONNX graphs of a model, made of onnxruntime's own operators.

Each layer is two graphs, with one weightless attention graph run between them. So the matrix products take
the tokens of all requests together while each request attends to its own, and a pass can stop at any layer.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from mentee.models.local.onnx.architecture import Architecture
from mentee.models.local.onnx.quantise import quantise, rotation

Weights = NDArray[np.floating]
ReadWeights = Callable[[str], Weights]

_MICROSOFT = "com.microsoft"
_OPSET = 21
_IR_VERSION = 10


class _Graph:
    """Collects nodes and constants. Values are passed around by name."""

    def __init__(self) -> None:
        self._inputs: list[onnx.ValueInfoProto] = []
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def input(self, name: str, shape: Sequence[int | str], dtype: int = TensorProto.FLOAT) -> str:
        self._inputs.append(helper.make_tensor_value_info(name, dtype, shape))
        return name

    def constant(self, value: Any, dtype: type) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f"{operator}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(operator, inputs, [name], **attributes))
        return name

    def reshape(self, value: str, *shape: int) -> str:
        return self.node("Reshape", value, self.constant(shape, np.int64))

    def rms_norm(self, value: str, weights: Weights, epsilon: float) -> str:
        gain = self.constant(weights, np.float32)
        return self.node("SimplifiedLayerNormalization", value, gain, axis=-1, epsilon=epsilon)

    def quantised(self, value: str, size: int) -> tuple[str, str]:
        """Rotate each token and round it to bytes, and return the bytes and each token's largest value.

        With a scale of its own, a token's result does not depend on the others in the pass.
        """
        matrix = rotation(size)
        blocks = self.reshape(value, -1, len(matrix))
        rotated = self.reshape(self.node("MatMul", blocks, self.constant(matrix, np.float32)), -1, size)
        largest = self.node("ReduceMax", self.node("Abs", rotated), self.constant([1], np.int64))
        largest = self.node("Max", largest, self.constant(1e-20, np.float32))
        return self.node("QuantizeLinear", self.node("Div", rotated, largest), *self._byte_range()), largest

    def linear(self, quantised: tuple[str, str], weights: Weights, multiplier: float = 1.0) -> str:
        activations, largest = quantised
        integers, scales = quantise(weights)
        step, zero_point = self._byte_range()
        product = self.node(
            "MatMulIntegerToFloat",
            activations,
            self.constant(integers, np.int8),
            step,
            self.constant(scales * multiplier, np.float32),
            zero_point,
            domain=_MICROSOFT,
        )
        return self.node("Mul", product, largest)

    def model(self, *outputs: str) -> onnx.ModelProto:
        described = [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in outputs]
        graph = helper.make_graph(self._nodes, "graph", self._inputs, described, self._constants)
        opsets = [helper.make_opsetid("", _OPSET), helper.make_opsetid(_MICROSOFT, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION)

    def _byte_range(self) -> tuple[str, str]:
        """Return the step and zero point that map -1 to 1 onto a byte."""
        return self.constant(1 / 127, np.float32), self.constant(128, np.uint8)


def before_attention(shape: Architecture, layer: int, read: ReadWeights) -> onnx.ModelProto:
    """Build the graph from a layer's input to its queries, keys and values."""
    prefix = f"model.layers.{layer}"
    graph = _Graph()
    hidden = graph.input("hidden", ["tokens", shape.hidden_size])
    # The rotary operator looks up each token's angles in a table. Ours has a row for each token of the pass.
    rows = graph.input("rows", [1, "tokens"], TensorProto.INT64)
    cos = graph.input("cos", ["tokens", shape.head_size // 2])
    sin = graph.input("sin", ["tokens", shape.head_size // 2])

    def with_positions(value: str, size: int) -> str:
        if not shape.rope_layers[layer]:
            return value
        batch = graph.reshape(value, 1, -1, size)
        rotated = graph.node("RotaryEmbedding", batch, rows, cos, sin, domain=_MICROSOFT)
        return graph.reshape(rotated, -1, size)

    normed = graph.rms_norm(hidden, read(f"{prefix}.input_layernorm.weight"), shape.norm_epsilon)
    quantised = graph.quantised(normed, shape.hidden_size)
    queries = graph.linear(quantised, read(f"{prefix}.self_attn.q_proj.weight")[_query_order(shape)])
    keys = graph.linear(quantised, read(f"{prefix}.self_attn.k_proj.weight"))
    values = graph.linear(quantised, read(f"{prefix}.self_attn.v_proj.weight"))
    return graph.model(with_positions(queries, shape.query_size), with_positions(keys, shape.kv_size), values)


def attention(shape: Architecture) -> onnx.ModelProto:
    """Build the graph in which some tokens attend to chosen slots of one layer's cache.

    Query heads that share a key head are treated as further tokens, so the keys need not be repeated.
    """
    graph = _Graph()
    queries = graph.input("queries", ["tokens", shape.query_size])
    keys = graph.input("keys", [1, shape.kv_heads, "capacity", shape.head_size])
    values = graph.input("values", [1, shape.kv_heads, "capacity", shape.head_size])
    slots = graph.input("slots", ["visible"], TensorProto.INT64)
    mask = graph.input("mask", [1, 1, "rows", "visible"])
    attended = graph.node(
        "MultiHeadAttention",
        graph.reshape(queries, 1, -1, shape.kv_size),
        graph.node("Gather", keys, slots, axis=2),
        graph.node("Gather", values, slots, axis=2),
        "",
        "",
        mask,
        domain=_MICROSOFT,
        num_heads=shape.kv_heads,
        scale=float(shape.attention_multiplier),
    )
    return graph.model(graph.reshape(attended, -1, shape.query_size))


def after_attention(shape: Architecture, layer: int, read: ReadWeights) -> onnx.ModelProto:
    """Build the graph from a layer's input and what it attended to, to the layer's output."""
    prefix = f"model.layers.{layer}"
    graph = _Graph()
    hidden = graph.input("hidden", ["tokens", shape.hidden_size])
    attended = graph.input("attended", ["tokens", shape.query_size])

    def add_projection(residual: str, value: str, weights: Weights) -> str:
        quantised = graph.quantised(value, weights.shape[1])
        return graph.node("Add", residual, graph.linear(quantised, weights, shape.residual_multiplier))

    output_weights = read(f"{prefix}.self_attn.o_proj.weight").take(_query_order(shape), axis=1)
    hidden = add_projection(hidden, attended, output_weights)
    normed = graph.rms_norm(hidden, read(f"{prefix}.post_attention_layernorm.weight"), shape.norm_epsilon)
    quantised = graph.quantised(normed, shape.hidden_size)
    gate = graph.linear(quantised, read(f"{prefix}.mlp.gate_proj.weight"))
    up = graph.linear(quantised, read(f"{prefix}.mlp.up_proj.weight"))
    silu = graph.node("QuickGelu", gate, alpha=1.0, domain=_MICROSOFT)
    gated = graph.node("Mul", silu, up)
    return graph.model(add_projection(hidden, gated, read(f"{prefix}.mlp.down_proj.weight")))


def head(shape: Architecture, embeddings: Weights) -> onnx.ModelProto:
    """Build the graph from final, normalised states to the logits of the whole vocabulary."""
    graph = _Graph()
    quantised = graph.quantised(graph.input("hidden", ["tokens", shape.hidden_size]), shape.hidden_size)
    return graph.model(graph.linear(quantised, embeddings, 1 / shape.logits_divisor))


def _query_order(shape: Architecture) -> NDArray[np.intp]:
    """Order the query heads so that each run of `kv_heads` of them lines up with the key heads."""
    features = np.arange(shape.query_size).reshape(shape.kv_heads, -1, shape.head_size)
    return features.swapaxes(0, 1).ravel()
