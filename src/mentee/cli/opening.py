"""Opens what a command works on: a learner, a task, a file, or one typed input."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from mentee.cli.printing import notice
from mentee.errors import InputError

if TYPE_CHECKING:
    import typer

    from mentee import Agent, Example, Learner
    from mentee.files.columns import Columns
    from mentee.files.examples import ExampleFile, Examples, Reading
    from mentee.learner.runner import Runner, RunnerConfig
    from mentee.memory.memory import TaskMemory
    from mentee.study.study import Study

_SHARED_FLAGS = (
    "memory",
    "task",
    "model",
    "critic",
    "embedder",
    "concurrency",
    "max_cost",
    "max_calls",
    "batch",
    "prompts",
    "trust_remote_code",
)


Spender = TypeVar("Spender", "Learner", "Agent", "Study", "Runner")


def shared_flags(context: typer.Context) -> dict[str, Any]:
    """Those of the command's flags that are arguments of `Learner` and `Agent` under the same name."""
    return {name: value for name, value in context.params.items() if name in _SHARED_FLAGS}


@contextmanager
def spending(context: typer.Context, spender: Spender) -> Iterator[Spender]:
    """However the run ends, it says what it spent."""
    is_a_run = "max_cost" in context.params and not context.params.get("dry_run")
    try:
        yield spender
    except InputError:
        is_a_run = False
        raise
    finally:
        spender.close()
        if spender.usage.calls or is_a_run:
            notice(f"Spent: {spender.usage}.")


def open_learner(context: typer.Context) -> AbstractContextManager[Learner]:
    from mentee import Learner

    return spending(context, Learner(**shared_flags(context)))


def runner_config(context: typer.Context) -> RunnerConfig:
    from mentee.core.session import ModelChoice
    from mentee.learner.runner import RunnerConfig

    flags = shared_flags(context)
    choice = ModelChoice(*(flags.pop(role, None) for role in ("model", "critic", "embedder")))
    return RunnerConfig(choice=choice, **flags)


def open_runner(context: typer.Context) -> AbstractContextManager[Runner]:
    from mentee.learner.runner import Runner

    return spending(context, Runner(runner_config(context)))


def remembered_columns(task: TaskMemory) -> Columns:
    from mentee.learner.options import columns_of

    return columns_of(task.info() if task.exists() else None)


@contextmanager
def open_task(memory: str, task: str) -> Iterator[TaskMemory]:
    from mentee import Memory

    with Memory(memory) as opened:
        yield opened.task(task)


def reading_of(context: typer.Context) -> Reading:
    from mentee.files.columns import Columns
    from mentee.files.examples import Reading
    from mentee.files.opening import Layout
    from mentee.memory.guide import read_guide

    flags = context.params
    first, *others = flags.get("label") or [None]
    return Reading(
        Columns(flags["inputs"] or (), first, flags["options"] or (), flags.get("note"), None, others),
        Layout(flags["delimiter"], not flags["no_header"], flags["sheet"]),
        read_guide(Path(flags["guide"])).fields if flags.get("guide") else (),
    )


def open_file(
    context: typer.Context, task: TaskMemory, needs_label: bool, path: Path | None = None
) -> ExampleFile:
    file = reading_of(context).open(path or context.params["file"], remembered_columns(task), needs_label)
    file.announce()
    return file


def labelled_sample(file: ExampleFile, limit: int | None, seed: int) -> Examples:
    from mentee.example import label_key
    from mentee.util.sampling import spread_sample

    examples = file.read()
    if limit is not None and limit < len(examples):
        labelled = [example for example in examples if example.label is not None]
        chosen = spread_sample(
            list({one.lesson_id: one for one in labelled}.values()),
            limit,
            lambda one: None if one.options else label_key(one.label or 0),
            seed,
        )
        ids = {one.lesson_id for one in chosen}  # An input keeps all its ratings.
        examples[:] = [one for one in labelled if one.lesson_id in ids]
    return examples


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
        raise InputError("--text is empty. Give it the input.")
    return example


def refuse_overwriting(output: Path | None, *inputs: str | Path | None) -> None:
    if (
        output
        and output.exists()
        and any(path and os.path.exists(path) and output.samefile(path) for path in inputs)  # noqa: PTH110  A URL must not raise.
    ):
        raise InputError(
            f"Writing {output} would overwrite a file that this command reads. Choose another name."
        )
