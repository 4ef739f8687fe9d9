"""The seven datasets by name: building their splits, and finding them again."""

import asyncio
import random
from collections.abc import Sequence
from pathlib import Path

from mentee.errors import InputError
from mentee.models.hub import sha256_of
from mentee.progress import Progress
from mentee.study.data import facts, preferences
from mentee.study.data.sources import NotFetched, sources
from mentee.study.data.split import MANIFEST, Split, read_built, read_own

_BUILDERS = {
    "ranking": facts.ranking,
    "nfcorpus": facts.nfcorpus,
    "pubmed": facts.pubmed,
    "steam": preferences.steam,
    "book": preferences.book,
    "anime": preferences.anime,
    "movie": preferences.movie,
}
DATASETS = tuple(_BUILDERS)
_SPLITS = {
    "ranking": ["multi_condition_ranking_multichoice"],
    "nfcorpus": ["nfcorpus_short_questions"],
    "pubmed": ["pubmed"],
} | {name: [f"{name}_sample_{user + 1}" for user in range(preferences.USERS)] for name in DATASETS[3:]}


def dataset_of(name: str) -> str | None:
    """Return the dataset of this name, or with a split of this name. Splits have the authors' names."""
    return next((dataset for dataset, splits in _SPLITS.items() if name in (dataset, *splits)), None)


def build(dataset: str, root: Path, into: Path, seed: int, may_download: bool) -> list[Split]:
    """Write a dataset's splits into a folder. Raises `NotFetched` if its source cannot be had or used."""
    source = sources()[dataset]
    if not source.find(root) and source.download and may_download:
        asyncio.run(source.fetch(root, Progress()))
    files = source.find(root)
    if not files:
        raise NotFetched("its source is missing.", source.directions(root))
    try:
        splits = _BUILDERS[dataset](files, random.Random(f"{dataset} {seed}"))
    except (InputError, ValueError, LookupError, TypeError, AttributeError) as error:
        cause = error.cause.rstrip(".") if isinstance(error, InputError) else f"its layout differs: {error!r}"
        raise NotFetched(f"its source cannot be used ({cause}).", source.directions(root)) from None
    origin = {"source": source.credit, "home": source.home, "licence": source.licence, "seed": seed}
    origin["source_checksums"] = {path.name: sha256_of(path) for path in files}
    for split in splits:
        split.write(into / split.name, origin)
    return splits


def load(wanted: Sequence[str], built: Path, users: int | None) -> list[Split]:
    """Read the wanted splits. Each name is that of a dataset, one of its splits, or a folder."""
    splits: dict[str, Split] = {}
    for name in wanted:
        for split in _load_one(name, built, users):
            if splits.setdefault(split.name, split) != split:
                raise InputError(f"Two datasets are called '{split.name}'.", "Rename one's folder.")
    return list(splits.values())


def _load_one(name: str, built: Path, users: int | None) -> list[Split]:
    if dataset_of(name):
        folders = [built / split for split in _SPLITS.get(name, [name])[:users]]
        if not all((folder / MANIFEST).exists() for folder in folders):
            raise InputError(
                f"'{name}' is not built in {built}.",
                "Run 'mentee study data', or choose others with --dataset.",
            )
        return list(map(read_built, folders))
    folder = Path(name).expanduser()
    if not folder.is_dir():
        raise InputError(
            f"There is no dataset '{name}'.",
            f"Choose from {', '.join(DATASETS)}, or name a folder that holds a train file and a test file.",
        )
    return [read_built(folder) if (folder / MANIFEST).exists() else read_own(folder)]
