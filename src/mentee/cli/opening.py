"""Opens what a command works on: a learner, a task, a file, a folder of shards, or one typed input."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from mentee.cli.printing import notice
from mentee.errors import InputError

if TYPE_CHECKING:
    from mentee import Agent, Example, Learner
    from mentee.cli.groups import RayFlags, RunFlags, SampleFlags
    from mentee.data.columns import Columns
    from mentee.data.examples import ExampleFile, Examples, Reading
    from mentee.memory.memory import TaskMemory
    from mentee.parallel.shards import Executor, Shard
    from mentee.study.study import Study

Spender = TypeVar("Spender", "Learner", "Agent", "Study")


@contextmanager
def spending(spender: Spender, expects_calls: bool) -> Iterator[Spender]:
    """However the run ends, it says what it spent. It reports no calls only if some were expected."""
    try:
        yield spender
    except InputError:
        expects_calls = False
        raise
    finally:
        spender.close()
        if spender.usage.calls or expects_calls:
            notice(f"Spent: {spender.usage}.")


def open_learner(
    run: RunFlags, expects_calls: bool = True, snapshot: str | None = None
) -> AbstractContextManager[Learner]:
    """Open the command's learner. `latest` is looked up once, so that all rows get the same snapshot."""
    from mentee import Learner

    if snapshot is not None:
        with open_task(run.memory, run.task) as task:
            snapshot = task.snapshots.get(snapshot).name
        notice(f"Answering from the snapshot '{snapshot}'.")
    return spending(Learner(**run.arguments(snapshot)), expects_calls and not run.dry_run)


@contextmanager
def open_task(memory: str, task: str) -> Iterator[TaskMemory]:
    from mentee import Memory

    with Memory(memory) as opened:
        yield opened.task(task)


def open_file(path: str | Path, reading: Reading, task: TaskMemory, needs_label: bool | None) -> ExampleFile:
    from mentee.learning.options import remembered_columns

    file = reading.open(path, remembered_columns(task), needs_label)
    file.announce()
    return file


def labelled_sample(file: ExampleFile, sample: SampleFlags) -> Examples:
    from mentee.example import label_key
    from mentee.util.sampling import spread_sample

    examples = file.read()
    if sample.limit is not None and sample.limit < len(examples):
        labelled = [example for example in examples if example.label is not None]
        chosen = spread_sample(
            list({example.lesson_id: example for example in labelled}.values()),
            sample.limit,
            lambda example: None if example.options else label_key(example.label or 0),
            sample.seed,
        )
        ids = {example.lesson_id for example in chosen}  # An input keeps all its ratings.
        examples[:] = [example for example in labelled if example.lesson_id in ids]
    return examples


def unlabelled_rows(path: str, reading: Reading, columns: Columns) -> Examples:
    """The inputs are in the same `columns` as those of the labelled rows."""
    from mentee.data.columns import Columns

    inputs_only = replace(reading, asked=Columns(reading.asked.inputs))
    file = inputs_only.open(path, columns, needs_label=False)
    file.announce()
    return file.read()


def typed_example(task: TaskMemory, texts: Sequence[str], options: Sequence[str] | None) -> Example:
    from mentee import Example

    fields = task.info().settings.input_columns
    if len(texts) not in (1, len(fields)):
        raise InputError(
            f"Give --text once for each of the task's fields, in this order: {', '.join(fields) or 'text'}."
        )
    if len(texts) < len(fields):
        notice(
            f"Taking --text as the whole input. To fill the fields ({', '.join(fields)}), give it "
            "once for each."
        )
    example = Example(
        dict(zip(fields, texts, strict=True)) if len(texts) > 1 else texts[0], options=options or None
    )
    if example.is_blank:
        raise InputError("--text is empty.", "Give it the input.")
    return example


def refuse_overwriting(output: Path | None, *inputs: str | Path | None) -> None:
    if (
        output
        and output.exists()
        and any(path and os.path.exists(path) and output.samefile(path) for path in inputs)  # noqa: PTH110  A URL must not raise.
    ):
        raise InputError(
            f"Writing {output} would overwrite a file that this command reads.", "Choose another name."
        )


def shards_of(file: str | None, cluster: RayFlags, batch: bool, names_files: bool) -> list[Shard]:
    """The list is empty if FILE is not a folder of shards. Flags that do not go with that are refused."""
    from mentee.data.documents.inputs import is_mostly_documents
    from mentee.data.formats.corpora import is_folder_of_labels
    from mentee.parallel.shards import each_shard, shards_in

    if cluster.workers and not cluster.ray:
        raise InputError("--workers goes with --ray.")
    if cluster.ray and batch:
        raise InputError("With --batch the provider does the work.", "Leave out --ray.")
    if file and Path(file).expanduser().is_dir():
        folder = Path(file).expanduser()
        tables = [shard.path for shard in each_shard(folder)]
        has_texts = is_mostly_documents(folder, tables) or (not tables and is_folder_of_labels(folder))
        if cluster.ray or (tables and names_files) or not has_texts:
            return shards_in(folder)
    if cluster.ray:
        raise InputError("--ray spreads the shards of a folder.", "Name a folder, or leave it out.")
    return []


def not_for_folders(flag: str) -> InputError:
    return InputError(f"{flag} is for one file, and not for a folder.")


def executor_of(cluster: RayFlags, learner: Learner, run: RunFlags) -> AbstractContextManager[Executor]:
    from mentee.parallel.ray_executor import ray_executor
    from mentee.parallel.shards import LocalExecutor

    if not cluster.ray:
        return nullcontext(LocalExecutor(learner))
    return ray_executor(
        learner, run.arguments(learner.engine.answering.context.snapshot), cluster.ray, cluster.workers
    )
