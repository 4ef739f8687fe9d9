"""The embedders that run on this machine: their names, their sources and how they read a text."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from mentee.errors import InputError
from mentee.task import DEFAULT_EMBEDDER as DEFAULT_EMBEDDER

FAST_EMBEDDER = "local:multi+minilm"
ENGLISH_EMBEDDER = "local:mpnet+e5-base"
LEAD, LEAD_DIMENSIONS = "multi", 384
"""Named first in a spec, this encoder stands in for the others where they cannot read or take too long."""
FOREIGN_STRAIN = 1.125
"""English texts seldom take more than this many tokens of an English encoder for each of the lead's."""


@dataclass(frozen=True)
class EncoderInfo:
    """A mean-pooled encoder at a pinned revision.

    Tasks store an encoder's name beside its vectors, so nothing here may change under the same name.
    """

    repository: str
    revision: str
    files: Mapping[str, str]
    """Each file to download, with its SHA-256."""
    max_tokens: int = 256
    prefix: str = ""
    """What the encoder was trained to find before each text."""
    weight: float = 1.0
    """The length of its vectors beside another encoder's. It evens out how far apart they place texts."""
    layers: int | None = None
    """How many of its layers run, if not all."""


_E5_TOKENIZER = "d241a60d5e8f04cc1b2b3e9ef7a4921b27bf526d9f6050ab90f9267a1f9e5c66"

ENCODERS = {
    "minilm": EncoderInfo(
        "Xenova/all-MiniLM-L6-v2",
        "751bff37182d3f1213fa05d7196b954e230abad9",
        {
            "tokenizer.json": "da0e79933b9ed51798a3ae27893d3c5fa4a201126cef75586296df9b4d2c62a0",
            "onnx/model.onnx": "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
        },
    ),
    "mpnet": EncoderInfo(
        "sentence-transformers/all-mpnet-base-v2",
        "e8c3b32edf5434bc2275fc9bab85f82640a19130",
        {
            "config.json": "d46a3e04ded82bba22528424480697d394eeda6a27484e08c5bb2bdf5906cfa0",
            "tokenizer.json": "b8be2c30ba5dd723a6d5ee26d013da103d5408d92ddcb23747622f9e48f1d842",
            "model.safetensors": "78c0197b6159d92658e319bc1d72e4c73a9a03dd03815e70e555c5ef05615658",
        },
    ),
    "e5-small": EncoderInfo(
        "intfloat/e5-small-v2",
        "ffb93f3bd4047442299a41ebb6fa998a38507c52",
        {
            "config.json": "5dfb0363cd0243be179c03bcaafd1542d0fbb95e8cbcf575fff3e229342adc2f",
            "tokenizer.json": _E5_TOKENIZER,
            "model.safetensors": "45bfa60070649aae2244fbc9d508537779b93b6f353c17b0f95ceccb1c5116c1",
        },
        prefix="query: ",
        weight=2.0,
    ),
    "e5-base": EncoderInfo(
        "intfloat/e5-base-v2",
        "f52bf8ec8c7124536f0efb74aca902b2995e5bcd",
        {
            "config.json": "01cc39aa39538a8179aa131c8a16adc03b506c92009f091502e4eb0c702f5f78",
            "tokenizer.json": _E5_TOKENIZER,
            "model.safetensors": "d0d559c47d5f71b1d280b13b62a2657f3e3bc70c0786f9ab91a36545e6a8f693",
        },
        prefix="query: ",
        weight=2.0,
    ),
    "multilingual": EncoderInfo(
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "e8f8c211226b894fcb81acc59f3b34ba3efd5f42",
        {
            "config.json": "6300193cb75e01cf80c96decef7187dfb33094d97cc1490b7ead6ff134476e4e",
            "tokenizer.json": "2c3387be76557bd40970cec13153b3bbf80407865484b209e655e5e4729076b8",
            "model.safetensors": "eaa086f0ffee582aeb45b36e34cdd1fe2d6de2bef61f8a559a1bbc9bd955917b",
        },
        max_tokens=128,
    ),
}
# It reads as much as the English encoders do, and leaves most of the say to them.
ENCODERS[LEAD] = replace(ENCODERS["multilingual"], max_tokens=256, weight=0.75)
STUDENT_ENCODER = replace(ENCODERS["e5-small"], layers=9)
"""The top layers specialise in search. A classifier does as well without them, in less time."""


def encoders_of(spec: str) -> list[EncoderInfo]:
    """Return the encoders that `local:NAME` or `local:NAME+NAME` stands for."""
    names = spec.removeprefix("local:").split("+")
    if not set(names) <= set(ENCODERS):
        raise InputError(
            f"'{spec}' is not a local embedder.",
            f"Write local:NAME or local:NAME+NAME with: {', '.join(ENCODERS)}. For another model, use "
            "sentence-transformers:NAME.",
        )
    if len(set(names)) < len(names):
        raise InputError(f"'{spec}' names an embedder twice.", "Name each once.")
    return [ENCODERS[name] for name in names]
