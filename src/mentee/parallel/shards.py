"""A folder of shards: files that are the parts of one large table."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from mentee.errors import InputError

_SUFFIXES = (".parquet", ".csv", ".tsv", ".jsonl", ".ndjson", ".json")


@dataclass(frozen=True)
class Shard:
    path: Path
    name: str
    """Its path within the folder, without any .gz."""


def has_shards(folder: Path) -> bool:
    return any(_each_shard(folder))


def shards_in(folder: Path) -> list[Shard]:
    """List the shards by name."""
    found = list(_each_shard(folder))
    if not found:
        raise InputError(
            f"{folder} holds no Parquet, CSV or JSON Lines file.", "Name a file, or their folder."
        )
    twice = [name for name, times in Counter(shard.name for shard in found).items() if times > 1]
    if twice:
        raise InputError(f"{folder} holds {twice[0]} both plain and gzipped.", "Remove one.")
    return sorted(found, key=lambda shard: shard.name)


def _each_shard(folder: Path) -> Iterator[Shard]:
    """Like Spark and Arrow, this skips names that begin with . or _."""
    root = folder.absolute()
    for path in root.rglob("*"):
        name = path.relative_to(root).as_posix().removesuffix(".gz")
        is_hidden = any(part.startswith((".", "_")) for part in name.split("/"))
        if name.lower().endswith(_SUFFIXES) and not is_hidden and path.is_file() and path.stat().st_size:
            yield Shard(path, name)
