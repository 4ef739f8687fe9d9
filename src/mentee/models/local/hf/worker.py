"""The child process that runs a model on Transformers. No other process imports PyTorch."""

import os

from mentee.models.local.engine.worker import serve

# The files are on disk already. Kernels are code that Transformers would fetch and run.
_ENVIRONMENT = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "USE_HUB_KERNELS": "NO"}

if __name__ == "__main__":
    os.environ.update(_ENVIRONMENT)
    from mentee.models.local.hf.engine import Engine

    serve(Engine)
