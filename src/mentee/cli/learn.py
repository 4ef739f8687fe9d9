"""`mentee learn`."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.exits import partly_done
from mentee.cli.groups import DescriptionFlags, RayFlags, RunFlags, SampleFlags, TableFlags, TrainingFlags
from mentee.cli.opening import (
    executor_of,
    labelled_sample,
    not_for_folders,
    open_file,
    open_learner,
    shards_of,
    unlabelled_rows,
)
from mentee.cli.printing import describe_fields, notice, say_estimate, say_result
from mentee.errors import InputError

if TYPE_CHECKING:
    from mentee.learning.report import LearningReport
    from mentee.task import Task


def learn(
    *,
    file: flag.FileOrFolder = None,
    unlabelled: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="More rows without labels, which the classifier may learn from."),
    ] = None,
    probe: Annotated[
        str | None,
        typer.Option(metavar="SPEC", help="local adds a probe beside a hosted model. none takes it away."),
    ] = None,
    author: flag.Author = None,
    table: TableFlags,
    description: DescriptionFlags,
    run: RunFlags,
    training: TrainingFlags,
    sample: SampleFlags,
    cluster: RayFlags,
    as_json: flag.Json = False,
) -> None:
    """Learn a task from labelled examples, a --guide, or both.

    Only what is new is learned, so running it again resumes.
    """
    from mentee.data.tables.archives import is_folder_of_annotators
    from mentee.example import Example
    from mentee.learning.options import LearnConfig, remembered_columns
    from mentee.parallel.learn import learn_folder
    from mentee.parallel.shards import without_held_out

    _check_sources(
        file,
        unlabelled,
        has_settings=bool(description.guide or description.schema or description.instruction or probe),
    )
    options = description.options(training if file else replace(training, max_critiques=0))
    options |= {"probe": probe, "author": author}
    config = LearnConfig.of(**options)
    is_one_table = file and not cluster.ray and is_folder_of_annotators(Path(file).expanduser())
    shards = [] if is_one_table else without_held_out(shards_of(file, cluster, run.batch, table.files))
    if shards and sample.limit:
        raise not_for_folders("--limit")
    reading = table.reading(description.guide, description.stated_kind)
    with open_learner(run) as learner:
        task = learner.task
        examples: Iterable[Example] = ()
        columns = remembered_columns(task)
        if shards:
            columns = open_file(shards[0].path, reading, task, needs_label=True).columns
            files = (reading.open(shard.path, remembered_columns(task), needs_label=True) for shard in shards)
            examples = (example for opened in files for _, example in opened)
        elif file:
            examples = labelled_sample(open_file(file, reading, task, needs_label=True), sample)
            columns = examples.columns
        if unlabelled:
            options["unlabelled"] = unlabelled_rows(unlabelled, reading, columns)
            config = config.with_unlabelled(options["unlabelled"])
        if run.dry_run:
            say_estimate(learner.estimate_learning(examples, **options), as_json, run.max_cost, run.max_calls)
            return
        with executor_of(cluster, learner, run) as executor:
            if shards:
                report = learn_folder(learner, shards, reading, config, executor)
            else:
                report = learner.learn(examples, **options)
        usage = {"usage": learner.usage.to_dict()}
        say_result(as_json, report.to_dict("shell") | usage, report.render("shell"))
        _notice_surprises(report, task.info())
    if report.problems:
        partly_done("the labels are stored, but not all the work after that is done", report.can_retry)
    if report.has_no_usable_critique:
        partly_done("the labels are stored, but the model taught nothing", False)


def _check_sources(file: str | None, unlabelled: str | None, has_settings: bool) -> None:
    if not (file or unlabelled or has_settings):
        raise InputError("Give a FILE of labelled examples, a --guide or an --instruction.")
    if file == unlabelled == "-":
        raise InputError("Standard input can be read only once.", "Give a path for FILE or for --unlabelled.")


def _notice_surprises(report: "LearningReport", task: "Task") -> None:
    for line in describe_fields(task):
        notice(line)
    if report.lessons["relabelled"]:
        notice(f"If the relabelling was a mistake, 'mentee memory undo {report.change}' takes this back.")
    if report.lessons["outranked"] or report.lessons["forgotten"]:
        notice("A file undoes neither corrections nor forgetting, unless you add --override.")
