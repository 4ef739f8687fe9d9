"""`mentee memory labels`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.groups import RunFlags, command_for
from mentee.cli.memory.guidance import say_conflicts
from mentee.cli.opening import open_learner, open_task, refuse_overwriting
from mentee.cli.printing import notice, say_result
from mentee.errors import InputError

if TYPE_CHECKING:
    from mentee import Learner
    from mentee.example import LabelValue
    from mentee.labelling.discovery import Discovery
    from mentee.memory.records import Lesson

_Pair = tuple[str, str] | None


def labels(
    describe: Annotated[
        _Pair, typer.Option(metavar="LABEL TEXT", help="Say what a label means. A new one is added.")
    ] = None,
    rename: Annotated[
        _Pair, typer.Option(metavar="OLD NEW", help="Rename a label. Old files still mean it.")
    ] = None,
    merge: Annotated[
        _Pair, typer.Option(metavar="LABEL INTO", help="Give one label's lessons to another.")
    ] = None,
    split: Annotated[
        str | None,
        flag.text_option("--split", "LABEL", "Propose how a label's lessons divide. Changes nothing."),
    ] = None,
    groups: flag.Groups = None,
    output: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="With --split: write the lessons with their new labels."),
    ] = None,
    revision: flag.Revision = None,
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY,
    task: flag.TaskName = "default",
    as_json: flag.Json = False,
) -> None:
    """List, describe, rename or merge labels, or propose how to split one."""
    if sum(map(bool, (describe, rename, merge, split))) > 1:
        raise InputError("Give one of --describe, --rename, --merge and --split at a time.")
    if split:
        _propose_split(RunFlags(memory, task), split, groups, output, as_json)
        return
    if groups or output:
        raise InputError("--groups and --output go with --split LABEL.")
    with open_task(memory, task) as opened, opened.as_of(revision):
        editor = opened.labels
        for change, pair in ((editor.describe, describe), (editor.rename, rename), (editor.merge, merge)):
            if pair:
                change(*map(flag.as_typed, pair))
        summary = opened.summary()
    if not summary.task.labels:
        notice(f"Task '{task}' has no set of labels. 'mentee memory show' describes it.")
    parents, targets = summary.task.parents, summary.task.targets
    for label in summary.task.labels:
        lessons = summary.lessons_by_label[label.value]
        stated = {"parent": parents[label.value]} if label.value in parents else {}
        stated |= targets.get(label.value, {})
        formerly = f" (formerly {', '.join(map(str, label.former_values))})" if label.former_values else ""
        description = f": {label.description}" if label.description else ""
        settings = "".join(f" [{name} {value}]" for name, value in stated.items())
        line = f"{lessons:>7,}  {label.name}{formerly}{settings}{description}"
        say_result(as_json, asdict(label) | stated | {"lessons": lessons}, line)
    if describe and describe[1].strip():
        say_conflicts(memory, task, " ".join(flag.as_typed(describe[1]).split()), as_json)


def _propose_split(run: RunFlags, label: str, groups: int | None, output: Path | None, as_json: bool) -> None:
    refuse_overwriting(output, run.memory)
    with open_learner(run, expects_calls=False) as learner:
        found = learner.propose_split(label, groups=groups)
        task, lessons = learner.task.info(), learner.task.lessons(label=label)
        if output:
            _write_split(output, learner, task.spelt(label), lessons, found)
    say_result(as_json, found.to_dict(), found)
    if not output:
        notice("Nothing was changed. To review the split in a file and then learn it, add --output FILE.")
        return
    override = ["--override"] if any(lesson.source != "file" for lesson in lessons) else []
    notice(f"Nothing was changed. Review {output}, then: {command_for(run, 'learn', str(output), *override)}")


def _write_split(
    path: Path, learner: Learner, old: LabelValue, lessons: Sequence[Lesson], found: Discovery
) -> None:
    """In the task's own columns, so that learning the file relabels these lessons."""
    from mentee.cli.typed_work import cell_text, check_rows
    from mentee.data.output import writing_rows
    from mentee.example import checked_label, is_tag_set, tags_of

    task, by_id = learner.task.info(), {lesson.id: lesson for lesson in lessons}
    text_column = next(iter(task.settings.input_columns), "text")
    label_column = task.settings.label_column or "label"
    rows = []
    for group in found.groups:
        for lesson in filter(None, (by_id.get(str(id)) for id in group.ids)):
            fields = {text_column: lesson.input} if isinstance(lesson.input, str) else dict(lesson.input)
            new = checked_label([group.name if tag == old else tag for tag in tags_of(lesson.label)])
            rows.append(
                fields
                | {label_column: new if is_tag_set(lesson.label) else group.name, "reason": lesson.note}
            )
    columns = list(dict.fromkeys(column for row in rows for column in row))
    proposed = {tuple(cell_text(row.get(column)) for column in columns) for row in rows}
    check_rows(
        path, learner, [text_column], lambda cells, _: tuple(map(cell_text, cells.values())) not in proposed
    )
    with writing_rows(path, columns, None) as write:
        for row in rows:
            write(row)
