"""The first step of learning: plans the task, checks the examples against it as a whole, and stores both."""

import asyncio
import logging
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from mentee.core.session import TaskContext
from mentee.errors import InputError
from mentee.example import Example, label_key, label_text, tags_of
from mentee.files.label_cells import are_switches
from mentee.kinds import KINDS, infer_kind, raters
from mentee.kinds.base import Groups, Metrics
from mentee.kinds.scale import parse_numbers
from mentee.learner.options import LearnConfig
from mentee.learner.predict import has_only_one_label, refuse_advice
from mentee.learner.report import LearningReport
from mentee.masking import masked
from mentee.memory import guide, lessons, tasks, teaching, tombstones, unlabelled
from mentee.memory.changes import Recording
from mentee.memory.guide import Guide
from mentee.memory.records import Lesson
from mentee.memory.teaching import LabelSource
from mentee.models.embedders.catalogue import DEFAULT_EMBEDDER, MULTILINGUAL_EMBEDDER
from mentee.task import Task
from mentee.util.language import seems_not_english
from mentee.util.text import counted, excerpt, name_key
from mentee.util.wording import argument, worded

log = logging.getLogger(__name__)

_LESSONS_IN_A_TRANSACTION = 2000
_LESSONS_WORTH_A_PROGRESS_BAR = 5000
_NEW_LABELS_CHECKED = 100
_ROWS_TO_SEE_FREE_TEXT = 20
_NAME = re.compile(r"[^\W\d][\w/&.-]*(?: [\w/&-]+){0,2}")


class SeemsFreeText(InputError):
    """Nearly every row of a new task has a label of its own."""


@dataclass(frozen=True)
class ValidatedBatch:
    """Examples that are fit to store, and the task as it will be with them."""

    task: Task
    groups: Groups
    skipped: int
    unlabelled: Sequence[Example]


async def validate(context: TaskContext, examples: Iterable[Example], config: LearnConfig) -> ValidatedBatch:
    """Raise all that can be wrong with the examples or the settings. Nothing is stored."""
    has_none = not config.needs_examples and examples in ((), [])
    usable, skipped = ([], 0) if has_none else usable_examples(examples)
    before = await context.find_task()
    if before is None and not usable and config.guide == Guide():
        raise InputError(f"There is no task '{context.name}' yet. Give labelled examples too, or a guide.")
    before = before or await context.new_task(_kind_of_new_task(usable, config))
    task = config.guide_for(before).applied_to(_with_columns(before, config))
    check_label_names(task, config.label_names)
    kind = KINDS[task.kind]
    kind.refuse_doubtful(task, usable, bool(config.guide.kind) or config.label_source.source != "file")
    groups = await asyncio.to_thread(group_examples, task, usable)
    if not (before.key or config.guide.kind) and kind.has_fixed_labels:
        _doubt_free_text(groups, config)
    if config.columns:
        if config.columns.other_raters:
            _check_rater_columns(task, groups, is_kind_known=bool(config.guide.kind or task.labels))
        _check_input_columns(before, config.columns.inputs, next(iter(groups.values()))[0])
    grown = tasks.with_labels(task, (teaching.label_in(task, group[-1]) for group in groups.values()))
    if not task.key:
        grown = kind.describe(
            grown, [(row.input, teaching.label_in(task, row)) for *_, row in groups.values()]
        )
    _warn_of_new_labels(task, grown, config)
    _warn_of_language(task, groups)
    if has_only_one_label(grown) and len(groups) > 1:
        log.warning(
            "Every example has the label '%s', so it will be every answer. Add examples of another label.",
            excerpt(grown.labels[0].name),
        )
    return ValidatedBatch(grown, groups, skipped, await asyncio.to_thread(_unlabelled_rows, task, config))


async def store(
    context: TaskContext, batch: ValidatedBatch, config: LearnConfig, report: LearningReport
) -> list[Lesson]:
    """Returns the batch's lessons as they then stand."""
    planned, database, writer = batch.task, context.database, context.session.writer
    source = config.label_source
    # The shards of a folder share one report, and so make one change.
    recording = Recording("learn" if source.source == "file" else "correction", source.author, report.change)

    def save_task() -> None:
        with database.write(create=True) as connection, recording.editing(connection, planned.name):
            task = tasks.find(connection, planned.name)
            task = task or tasks.create(connection, planned.name, planned.kind, planned.settings)
            check_fits(task, next(iter(batch.groups.values()), []))  # Another process may have just made it.
            # Models are remembered only once they have worked, so a misspelt one replaces nothing.
            named = _with_columns(task, config)
            if named != task:
                task = replace(named, revision=tasks.change(connection, task, settings=named.settings))
            guide.save(connection, task, config.guide_for(task))

    def save_lessons(ids: Sequence[str]) -> teaching.Taught:
        with database.write() as connection:
            task, groups = tasks.require(connection, planned.name), {id: batch.groups[id] for id in ids}
            return teaching.teach_and_log(connection, task, groups, source, recording)

    def save_unlabelled() -> int:
        with database.write() as connection, recording.editing(connection, planned.name):
            return unlabelled.add(connection, tasks.require(connection, planned.name), batch.unlabelled)

    await writer.alone(save_task)
    report.skipped += batch.skipped
    report.raters = _agreement_of_raters(batch) or report.raters
    stored: list[Lesson] = []
    shown = len(batch.groups) if len(batch.groups) > _LESSONS_WORTH_A_PROGRESS_BAR else 0
    with context.progress.track("Storing", shown) as advance:
        for ids in tasks.in_batches(list(batch.groups), _LESSONS_IN_A_TRANSACTION):
            taught = await writer.alone(partial(save_lessons, ids))
            report.lessons.update(taught.outcomes)
            stored += taught.lessons
            advance(len(ids))
    if batch.unlabelled:
        report.unlabelled += await writer.alone(save_unlabelled)
    report.change = recording.number
    return stored


def _agreement_of_raters(batch: ValidatedBatch) -> Metrics | None:
    kind = KINDS[batch.task.kind]
    if not kind.has_classes or all(len(group) == 1 for group in batch.groups.values()):
        return None
    return kind.pool_raters(batch.task, [row for group in batch.groups.values() for row in group])[1]


def preview(
    batch: ValidatedBatch, label_source: LabelSource, connection: Connection | None
) -> tuple[list[Lesson], list[Lesson]]:
    """The lessons as storing would leave them, and the new ones among them."""
    task, ids = batch.task, list(batch.groups)
    known = lessons.by_ids(connection, task, ids) if connection else {}
    forgotten = tombstones.among(connection, task, ids) if connection else set()
    standing, new = [], []
    for id, (*_, example) in batch.groups.items():
        outcome = teaching.outcome_of(task, example, known.get(id), id in forgotten, label_source)
        label = teaching.label_in(task, example)
        if outcome == "added":
            options = tuple(example.options or ()) or None
            new.append(Lesson(id, example.input, label, options, note=example.note))
            standing.append(new[-1])
        elif outcome == "relabelled":
            standing.append(replace(known[id], label=label, critique=None, critic=None))
        elif outcome != "forgotten":
            standing.append(known[id])
    return standing, new


def usable_examples(examples: Iterable[Example]) -> tuple[list[Example], int]:
    """Those with an input and a label, and how many others there are."""
    if isinstance(examples, str | bytes | Mapping) or not isinstance(examples, Iterable):
        raise InputError("Give a list of examples. For a file, pass read_examples(path).")
    given = list(examples)
    for example in given:
        if not isinstance(example, Example):
            raise InputError(f"{excerpt(repr(example))} is not an Example. Write Example(input, label).")
    labelled = [example for example in given if example.label is not None]
    usable = [example for example in labelled if not example.is_blank]
    if not usable:
        raise InputError(
            f"No example has both an input and a label. Check {argument('input')} and {argument('label')}."
        )
    for number, lack in ((len(given) - len(labelled), "a label"), (len(labelled) - len(usable), "an input")):
        if number:
            log.warning("Skipping %s without %s.", counted(number, "row"), lack)
    return usable, len(given) - len(usable)


def group_examples(task: Task, usable: Sequence[Example]) -> Groups:
    """The examples as the task will hold them: masked, normalised, and grouped by lesson."""
    if len({bool(example.options) for example in usable}) > 1:
        odd = next(example for example in usable if not example.options)
        raise InputError(
            f"Some examples have options, but '{excerpt(odd.input)}' has none. Give all of them options."
        )
    check_fits(task, usable)
    kind = KINDS[task.kind]
    hidden = [masked(task.match_fields(row), task.settings.mask, kind.masks_labels) for row in usable]
    normalised = kind.normalise(task, hidden)
    groups = kind.resolve_repeats(task, teaching.group_by_lesson(normalised))
    if kind.has_fixed_labels:
        _warn_of_spellings(normalised)
    return groups


def check_label_names(task: Task, names: Mapping[int, str]) -> None:
    """Two files may number the same labels differently."""
    for value, name in names.items():
        known = task.label_for(name)
        if known and isinstance(known.value, int) and known != task.label_for(value):
            raise InputError(
                f"This file calls the label {value} '{excerpt(name)}', which is {known.value} in task "
                f"'{task.name}'. Number the labels alike, or use another {argument('task')}."
            )


def check_fits(task: Task, examples: Sequence[Example]) -> None:
    refuse_advice(task)
    record = next((example.label for example in examples if isinstance(example.label, dict)), None)
    if record is not None and not KINDS[task.kind].has_fields:
        raise InputError(
            f"'{excerpt(label_text(record))}' is a record, but task '{task.name}' has {task.kind}. "
            f"Use another {argument('task')} with {argument('kind', 'record')}."
        )
    if not examples or KINDS[task.kind].has_options == bool(examples[0].options):
        return
    given, wanted = ("options", "a fixed set of labels") if examples[0].options else ("no options", "options")
    raise InputError(
        f"These examples have {given}, but task '{task.name}' has {wanted}. Use another {argument('task')}."
    )


def _doubt_free_text(groups: Groups, config: LearnConfig) -> None:
    """Short names may be classes with one example each, so those get only a warning."""
    labels = [example.label for *_, example in groups.values() if isinstance(example.label, str)]
    if len(labels) < _ROWS_TO_SEE_FREE_TEXT or len(set(map(label_key, labels))) <= 0.9 * len(groups):
        return
    as_text = (
        f"Nearly every row has a label of its own. If they are free text, add {argument('kind', 'text')}"
    )
    are_names = sum(bool(_NAME.fullmatch(label)) for label in labels) > len(labels) / 2
    if config.needs_model and not are_names:
        raise SeemsFreeText(
            f"{as_text}; to take each as a class, add {argument('kind', 'labels')}. "
            f"Check {argument('label')} too."
        )
    log.warning("%s. Is %s the right column?", as_text, argument("label"))


def _kind_of_new_task(examples: Sequence[Example], config: LearnConfig) -> str:
    implied = infer_kind(examples)
    return implied.name if implied.has_options else config.guide.kind or implied.name


def _unlabelled_rows(task: Task, config: LearnConfig) -> list[Example]:
    if config.unlabelled and not KINDS[task.kind].can_self_train:
        raise InputError(
            f"A task of {task.kind} cannot learn from unlabelled rows. Leave out {argument('unlabelled')}."
        )
    rows = [masked(task.match_fields(example), task.settings.mask) for example in config.unlabelled]
    ids = {row.lesson_id for row in rows if not row.is_blank}
    if len(ids) > unlabelled.MAX_ROWS:
        log.info("Keeping a sample of %s unlabelled rows, since more add little.", f"{unlabelled.MAX_ROWS:,}")
    # Ids are hashes, so the lowest are a fair sample however the rows were sorted.
    kept = set(sorted(ids)[: unlabelled.MAX_ROWS])
    return sorted((row for row in rows if row.lesson_id in kept), key=lambda row: row.lesson_id)


def _with_columns(task: Task, config: LearnConfig) -> Task:
    if not config.columns:
        return task
    settings = replace(
        task.settings,
        input_columns=tuple(config.columns.inputs),
        label_column=config.columns.label,
        option_columns=tuple(config.columns.options),
    )
    return replace(task, settings=settings)


def _check_rater_columns(task: Task, groups: Groups, is_kind_known: bool) -> None:
    """Columns of tags hold switches, or never the same tag twice in a row. Numbers may be a scale."""
    labels = [example.label for group in groups.values() for example in group if example.label is not None]
    some_agree = any(max(raters.votes(task, group).values()) > 1 for group in groups.values())
    are_names = parse_numbers(list(set(labels))) is None and not are_switches(labels)
    if KINDS[task.kind].has_raters and (is_kind_known or (some_agree and are_names)):
        return
    labels_kind, tags_kind, scale_kind = (argument("kind", name) for name in ("labels", "tags", "scale"))
    reading = worded(" Tags from a file also need the kind in read_examples().", "")
    raise InputError(
        f"Several label columns are either tags or raters' labels. Add {labels_kind}, {tags_kind} or "
        f"{scale_kind}, or name one column.{reading}"
    )


def _check_input_columns(task: Task, columns: Sequence[str], first: Example) -> None:
    """Other input columns would turn every row into a new lesson, past corrections and forgetting."""
    known = task.settings.input_columns
    is_renamed = len(known) == len(columns) == 1 and name_key(known[0]) not in map(name_key, first.metadata)
    if known and set(known) != set(columns) and not is_renamed:
        start_afresh = worded("task.forget_all()", f"mentee memory forget --all --task {task.name}")
        raise InputError(
            f"Task '{task.name}' takes its input from {', '.join(known)}, not {', '.join(columns)}. "
            f"Use another {argument('task')}, or start afresh with: {start_afresh}"
        )


def _warn_of_new_labels(task: Task, grown: Task, config: LearnConfig) -> None:
    new = [label for label in grown.labels if not task.label_for(label.value)]
    kind = KINDS[task.kind]
    is_correction = bool(task.key) and config.label_source.source != "file"
    is_unexpected = is_correction or any(label.is_declared for label in task.labels)
    # Files often bring labels with similar names, but seldom widen a scale on purpose.
    checked = new[:_NEW_LABELS_CHECKED] if is_unexpected or not kind.has_classes else []
    remarks = {label.name: kind.remark_on_new(task, label) for label in checked}
    doubted = [name for name, remark in remarks.items() if remark]
    undo = worded("task.undo()", "'mentee memory undo'")
    for name in doubted[:5]:
        log.warning(
            "'%s' is a new label. %s If it is a mistake, %s takes it back.", name, remarks[name], undo
        )
    others = [label.name for label in new if label.name not in doubted]
    if others and is_unexpected:
        log.warning("'%s' is a new label.", excerpt("', and so is '".join(others[:5]), 300))


def _warn_of_language(task: Task, groups: Groups) -> None:
    texts = (task.text_to_embed(example.input, example.options) for *_, example in groups.values())
    if not task.key and task.settings.embedder == DEFAULT_EMBEDDER and seems_not_english(texts):
        log.warning(
            "These texts do not look English, and the default embedder knows English best. "
            "For a better one: %s",
            worded(
                f'reembed("{MULTILINGUAL_EMBEDDER}")',
                f"mentee memory reembed --embedder {MULTILINGUAL_EMBEDDER}",
            ),
        )


def _warn_of_spellings(examples: Sequence[Example]) -> None:
    spellings: dict[str, dict[str, None]] = defaultdict(dict)
    for example in examples:
        assert example.label is not None
        for tag in tags_of(example.label):
            spellings[label_key(tag)][label_text(tag)] = None
    merged = [list(texts) for texts in spellings.values() if len(texts) > 1]
    for texts in merged[:10]:
        log.warning("Taking %s as one label.", " and ".join(repr(excerpt(text)) for text in texts[:5]))
    alike: dict[str, list[str]] = defaultdict(list)
    for key in spellings:
        alike[" ".join(key.rstrip(".!").replace("_", " ").split())].append(key)
    kept_apart = [keys for keys in alike.values() if len(keys) > 1]
    for keys in kept_apart[:10]:
        log.warning(
            "%s are kept as different labels. If they are one, see %s.",
            " and ".join(map(repr, keys)),
            worded("task.labels.merge()", "'mentee memory labels --merge'"),
        )
