"""The names of a converted model's files."""

# Raise it whenever converted files or what is computed from them change. It is part of the folder's name
# and of the model's identity, so old files, replies and states are never mixed with new ones.
FORMAT = 1

COMPLETE = "complete"
ATTENTION = "attention.onnx"
HEAD = "head.onnx"
FINAL_NORM = "final-norm.npy"
INPUT_EMBEDDINGS = "input-embeddings.npy"
OUTPUT_EMBEDDINGS = "output-embeddings.npy"


def before_attention(layer: int) -> str:
    return f"layer-{layer}-qkv.onnx"


def after_attention(layer: int) -> str:
    return f"layer-{layer}-mlp.onnx"
