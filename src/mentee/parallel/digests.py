"""What marks a shard as done: a hash of its content, and of whatever else would change the work on it.

These hashes are stored, so the texts that go into them are fixed, whatever the classes come to be called.
"""

import hashlib

from mentee.core.session import TaskContext
from mentee.errors import InputError
from mentee.files.examples import Reading
from mentee.learner.options import PredictConfig
from mentee.parallel.shards import Shard


def learning_digest(shard: Shard, reading: Reading) -> str:
    return _digest(shard, f"({_reading(reading)},)")


def labelling_digest(shard: Shard, reading: Reading, config: PredictConfig, context: TaskContext) -> str:
    """The task's revision is left out: corrections go on while a large folder is labelled."""
    options = {
        "strategy": config.strategy.name,
        "k": config.k,
        "min_confidence": config.min_confidence,
        "target_accuracy": config.target_accuracy,
        "reasons": config.reasons,
    }
    parts = [
        repr(context.database.id),
        repr(context.name),
        _reading(reading),
        repr(options),
        _record("Chosen", context.choice, "model", "critic", "embedder", "judge"),
        repr(sorted(context.templates.identity.items())),
    ]
    if context.snapshot:
        parts.append(repr(context.snapshot))
    return _digest(shard, f"({', '.join(parts)})")


def _reading(reading: Reading) -> str:
    roles = ("inputs", "label", "options", "note", "id", "other_raters")
    columns = _record("Columns", reading.asked, *roles, *["names_files"] * reading.asked.names_files)
    newer = [name for name in ("header_row", "encoding", "is_plain") if getattr(reading.layout, name)]
    layout = _record("Layout", reading.layout, "delimiter", "header", "sheet", *newer)
    return f"Reading(asked={columns}, layout={layout}, fields={reading.fields!r})"


def _record(title: str, record: object, *names: str) -> str:
    values = ", ".join(f"{name}={getattr(record, name)!r}" for name in names)
    return f"{title}({values})"


def _digest(shard: Shard, conditions: str) -> str:
    try:
        with shard.path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256")
    except OSError as error:
        raise InputError(
            f"Cannot read {shard.path}: {error.strerror}. Every worker needs the folder at the same path."
        ) from None
    digest.update(conditions.encode(errors="replace"))
    return digest.hexdigest()
