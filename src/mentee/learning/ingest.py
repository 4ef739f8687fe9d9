"""The first step of learning: plans the task, checks the examples against it as a whole, and stores both."""

import asyncio
import logging
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from sqlalchemy import Connection

from mentee.data.columns import SAMPLING_COLUMN
from mentee.data.documents.inputs import refuse_paths
from mentee.data.identifiers import MIN_ROWS, id_fields
from mentee.data.label_cells import are_switches
from mentee.data.values import numbers_of
from mentee.errors import InputError
from mentee.example import Example, Tag, label_key, label_text, tags_of
from mentee.kinds import KINDS, infer_kind, kind_of, lists_labels, raters, spelling
from mentee.kinds.base import TASK, Groups, add_kind
from mentee.kinds.choice import ChoiceKind
from mentee.kinds.labels import Labels
from mentee.kinds.record import as_record
from mentee.kinds.scale import Scale
from mentee.learning.formats import input_formats
from mentee.learning.options import LearnConfig
from mentee.learning.report import LearningReport
from mentee.masking import masked
from mentee.memory import guide, lessons, suggested, tasks, teaching, unlabelled
from mentee.memory.forgetting import tombstones, wiping
from mentee.memory.guide import Guide
from mentee.memory.history import changes
from mentee.memory.history.changes import Recording
from mentee.memory.records import Lesson
from mentee.memory.teaching import LabelSource
from mentee.messages import Fix, Term, notify, option
from mentee.record import items_of
from mentee.session import TaskContext
from mentee.task import Task, loose_key
from mentee.util.text import counted, excerpt, name_key

# The classifier compares an input with 2,500 lessons, and could never answer a label that none of them has.
_MAX_LABELS = 2000
_LESSONS_IN_A_TRANSACTION = 2000
_LESSONS_WORTH_A_PROGRESS_BAR = 5000
_NEW_LABELS_NAMED = 5
_ROWS_TO_SEE_FREE_TEXT = 20
_SENTENCE = re.compile(r"\n|\s.*[.!?]$|[。！？]|(\S+\s+){6}")
_NAME = re.compile(r"[^\W\d][\w/&.-]*(?: [\w/&-]+){0,2}")


class SeemsFreeText(InputError):
    """Nearly every row of a new task has a label of its own."""


class NearMiss(InputError):
    """A label looks like a misspelling of another, and was not declared as new."""


@dataclass(frozen=True)
class ValidatedBatch:
    """Examples that are fit to store, and the task as it will be with them."""

    task: Task
    groups: Groups
    skipped: int
    unlabelled: Sequence[Example]
    forgotten: set[str]
    """The ids of rows that were forgotten under another id, before the task had all these masks."""
    selection: Guide
    """The fields to read, if some are only ids."""


async def validate(context: TaskContext, examples: Iterable[Example], config: LearnConfig) -> ValidatedBatch:
    """Raise all that can be wrong with the examples or the settings. Nothing is stored."""
    has_none = not config.needs_examples and examples in ((), [])
    usable, skipped = ([], 0) if has_none else usable_examples(examples)
    before = await context.store.find()
    if before is None and not usable and config.guide == Guide():
        raise InputError(f"There is no task '{context.name}' yet.", "Give labelled examples too, or a guide.")
    is_blank = await context.store.read(changes.is_blank) if before else False
    if before and is_blank:
        before = replace(before, kind=_kind_of_new_task(usable, config), key=0)
    before = before or await context.new_task(_kind_of_new_task(usable, config))
    kind_of(before)  # The agent's memory is refused.
    task = config.guide_for(before).applied_to(_with_columns(before, config))
    check_label_names(task, config.label_names)
    kind = kind_of(task)
    kind.refuse_doubtful(task, usable, bool(config.guide.kind) or config.label_source.source != "file")
    task, groups = await asyncio.to_thread(group_examples, task, usable)
    if not (before.key or config.guide.kind) and lists_labels(task):
        _doubt_free_text(groups, config)
    if config.columns:
        if config.columns.other_raters:
            _check_rater_columns(task, groups, is_kind_known=bool(config.guide.kind or task.labels))
        _check_input_columns(before, config.columns.inputs, next(iter(groups.values()))[0])
    groups = await _with_samplings(context, task, groups)
    selection = await _without_ids(context, task, groups)
    task = selection.applied_to(task)
    task = await _with_input_formats(context, task, groups, config)
    labels = [teaching.label_in(task, group[-1]) for group in groups.values()]
    if lists_labels(task) and len(before.labels) <= _MAX_LABELS:
        tags = {label_key(tag) for label in (*task.values, *labels) for tag in tags_of(label)}
        tasks.check_label_count(len(tags), _MAX_LABELS)
    grown = tasks.with_labels(task, labels)
    if not task.key:
        grown = kind.describe(
            grown, [(row.input, teaching.label_in(task, row)) for *_, row in groups.values()]
        )
    _refuse_near_misses(task, grown, groups, config)
    _warn_of_new_labels(task, grown, config)
    if kind.has_one_answer(grown) and len(groups) > 1:
        notify(
            f"Every example has the label '{excerpt(grown.labels[0].name)}', so it will be every answer.",
            "Add examples of another label.",
        )
    rows, whole = await asyncio.to_thread(_unlabelled_rows, task, config), context.store.whole
    may_be_forgotten = task.settings.mask and await whole.exists()
    given = [*usable, *config.unlabelled]
    forgotten = await whole.read(tombstones.masked_since, task, given) if may_be_forgotten else set()
    return ValidatedBatch(grown, groups, skipped, rows, forgotten, selection)


async def store(
    context: TaskContext, batch: ValidatedBatch, config: LearnConfig, report: LearningReport
) -> list[Lesson]:
    """Store the task and its lessons, and return those as they then stand."""
    planned, database, writer = batch.task, context.store.database, context.store.whole.writer
    source = config.label_source
    # The shards of a folder share one report, and so make one change.
    file = config.file_name and masked(Example(config.file_name), planned.settings.mask).input
    kind: changes.Kind = "learn" if source.source == "file" else "correction"
    recording = Recording(kind, source.author, report.change, file=file)

    def save_task() -> None:
        with database.write(create=True) as connection:
            with recording.editing(connection, planned.name):
                save_setup(connection)
            task = tasks.require(connection, planned.name)
            recording.restate(connection, task, *config.guide.says_of(task))

    def save_setup(connection: Connection) -> None:
        task = tasks.find(connection, planned.name)
        task = task or tasks.create(connection, planned.name, planned.kind, planned.settings)
        if task.kind != planned.kind and changes.is_blank(connection, task):
            task = replace(
                task, kind=planned.kind, revision=tasks.change(connection, task, kind=planned.kind)
            )
        # Another process may have just made it.
        kind_of(task).check_examples(task, next(iter(batch.groups.values()), []))
        # Models are remembered only once they have worked, so a misspelt one replaces nothing.
        named = _with_columns(task, config)
        if named != task:
            task = replace(named, revision=tasks.change(connection, task, settings=named.settings))
        saved = guide.save(connection, task, config.guide_for(task))
        saved = guide.save(connection, saved, batch.selection)
        tasks.keep_sorts(connection, saved)
        tasks.set_settings(
            connection,
            saved,
            input_formats={**saved.settings.input_formats, **planned.settings.input_formats},
            label_formats={**saved.settings.label_formats, **planned.settings.label_formats},
        )
        tombstones.leave(connection, task, batch.forgotten)

    def save_lessons(ids: Sequence[str]) -> teaching.Taught:
        with database.write() as connection:
            task, groups = tasks.require(connection, planned.name), {id: batch.groups[id] for id in ids}
            return teaching.teach_and_log(connection, task, groups, source, recording)

    def save_unlabelled() -> int:
        with database.write() as connection, recording.editing(connection, planned.name):
            return unlabelled.add(connection, tasks.require(connection, planned.name), batch.unlabelled)

    await writer.alone(save_task)
    if config.guide.mask or config.more_masks:
        await writer.alone(partial(wiping.finish, database))
    report.skipped += batch.skipped
    report.raters = kind_of(planned).agreement(planned, batch.groups) or report.raters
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


async def foresee(
    context: TaskContext, batch: ValidatedBatch, label_source: LabelSource
) -> tuple[dict[str, Lesson], dict[str, teaching.Outcome]]:
    """The batch's lessons that are stored already, and what storing it would do to each input."""
    task, ids, store = batch.task, list(batch.groups), context.store.whole
    known, forgotten = {}, batch.forgotten
    if await store.exists():
        known = await store.read(lessons.by_ids, task, ids)
        forgotten = forgotten | await store.read(tombstones.among, task, ids)
    return known, {
        id: teaching.outcome_of(task, group[-1], known.get(id), id in forgotten, label_source)
        for id, group in batch.groups.items()
    }


async def preview(
    context: TaskContext, batch: ValidatedBatch, label_source: LabelSource
) -> tuple[list[Lesson], list[Lesson]]:
    """The lessons as storing would leave them, and the new ones among them."""
    known, outcomes = await foresee(context, batch, label_source)
    standing, new = [], []
    for id, outcome in outcomes.items():
        example = batch.groups[id][-1]
        label = teaching.label_in(batch.task, example)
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
        raise InputError(
            "The examples are not a list.", "Give a list of examples. For a file, pass read_examples(path)."
        )
    given = list(examples)
    for example in given:
        if not isinstance(example, Example):
            raise InputError(f"{excerpt(repr(example))} is not an Example.", "Write Example(input, label).")
    labelled = [example for example in given if example.label is not None]
    usable = [example for example in labelled if not example.is_blank]
    if not usable:
        raise InputError(
            "No example has both an input and a label.",
            Fix(
                "Check {} and {}.", option("input"), option("label"), client="Check which columns are chosen."
            ),
        )
    for number, lack in ((len(given) - len(labelled), "a label"), (len(labelled) - len(usable), "an input")):
        if number:
            notify(f"Skipping {counted(number, 'row')} without {lack}.")
    return usable, len(given) - len(usable)


def group_examples(task: Task, usable: Sequence[Example]) -> tuple[Task, Groups]:
    """The task with its labels' formats, and the examples masked, normalised and grouped by lesson."""
    if len({bool(example.options) for example in usable}) > 1:
        odd = next(example for example in usable if not example.options)
        raise InputError(
            f"Some examples have options, but '{excerpt(odd.input)}' has none.", "Give all of them options."
        )
    kind = kind_of(task)
    kind.check_examples(task, usable)
    if task.settings.names_files:
        refuse_paths(usable)
    rows = [kind.masked(task, task.match_fields(row)) for row in usable]
    task = replace(task, settings=kind.with_formats(task, rows).settings)
    normalised = kind.normalise(task, rows)
    groups = kind.resolve_repeats(task, teaching.group_by_lesson(normalised))
    _warn_of_spellings(tag for row in normalised if row.label is not None for tag in kind.listed(row.label))
    return task, groups


async def _with_input_formats(context: TaskContext, task: Task, groups: Groups, config: LearnConfig) -> Task:
    given = task, [row.input for *_, row in groups.values()], config.label_source.source == "file"
    if task.key:
        formats = await context.store.whole.read(input_formats, *given)
    else:
        formats = await asyncio.to_thread(input_formats, None, *given)
    return replace(task, settings=replace(task.settings, input_formats=formats))


def check_label_names(task: Task, names: Mapping[int, str]) -> None:
    """Refuse a file that numbers the task's labels differently."""
    for value, name in names.items():
        known = task.label_for(name)
        if known and isinstance(known.value, int) and known != task.label_for(value):
            raise InputError(
                f"This file calls the label {value} '{excerpt(name)}', which is {known.value} in task "
                f"'{task.name}'.",
                Fix("Number the labels alike, or use another {}.", TASK),
            )


async def _with_samplings(context: TaskContext, task: Task, groups: Groups) -> Groups:
    """Mark the rows that were suggested, unless they are only a part of a larger sample."""
    noted = await asyncio.to_thread(suggested.noted, context.store.database, task.name)
    if noted.keys().isdisjoint(groups):
        return groups
    new = groups.keys() - (await context.store.read(lessons.by_ids, list(groups)) if task.key else ())
    marked = new & noted.keys()
    if 2 * len(marked) < len(new):
        return groups
    return groups | {
        id: [replace(row, metadata={SAMPLING_COLUMN: noted[id], **row.metadata}) for row in groups[id]]
        for id in marked
    }


async def _without_ids(context: TaskContext, task: Task, groups: Groups) -> Guide:
    """A guide that leaves ids unread. That is decided once, when the task gets enough lessons to tell."""

    def first_lessons(connection: Connection, stored: Task) -> list[Lesson]:
        return list(lessons.where(connection, stored, limit=MIN_ROWS))

    earlier = await context.store.read(first_lessons) if task.key else []
    if len(earlier) == MIN_ROWS or task.settings.embedded_fields or task.settings.prompted_fields:
        return Guide()
    inputs = {row.id: row.input for row in earlier} | {id: group[-1].input for id, group in groups.items()}
    ids = await asyncio.to_thread(id_fields, list(inputs.values()))
    if not ids:
        return Guide()
    given = dict.fromkeys(name for row in inputs.values() if not isinstance(row, str) for name in row)
    read = [name for name in task.settings.input_columns or given if name not in ids]
    notify(
        f"Taking {excerpt(' and '.join(map(repr, ids)), 200)} as an id, which says nothing about a new row, "
        "so the task does not go by it.",
        "If it does matter, list it in a guide, under embedded and prompted.",
    )
    # A written answer may have to quote the id.
    return Guide(embedded=read, prompted=read if isinstance(kind_of(task), ChoiceKind) else None)


def _doubt_free_text(groups: Groups, config: LearnConfig) -> None:
    """Refuse labels that look like free text. Short names may be classes, so those get only a notice."""
    labels = [example.label for *_, example in groups.values() if isinstance(example.label, str)]
    if len(labels) < _ROWS_TO_SEE_FREE_TEXT or len(set(map(label_key, labels))) <= 0.9 * len(groups):
        return
    cause, label = "Nearly every row has a label of its own.", option("label", client="the label column")
    are_names = sum(bool(_NAME.fullmatch(label)) for label in labels) > len(labels) / 2
    if config.needs_model and not are_names:
        choices = "If they are free text, {}; to take each as a class, {}. Check {} too."
        raise SeemsFreeText(cause, Fix(choices, add_kind("text"), add_kind("labels"), label))
    advice = "If they are free text, {}. Is {} the right column?"
    notify(cause, Fix(advice, add_kind("text"), replace(label, client="it")))


def _kind_of_new_task(examples: Sequence[Example], config: LearnConfig) -> str:
    implied = infer_kind(examples)
    first = examples[0].label if examples and config.label_source.source != "file" else None
    if isinstance(first, str) and not examples[0].options and _SENTENCE.search(first):
        implied = KINDS["text"]
    return implied.name if examples and examples[0].options else config.guide.kind or implied.name


def _unlabelled_rows(task: Task, config: LearnConfig) -> list[Example]:
    if config.unlabelled and not isinstance(kind_of(task), Labels):
        raise InputError(
            f"A task of {task.kind} cannot learn from unlabelled rows.",
            Fix("Leave out {}.", option("unlabelled")),
        )
    rows = [masked(task.match_fields(example), task.settings.mask) for example in config.unlabelled]
    ids = {row.lesson_id for row in rows if not row.is_blank}
    if len(ids) > unlabelled.MAX_ROWS:
        notify(
            f"Keeping a sample of {unlabelled.MAX_ROWS:,} unlabelled rows, since more add little.",
            level=logging.INFO,
        )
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
        names_files=config.columns.names_files or task.settings.names_files,
        option_columns=tuple(config.columns.options),
    )
    return replace(task, settings=settings)


def _check_rater_columns(task: Task, groups: Groups, is_kind_known: bool) -> None:
    """Columns of tags hold switches, or never the same tag twice in a row. Numbers may be a scale."""
    labels = [example.label for group in groups.values() for example in group if example.label is not None]
    some_agree = any(max(raters.votes(task, group).values()) > 1 for group in groups.values())
    are_names = numbers_of(set(labels)) is None and not are_switches(labels)
    if isinstance(kind_of(task), Labels) and (is_kind_known or (some_agree and are_names)):
        return
    kinds = (option("kind", name) for name in ("labels", "tags", "scale"))
    reading = Term(" Tags from a file also need the kind in read_examples().", "")
    raise InputError(
        "Several label columns are either tags or raters' labels.",
        Fix(
            "Add {}, {} or {}, or name one column.{}",
            *kinds,
            reading,
            client="Choose the kind of answer, or name one column.",
        ),
    )


def _check_input_columns(task: Task, columns: Sequence[str], first: Example) -> None:
    """Refuse other input columns, which would make each row a new lesson, even a forgotten one."""
    known = task.settings.input_columns
    is_renamed = len(known) == len(columns) == 1 and name_key(known[0]) not in map(name_key, first.metadata)
    if known and set(known) != set(columns) and not is_renamed:
        start_afresh = Term("task.forget_all()", f"mentee memory forget --all --task {task.name}")
        raise InputError(
            f"Task '{task.name}' takes its input from {', '.join(known)}, not {', '.join(columns)}.",
            Fix("Use another {}, or start afresh with: {}", TASK, start_afresh, client="Use another task."),
        )


def _refuse_near_misses(task: Task, grown: Task, groups: Groups, config: LearnConfig) -> None:
    """A label, or a value of a closed field, that looks like a known one must be declared as new."""
    source, labels = config.label_source, [teaching.label_in(grown, row) for *_, row in groups.values()]
    sets = [
        (field.choices, [item for record in labels for item in items_of(as_record(record).get(field.name))])
        for field in task.fields
        if field.choices
    ]
    if lists_labels(task) and not isinstance(kind_of(task), Scale):
        names = [task.name_of(tag) for label in labels for tag in tags_of(label)]
        sets.append((tuple(label.name for label in task.labels), names))
    is_typed = source.source != "file" or any(label.is_declared for label in task.labels)
    for known, given in () if source.new_labels else sets:
        for value, meant in spelling.near_misses(Counter(given), known, is_typed):
            name = "new_labels" if source.source == "file" else "new_label"
            declare = Term(f"{name}=True", "--" + name.replace("_", "-"), f"{name}: true")
            raise NearMiss(
                f"'{excerpt(value)}' looks like a misspelt label. Did you mean '{excerpt(meant)}'?",
                Fix("Nothing was saved. If it is a new label, say so with {}.", declare),
            )


def _warn_of_new_labels(task: Task, grown: Task, config: LearnConfig) -> None:
    kind, new = kind_of(task), [label for label in grown.labels if not task.label_for(label.value)]
    is_correction = bool(task.key) and config.label_source.source != "file"
    is_unexpected = is_correction or any(label.is_declared for label in task.labels)
    undo = Fix(
        "If it is a mistake, {} takes it back.", Term("task.undo()", "'mentee memory undo'"), client=""
    )
    for label in new[:_NEW_LABELS_NAMED]:
        if isinstance(kind, Scale) and (remark := kind.remark_on_new(task, label)):
            notify(f"'{label.name}' is a new label. {remark}", undo)
        elif is_unexpected:
            notify(f"'{excerpt(label.name, 300)}' is a new label.")


def _warn_of_spellings(tags: Iterable[Tag]) -> None:
    spellings: dict[str, dict[str, None]] = defaultdict(dict)
    for tag in tags:
        spellings[loose_key(tag)][label_text(tag)] = None
    for texts in [list(texts) for texts in spellings.values() if len(texts) > 1][:10]:
        notify(f"Taking {' and '.join(repr(excerpt(text)) for text in texts[:5])} as one label.")
