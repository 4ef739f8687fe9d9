"""Teach a frozen language model your task from labelled examples and corrections."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mentee.agent.agent import Agent
    from mentee.agent.episode import Episode
    from mentee.data.examples import read_examples
    from mentee.errors import InputError, MenteeError, ModelError, StoreError
    from mentee.evaluation.results import Evaluation
    from mentee.example import Example
    from mentee.learner.estimator import MenteeClassifier
    from mentee.learner.learner import Learner
    from mentee.memory.memory import Memory
    from mentee.memory.records import Critique, Guidance, Lesson
    from mentee.prediction.prediction import Prediction
    from mentee.usage import Usage

__all__ = [
    "Agent",
    "Critique",
    "Episode",
    "Evaluation",
    "Example",
    "Guidance",
    "InputError",
    "Learner",
    "Lesson",
    "Memory",
    "MenteeClassifier",
    "MenteeError",
    "ModelError",
    "Prediction",
    "StoreError",
    "Usage",
    "read_examples",
]

# Names load on first use, so that importing mentee, and `mentee --help`, stay instant.
_HOMES = {
    "agent.agent": ("Agent",),
    "agent.episode": ("Episode",),
    "errors": ("InputError", "MenteeError", "ModelError", "StoreError"),
    "example": ("Example",),
    "data.examples": ("read_examples",),
    "learner.estimator": ("MenteeClassifier",),
    "evaluation.results": ("Evaluation",),
    "learner.learner": ("Learner",),
    "prediction.prediction": ("Prediction",),
    "memory.memory": ("Memory",),
    "memory.records": ("Critique", "Guidance", "Lesson"),
    "usage": ("Usage",),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"mentee.{home}"), name)
    raise AttributeError(f"module 'mentee' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
