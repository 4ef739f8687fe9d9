"""What `learn` and `predict` share when FILE is a folder of shards."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from mentee.errors import InputError

if TYPE_CHECKING:
    import typer

    from mentee.learner.runner import Runner
    from mentee.parallel.executor import Executor
    from mentee.parallel.shards import Shard


def shards_of(context: typer.Context, *only_for_files: str) -> list[Shard]:
    """Empty if FILE is no folder. The flags that do not go with that are refused."""
    from mentee.parallel.shards import shards_in

    flags = context.params
    if flags["workers"] and not flags["ray"]:
        raise InputError("--workers goes with --ray.")
    if flags["ray"] and flags["batch"]:
        raise InputError("With --batch the provider does the work. Leave out --ray.")
    if not (flags["file"] and Path(flags["file"]).expanduser().is_dir()):
        if flags["ray"]:
            raise InputError("--ray spreads the shards of a folder. Name a folder, or leave it out.")
        return []
    for name in only_for_files:
        if flags[name]:
            raise InputError(f"--{name.removeprefix('as_')} is for one file, and not for a folder.")
    return shards_in(Path(flags["file"]).expanduser())


def executor_of(context: typer.Context, runner: Runner) -> AbstractContextManager[Executor]:
    from mentee.parallel.executor import LocalExecutor
    from mentee.parallel.ray_executor import ray_executor

    flags = context.params
    if not flags["ray"]:
        return nullcontext(LocalExecutor(runner))
    return ray_executor(runner, flags["ray"], flags["workers"])
