"""A folder of shards: its files, what marks each as done, and who works on them."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple, Protocol, TypeVar

from mentee.data.examples import Reading
from mentee.data.tables.archives import is_held_out_split, is_training_split
from mentee.errors import InputError
from mentee.learner.learner import Learner
from mentee.memory.migrations import shard_marks
from mentee.messages import notify
from mentee.models.registry import full_embedder, full_model
from mentee.prediction.options import PredictConfig
from mentee.prediction.prompts import ANSWERING_TEMPLATES
from mentee.session import TaskContext
from mentee.util.text import excerpt

_SUFFIXES = (".parquet", ".csv", ".tsv", ".jsonl", ".ndjson", ".json")
_HUGGING_FACE_NOTES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json")

Item = TypeVar("Item")
Result = TypeVar("Result")

_BYTES_WORTH_SPREADING = 20_000_000


@dataclass(frozen=True)
class Shard:
    path: Path
    name: str
    """Its path within the folder, without any .gz."""


def shards_in(folder: Path) -> list[Shard]:
    """List the shards by name."""
    found = list(each_shard(folder))
    if not found:
        raise InputError(
            f"{folder} holds no Parquet, CSV or JSON Lines file.", "Name a file, or their folder."
        )
    twice = [name for name, times in Counter(shard.name for shard in found).items() if times > 1]
    if twice:
        raise InputError(f"{folder} holds {twice[0]} both plain and gzipped.", "Remove one.")
    return sorted(found, key=lambda shard: shard.name)


def without_held_out(shards: list[Shard]) -> list[Shard]:
    """Leave out the test and validation splits that lie beside a training split."""
    held_out = [shard.name for shard in shards if is_held_out_split(shard.name)]
    if not (held_out and any(is_training_split(shard.name) for shard in shards)):
        return shards
    notify(
        f"Leaving out the test and validation splits: {excerpt(', '.join(held_out), 200)}.",
        "Evaluate on them, or name one to learn it too.",
    )
    return [shard for shard in shards if not is_held_out_split(shard.name)]


def each_shard(folder: Path) -> Iterator[Shard]:
    """Like Spark and Arrow, this skips names that begin with . or _."""
    root = folder.absolute()
    for path in root.rglob("*"):
        name = path.relative_to(root).as_posix().removesuffix(".gz")
        is_hidden = any(part.startswith((".", "_")) for part in name.split("/"))
        is_hidden |= path.name in _HUGGING_FACE_NOTES
        if name.lower().endswith(_SUFFIXES) and not is_hidden and path.is_file() and path.stat().st_size:
            yield Shard(path, name)


class Digests(NamedTuple):
    """A shard that is marked with either is done. Only the current one is written."""

    current: str
    earlier: str


def learning_digests(shard: Shard, reading: Reading) -> Digests:
    return _digests(shard, asdict(reading), shard_marks.of_learning(reading))


def labelling_digests(
    shard: Shard, reading: Reading, config: PredictConfig, context: TaskContext, corrections: list[str]
) -> Digests:
    """Hash all that decides a shard's answers, but for the lessons, since teaching goes on meanwhile.

    Of those, only `corrections` count: the labels of the shard's own rows, and that for unfamiliar ones.
    """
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
        "corrections": corrections,
        "models": [full_model(context.choice.model), full_embedder(context.choice.embedder)],
        "prompts": [context.templates.identity[name] for name in ANSWERING_TEMPLATES],
    }
    earlier = shard_marks.of_labelling(source, reading, options, context.choice, context.templates.overrides)
    return _digests(shard, conditions, earlier + "".join(corrections))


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


class Executor(Protocol):
    size: int

    def map(
        self, work: Callable[[Learner, Item], Result], items: Sequence[Item]
    ) -> Iterator[tuple[Item, Result]]:
        """Results come in any order. An item may be begun again, so `work` must bear that."""


@dataclass
class LocalExecutor:
    learner: Learner
    size: int = 1

    def map(
        self, work: Callable[[Learner, Item], Result], items: Sequence[Item]
    ) -> Iterator[tuple[Item, Result]]:
        return ((item, work(self.learner, item)) for item in items)


def for_reading(shards: Sequence[Shard], executor: Executor, learner: Learner) -> Executor:
    """A small folder is read sooner than workers start."""
    size = sum(shard.path.stat().st_size for shard in shards)
    return executor if size > _BYTES_WORTH_SPREADING else LocalExecutor(learner)
