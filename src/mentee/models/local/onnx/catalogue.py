"""The models that have a short name, each pinned to the revision that it was measured with."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class KnownModel:
    repository: str
    revision: str
    weights: Mapping[str, str]
    """Each safetensors file with its SHA-256."""
    probe_layers: tuple[int, ...]
    """The layers whose outputs make a hidden state, counted from 1."""
    settings: tuple[str, ...] = ("config.json", "tokenizer.json", "tokenizer_config.json")
    system_suffix: str = ""
    """What the chat template takes, after a system message, as the sign to leave out its own preamble."""


KNOWN_MODELS = {
    "granite-3.3-2b": KnownModel(
        "ibm-granite/granite-3.3-2b-instruct",
        "707f574c62054322f6b5b04b6d075f0a8f05e0f0",
        {
            "model-00001-of-00002.safetensors": (
                "12880d33c0ad4726af5cf8c07406905f9b496253c58ee46f52be8bde8ccf2254"
            ),
            "model-00002-of-00002.safetensors": (
                "a8757c5bf7627933e7fddbd9bab0533491b4dc0962820e0617f356ca1a379ffa"
            ),
        },
        probe_layers=(23, 24, 25, 26, 27, 28),
    ),
    "smollm3-3b": KnownModel(
        "HuggingFaceTB/SmolLM3-3B",
        "fcdab600285a1a9288ed2b08a38e2499bb9cca79",
        {
            "model-00001-of-00002.safetensors": (
                "e5eed4113a925264c33e3cdf76cd9f547c06a207ef2270914a7274a2bf685ffd"
            ),
            "model-00002-of-00002.safetensors": (
                "6c3ad90646457295723e4da5ee8afac47006e20407b122df5174693dd8d68a43"
            ),
        },
        probe_layers=(20, 21, 22),
        settings=("config.json", "tokenizer.json", "tokenizer_config.json", "chat_template.jinja"),
        system_suffix=" /system_override",
    ),
    "smollm2-1.7b": KnownModel(
        "HuggingFaceTB/SmolLM2-1.7B-Instruct",
        "31b70e2e869a7173562077fd711b654946d38674",
        {"model.safetensors": "f55217be716b6a997b97b9d8d7eb6fad02e00858f5010ec24f64603c3a98a0e8"},
        probe_layers=(19, 20, 21),
    ),
    "smollm2-360m": KnownModel(
        "HuggingFaceTB/SmolLM2-360M-Instruct",
        "a10cc1512eabd3dde888204e902eca88bddb4951",
        {"model.safetensors": "e6bffe7435d7ddc10fd3b9a9efd429dafbacb1cb17015fb5562664e7532bf86e"},
        probe_layers=(28, 29, 30),
    ),
    "smollm2-135m": KnownModel(
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        "12fd25f77366fa6b3b4b768ec3050bf629380bac",
        {"model.safetensors": "5af571cbf074e6d21a03528d2330792e532ca608f24ac70a143f6b369968ab8c"},
        probe_layers=(26, 27, 28),
    ),
}


def default_probe_layers(layers: int) -> tuple[int, ...]:
    """Choose layers for a model that has not been measured: those from 80% to 90% of its depth.

    Some models have decided on their answer by half way, but others are near chance until three quarters.
    """
    return tuple(range(round(layers * 0.8), round(layers * 0.9) + 1))
