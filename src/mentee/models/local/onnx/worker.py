"""The child process that runs a model on onnxruntime."""

from mentee.models.local.engine.worker import serve
from mentee.models.local.onnx.engine import Engine

if __name__ == "__main__":
    serve(Engine)
