"""A job's work with its text: train.csv, test.csv and time_stats.json, in the paper's authors' layout."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pydantic

from mentee.data.output import write_text, writing_rows
from mentee.example import Example, LabelValue, as_text
from mentee.memory.records import Critique, Lesson
from mentee.prediction.prediction import Prediction
from mentee.study.job import Job
from mentee.study.results import Cell, Tally
from mentee.usage import Usage

LESSONS, TIME_STATS = "lessons.json", "time_stats.json"
STAGE_SUFFIXES = {"first_answers": "", "critiques": "_critique"}
"""The ends of each stage's columns in train.csv."""


@dataclass
class Learned:
    """The training rows with their first answers and critiques, and what those took."""

    lessons: list[Lesson]
    tallies: dict[str, Tally] = field(default_factory=dict)
    """By stage."""
    usage: dict[str, dict[str, Usage]] = field(default_factory=dict)
    """By lesson id, then by stage."""


class TimeStats(pydantic.BaseModel):
    """It names the model and the split too, which a folder's name may only abbreviate."""

    model: str
    is_reasoning: bool
    dataset: str
    split: str
    repeat: int
    seconds: float
    """The time that the last command spent on this model and split."""
    learning_seconds: dict[str, float]
    answering_seconds: dict[str, float]
    """Here and above, the calls' durations are added up, by stage and by strategy."""


class _StoredLearning(pydantic.BaseModel):
    """This is exactly what another run can reuse."""

    tallies: dict[str, Tally]
    reviews: dict[str, tuple[LabelValue | None, Critique | None]]
    usage: dict[str, dict[str, Usage]] = {}


def write(
    folder: Path,
    job: Job,
    cell: Cell,
    learned: Learned,
    guidance: Sequence[str],
    predictions: Mapping[str, Sequence[Prediction]],
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, rows in (("train.csv", _train_rows(job, learned)), ("test.csv", _test_rows(job, predictions))):
        with writing_rows(folder / name, list(rows[0]), None) as write_row:
            for row in rows:
                write_row(row)
    stored = _StoredLearning(
        tallies=learned.tallies,
        reviews={lesson.id: (lesson.first_answer, lesson.critique) for lesson in learned.lessons},
        usage=learned.usage,
    )
    times = TimeStats(
        **cell.model_dump(include=set(TimeStats.model_fields)),
        learning_seconds={stage: tally.usage.seconds for stage, tally in cell.learning.items()},
        answering_seconds={name: tally.usage.seconds for name, tally in cell.answers.items()},
    )
    write_text(folder / LESSONS, stored.model_dump_json())
    write_text(folder / TIME_STATS, times.model_dump_json(indent=1) + "\n")
    write_text(folder / "guidance.txt", "".join(f"{rule}\n" for rule in guidance))


def _train_rows(job: Job, learned: Learned) -> list[dict[str, Any]]:
    no_critique = dict.fromkeys(Critique.__dataclass_fields__)
    rows = []
    for example, lesson in zip(job.split.train, learned.lessons, strict=True):
        critique = lesson.critique and asdict(lesson.critique)
        row = _question(example) | {"prediction": lesson.first_answer} | (critique or no_critique)
        responses = {"first_answers": lesson.first_answer, "critiques": critique}
        for stage, suffix in STAGE_SUFFIXES.items():
            usage = learned.usage.get(lesson.id, {}).get(stage)
            row[f"responses{suffix}"] = responses[stage]
            row[f"usage{suffix}"] = usage and _usage_cell(usage)
        rows.append(row)
    return rows


def _test_rows(job: Job, predictions: Mapping[str, Sequence[Prediction]]) -> list[dict[str, Any]]:
    rows = list(map(_question, job.split.test))
    # Our own columns come first, and the authors' after them all.
    for variant in job.variants:
        for row, prediction in zip(rows, predictions[variant.name], strict=True):
            row[f"prediction{variant.suffix}"] = prediction.label
            row[f"status{variant.suffix}"] = prediction.status
            row[f"reply{variant.suffix}"] = prediction.reply
            row[f"output_tokens{variant.suffix}"] = prediction.usage.output_tokens
    for variant in job.variants:
        for row, prediction in zip(rows, predictions[variant.name], strict=True):
            row[f"responses{variant.suffix}"] = prediction.label
            row[f"usage{variant.suffix}"] = _usage_cell(prediction.usage, prediction.is_cut_off)
    return rows


def _question(example: Example) -> dict[str, Any]:
    return {
        "id": example.id,
        "question": as_text(example.input),
        "options": example.options,
        "label": example.label,
    }


def _usage_cell(usage: Usage, is_cut_off: bool = False) -> str:
    """The counts have the names that OpenAI's API gives them."""
    counts = {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "reasoning_tokens": usage.thinking_tokens,
        "total_tokens": usage.input_tokens + usage.output_tokens,
        "cost": usage.cost,
    }
    return json.dumps(counts | ({"finish_reason": "length"} if is_cut_off else {}))


def read_learned(folder: Path, lessons: Sequence[Lesson]) -> Learned | None:
    """Return these lessons as an earlier run learned them, or None if it did not finish just these."""
    try:
        stored = _StoredLearning.model_validate_json((folder / LESSONS).read_bytes())
        reviews = [stored.reviews[lesson.id] for lesson in lessons]
        is_finished = stored.tallies["critiques"].is_complete
    except (pydantic.ValidationError, KeyError, OSError):
        return None
    reviewed = [
        replace(lesson, first_answer=first, critique=critique)
        for lesson, (first, critique) in zip(lessons, reviews, strict=True)
    ]
    has_same_labels = all(
        lesson.critique.correct_answer == lesson.label for lesson in reviewed if lesson.critique
    )
    return Learned(reviewed, stored.tallies, stored.usage) if is_finished and has_same_labels else None
