"""A folder of MODEL/DATASET/{train,test}.csv, as a source of results and of critiques."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pydantic

from mentee.errors import InputError
from mentee.example import LabelValue, as_text, label_key, label_text
from mentee.kinds.parsing import Choices
from mentee.memory.records import Lesson
from mentee.messages import notify
from mentee.study import exports
from mentee.study.data.catalogue import dataset_of
from mentee.study.export_rows import OPTION_SEPARATOR, ExportRow, read_table
from mentee.study.exports import TIME_STATS, Learned, TimeStats
from mentee.study.plan import VARIANTS
from mentee.study.results import DONE, FAILED, UNKNOWN_USAGE, UNUSABLE, Cell, Tally
from mentee.study.run_folder import RunFolder, file_name
from mentee.usage import Usage
from mentee.util.text import excerpt, question_key

_NAMES_BY_SUFFIX = {variant.suffix: variant.name for variant in VARIANTS.values()}


@dataclass(frozen=True)
class ExportTree:
    path: Path

    def folders(self) -> list[Path]:
        files = (file for name in ("train.csv", "test.csv") for file in self.path.glob(f"*/*/{name}"))
        return sorted({file.parent for file in files})

    def cells(self) -> list[Cell]:
        unknown: set[str] = set()
        cells = [_cell(folder, unknown) for folder in self.folders() if (folder / "test.csv").exists()]
        if unknown:
            columns = excerpt(", ".join(f"responses{suffix}" for suffix in sorted(unknown)), 300)
            notify(f"Leaving out columns of {self.path} that name no known strategy: {columns}.")
        if not any(cell.answers for cell in cells):
            raise InputError(
                f"No test.csv in {self.path} has a strategy's answers.",
                "It needs columns such as 'responses' and 'responses_fewshot_k5_rag_reflections'.",
            )
        return cells

    def folder_of(self, model: str, split: str) -> Path:
        """Return where this model's work on a split should be, or else that of the tree's only model."""
        present = sorted({folder.parent.name for folder in self.folders()})
        bare = model.partition(":")[2] or model
        names = [name for name in (file_name(model), bare, bare.rpartition("/")[2]) if name in present]
        if not names and len(present) > 1:
            raise InputError(
                f"{self.path} has no folder for {model}. It has: {excerpt(', '.join(present), 200)}.",
                "Name one of those models, or copy one folder into a tree of its own.",
            )
        return self.path / (names or present)[0] / file_name(split)


def run_or_tree(name: str, runs: Path) -> RunFolder | ExportTree:
    """A run comes first, since its results hold more than its exports."""
    tree = ExportTree(Path(name).expanduser())
    is_run = any((path / "run.json").is_file() for path in (runs / name, tree.path))
    if is_run or not tree.path.is_dir():
        return RunFolder.named(name, runs)
    if not tree.folders():
        raise InputError(
            f"{name} holds neither a run.json nor MODEL/DATASET/test.csv.",
            "Name a run, or the folder that holds the models' folders.",
        )
    return tree


def read_learned(folder: Path, lessons: Sequence[Lesson]) -> Learned:
    """Return these lessons with the first answers and critiques that an exported folder has for them."""
    if (folder / exports.LESSONS).exists() or not (folder / "train.csv").exists():
        learned = exports.read_learned(folder, lessons)
    else:
        learned = _learned_from_rows(read_table(folder / "train.csv").rows, lessons)
    if learned is None:
        raise InputError(
            f"{folder} holds no finished critiques of these rows and labels.",
            "Finish that run with the same datasets, --seed and --train-limit, give that folder as the "
            "--dataset, or leave out --critiques-from.",
        )
    return learned


def _learned_from_rows(rows: Sequence[ExportRow], lessons: Sequence[Lesson]) -> Learned | None:
    by_key = {_key(row.question, row.options, row.label): row for row in rows}
    keys = [_key(as_text(lesson.input), lesson.options or (), lesson.label) for lesson in lessons]
    if not by_key.keys() >= set(keys):
        return None
    matched = [by_key[key] for key in keys]
    learned = Learned([], _learning_tallies(matched))
    labels = Choices({label_text(lesson.label): lesson.label for lesson in lessons})
    for lesson, row in zip(lessons, matched, strict=True):
        choices = Choices({option: option for option in lesson.options}) if lesson.options else labels
        first_answer, critique = row.answer("", choices), row.critique(lesson.label)
        learned.lessons.append(replace(lesson, first_answer=first_answer, critique=critique))
        stages = {"first_answers": row.usage(""), "critiques": row.usage(row.critique_suffix)}
        learned.usage[lesson.id] = {stage: usage for stage, usage in stages.items() if usage}
    return learned if "critiques" in learned.tallies else None


def _key(question: str, options: Sequence[str], label: LabelValue) -> tuple[str, frozenset[str], str]:
    parts = OPTION_SEPARATOR.join(options).split(OPTION_SEPARATOR)  # An option may hold the separator.
    return question_key(question), frozenset(map(label_key, parts)), label_key(label)


def _cell(folder: Path, unknown_suffixes: set[str]) -> Cell:
    test = read_table(folder / "test.csv")
    train = read_table(folder / "train.csv").rows if (folder / "train.csv").exists() else []
    unknown_suffixes |= set(test.suffixes) - _NAMES_BY_SUFFIX.keys()
    answers = {
        name: _answer_tally(test.rows, suffix)
        for suffix, name in _NAMES_BY_SUFFIX.items()
        if suffix in test.suffixes
    }
    cell = Cell(
        model=folder.parent.name,
        is_reasoning=any(tally.usage.thinking_tokens for tally in answers.values()),
        dataset=dataset_of(folder.name) or folder.name,
        split=folder.name,
        train=len(train),
        test=len(test.rows),
        learning=_learning_tallies(train),
        answers=answers,
    )
    try:
        stats = TimeStats.model_validate_json((folder / TIME_STATS).read_bytes())
    except (pydantic.ValidationError, OSError):  # Another program's file has another form.
        return cell
    return cell.model_copy(update=stats.model_dump(include=set(Cell.model_fields)))


def _answer_tally(rows: Sequence[ExportRow], suffix: str) -> Tally:
    outcomes = [row.outcome(suffix) for row in rows]
    answered = [row for row, outcome in zip(rows, outcomes, strict=True) if outcome != FAILED]
    return Tally.of(outcomes, _total([row.usage(suffix) for row in answered]))


def _learning_tallies(rows: Sequence[ExportRow]) -> dict[str, Tally]:
    """A training row without a response was not usable, and the run went on without it."""
    tallies = {}
    if any(row.response("") for row in rows):
        outcomes = [row.outcome("").replace(FAILED, UNUSABLE) for row in rows]
        tallies["first_answers"] = Tally.of(outcomes, _total([row.usage("") for row in rows]))
    outcomes = [DONE if row.critique(row.label) else UNUSABLE for row in rows]
    if DONE in outcomes:
        tallies["critiques"] = Tally.of(outcomes, _total([row.usage(row.critique_suffix) for row in rows]))
    return tallies


def _total(usages: Sequence[Usage | None]) -> Usage:
    """A sum over some of the rows would pass for one over all."""
    known = [usage for usage in usages if usage]
    return sum(known, Usage()) if len(known) == len(usages) else UNKNOWN_USAGE
