"""What `learn` and `predict` share when FILE is a folder of shards."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from mentee.errors import InputError

if TYPE_CHECKING:
    from mentee import Learner
    from mentee.cli.groups import RayFlags, RunFlags
    from mentee.parallel.executor import Executor
    from mentee.parallel.shards import Shard


def shards_of(file: str | None, cluster: RayFlags, batch: bool) -> list[Shard]:
    """The list is empty if FILE is not a folder of shards. Flags that do not go with that are refused."""
    from mentee.files.corpora import is_folder_of_labels
    from mentee.files.documents import find_documents
    from mentee.parallel.shards import has_shards, shards_in

    if cluster.workers and not cluster.ray:
        raise InputError("--workers goes with --ray.")
    if cluster.ray and batch:
        raise InputError("With --batch the provider does the work.", "Leave out --ray.")
    if file and Path(file).expanduser().is_dir():
        folder = Path(file).expanduser()
        has_texts = is_folder_of_labels(folder) or find_documents(folder).documents
        if cluster.ray or has_shards(folder) or not has_texts:
            return shards_in(folder)
    if cluster.ray:
        raise InputError("--ray spreads the shards of a folder.", "Name a folder, or leave it out.")
    return []


def not_for_folders(flag: str) -> InputError:
    return InputError(f"{flag} is for one file, and not for a folder.")


def executor_of(cluster: RayFlags, learner: Learner, run: RunFlags) -> AbstractContextManager[Executor]:
    from mentee.parallel.executor import LocalExecutor
    from mentee.parallel.ray_executor import ray_executor

    if not cluster.ray:
        return nullcontext(LocalExecutor(learner))
    return ray_executor(
        learner, run.arguments(learner.engine.answering.context.snapshot), cluster.ray, cluster.workers
    )
