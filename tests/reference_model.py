"""A plain float32 forward pass of a Llama-style model, which shares no code with the engine."""

import json

import ml_dtypes  # noqa: F401  Importing it teaches NumPy bfloat16.
import numpy as np
from safetensors.numpy import load_file
from scipy.special import expit, softmax


def normalised(states, epsilon=1e-5):
    return states / np.sqrt(np.mean(states**2, axis=-1, keepdims=True) + epsilon)


class ReferenceModel:
    def __init__(self, folder):
        self.config = json.loads((folder / "config.json").read_bytes())
        self.weights = {
            name: values.astype(np.float32)
            for name, values in load_file(folder / "model.safetensors").items()
        }

    def forward(self, tokens):
        """Return the logits after each token, and each layer's output."""
        config = self.config
        embeddings = self.weights["model.embed_tokens.weight"]
        hidden = embeddings[list(tokens)] * config.get("embedding_multiplier", 1)
        outputs = []
        for layer in range(config["num_hidden_layers"]):
            hidden = hidden + self._attention(layer, hidden) * config.get("residual_multiplier", 1)
            hidden = hidden + self._mlp(layer, hidden) * config.get("residual_multiplier", 1)
            outputs.append(hidden)
        logits = self._norm("model.norm", hidden) @ self.weights.get("lm_head.weight", embeddings).T
        return logits / config.get("logits_scaling", 1), outputs

    def _norm(self, name, hidden):
        return normalised(hidden, self.config["rms_norm_eps"]) * self.weights[f"{name}.weight"]

    def _linear(self, layer, name, inputs):
        return inputs @ self.weights[f"model.layers.{layer}.{name}.weight"].T

    def _attention(self, layer, hidden):
        config = self.config
        length = len(hidden)
        heads = config["num_attention_heads"]
        size = config["hidden_size"] // heads
        inputs = self._norm(f"model.layers.{layer}.input_layernorm", hidden)

        def project(name):
            by_head = self._linear(layer, f"self_attn.{name}_proj", inputs).reshape(length, -1, size)
            return by_head.repeat(heads // by_head.shape[1], axis=1).swapaxes(0, 1)

        queries, keys, values = map(project, "qkv")
        if "no_rope_layers" not in config or config["no_rope_layers"][layer]:
            queries, keys = self._rotated(queries), self._rotated(keys)
        scores = queries @ keys.swapaxes(1, 2) * config.get("attention_multiplier", size**-0.5)
        scores[:, np.triu(np.ones((length, length), bool), 1)] = -np.inf
        attended = (softmax(scores, axis=-1) @ values).swapaxes(0, 1).reshape(length, -1)
        return self._linear(layer, "self_attn.o_proj", attended)

    def _rotated(self, heads):
        _, length, size = heads.shape
        angles = np.outer(np.arange(length), 1 / self.config["rope_theta"] ** (np.arange(0, size, 2) / size))
        angles = np.tile(angles, 2).astype(np.float32)
        first, second = np.split(heads, 2, axis=-1)
        return heads * np.cos(angles) + np.concatenate([-second, first], axis=-1) * np.sin(angles)

    def _mlp(self, layer, hidden):
        inputs = self._norm(f"model.layers.{layer}.post_attention_layernorm", hidden)
        limiter = self._linear(layer, "mlp.gate_proj", inputs)
        return self._linear(
            layer, "mlp.down_proj", limiter * expit(limiter) * self._linear(layer, "mlp.up_proj", inputs)
        )
