"""What marks a shard as done: a hash of its content, and of whatever else would change the work on it."""

import hashlib
import json
from dataclasses import asdict
from typing import Any, NamedTuple

from mentee.core.session import TaskContext
from mentee.errors import InputError
from mentee.files.examples import Reading
from mentee.learner.predict_options import PredictConfig
from mentee.learner.prompts import ANSWERING_TEMPLATES
from mentee.memory.migrations import shard_marks
from mentee.models.registry import full_embedder, full_model
from mentee.parallel.shards import Shard


class Digests(NamedTuple):
    """A shard that is marked with either is done. Only the current one is written."""

    current: str
    earlier: str


def learning_digests(shard: Shard, reading: Reading) -> Digests:
    return _digests(shard, asdict(reading), shard_marks.of_learning(reading))


def labelling_digests(shard: Shard, reading: Reading, config: PredictConfig, context: TaskContext) -> Digests:
    """Hash all that decides a shard's answers, but for the lessons: corrections go on meanwhile."""
    options = {
        "strategy": config.strategy.name,
        "k": config.k,
        "min_confidence": config.min_confidence,
        "target_accuracy": config.target_accuracy,
        "reasons": config.reasons,
    }
    source = (context.store.database.id, context.name, context.snapshot)
    conditions = {
        "source": source,
        "reading": asdict(reading),
        "options": options,
        "models": [full_model(context.choice.model), full_embedder(context.choice.embedder)],
        "prompts": [context.templates.identity[name] for name in ANSWERING_TEMPLATES],
    }
    earlier = shard_marks.of_labelling(source, reading, options, context.choice, context.templates.overrides)
    return _digests(shard, conditions, earlier)


def _digests(shard: Shard, conditions: dict[str, Any], earlier_conditions: str) -> Digests:
    try:
        with shard.path.open("rb") as stream:
            current = hashlib.file_digest(stream, "sha256")
    except OSError as error:
        raise InputError(
            f"Cannot read {shard.path}: {error.strerror}.", "Every worker needs the folder at the same path."
        ) from None
    earlier = current.copy()
    current.update(json.dumps(_stated(conditions), sort_keys=True, default=str).encode())
    earlier.update(earlier_conditions.encode(errors="replace"))
    return Digests(current.hexdigest(), earlier.hexdigest())


def _stated(value: Any) -> Any:
    """Leave out what is unset, so that adding an option to mentee changes no digest."""
    if not isinstance(value, dict):
        return value
    return {name: _stated(part) for name, part in value.items() if part or (part == 0 and part is not False)}
