"""A job's work with its text: train.csv and test.csv as the paper's authors name their columns."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import pydantic

from mentee.errors import InputError
from mentee.example import Example, LabelValue, as_text
from mentee.files.output import write_text, writing_rows
from mentee.learner.prediction import Prediction
from mentee.memory.records import Critique, Lesson
from mentee.study.job import Job
from mentee.study.results import Tally
from mentee.util.decoding import read_text

_LESSONS = "lessons.json"


class _Learned(pydantic.BaseModel):
    """This is exactly what another run can reuse."""

    tallies: dict[str, Tally]
    reviews: dict[str, tuple[LabelValue | None, Critique | None]]


def write(
    folder: Path,
    job: Job,
    lessons: Sequence[Lesson],
    tallies: Mapping[str, Tally],
    guidance: Sequence[str],
    predictions: Mapping[str, Sequence[Prediction]],
) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    no_critique = dict.fromkeys(Critique.__dataclass_fields__)
    train = [
        _question(example)
        | {"prediction": lesson.first_answer}
        | (asdict(lesson.critique) if lesson.critique else no_critique)
        for example, lesson in zip(job.split.train, lessons, strict=True)
    ]
    test = list(map(_question, job.split.test))
    for variant in job.variants:
        suffix = variant.suffix
        for row, prediction in zip(test, predictions[variant.name], strict=True):
            row |= {
                f"prediction{suffix}": prediction.label,
                f"status{suffix}": prediction.status,
                f"reply{suffix}": prediction.reply,
            }
            row[f"output_tokens{suffix}"] = prediction.usage.output_tokens
    for name, rows in (("train.csv", train), ("test.csv", test)):
        with writing_rows(folder / name, list(rows[0]), None) as write_row:
            for row in rows:
                write_row(row)
    learned = _Learned(
        tallies={stage: tally for stage, tally in tallies.items() if stage in ("first_answers", "critiques")},
        reviews={lesson.id: (lesson.first_answer, lesson.critique) for lesson in lessons},
    )
    texts = {_LESSONS: learned.model_dump_json(), "guidance.txt": "".join(f"{rule}\n" for rule in guidance)}
    for name, text in texts.items():
        write_text(folder / name, text)


def read_lessons(folder: Path, lessons: Sequence[Lesson]) -> tuple[list[Lesson], dict[str, Tally]]:
    """Return these lessons with the first answers and critiques that an earlier run gave them."""
    try:
        learned = _Learned.model_validate_json(read_text(folder / _LESSONS))
        reviews = [learned.reviews[lesson.id] for lesson in lessons]
        is_usable = learned.tallies["critiques"].is_complete and all(
            critique.correct_answer == lesson.label
            for lesson, (_, critique) in zip(lessons, reviews, strict=True)
            if critique
        )
    except (pydantic.ValidationError, KeyError, InputError):
        is_usable = False
    if not is_usable:
        raise InputError(
            f"{folder} holds no finished critiques of these rows and labels. Finish that run with the same "
            "datasets, --seed and --train-limit, or leave out --critiques-from."
        )
    reviewed = [
        replace(lesson, first_answer=first, critique=critique)
        for lesson, (first, critique) in zip(lessons, reviews, strict=True)
    ]
    return reviewed, learned.tallies


def _question(example: Example) -> dict[str, Any]:
    return {
        "id": example.id,
        "question": as_text(example.input),
        "options": example.options,
        "label": example.label,
    }
