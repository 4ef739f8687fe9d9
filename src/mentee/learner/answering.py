"""Answers one input, given its nearest lessons."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from mentee.core.asking import ask_and_read
from mentee.example import Example, LabelValue
from mentee.learner.prediction import Prediction
from mentee.learner.prompts import Prompt, Prompter
from mentee.memory.records import Lesson, Task
from mentee.models.calls.run import Run
from mentee.models.errors import CallError, Pending, Rejected, TooLong, Transient
from mentee.models.replies import json_objects, sentence
from mentee.sources import Sources


async def answer(
    run: Run,
    prompter: Prompter,
    example: Example,
    lessons: Sequence[Lesson],
    read_at: float,
    asked_of: Sequence[Lesson] = (),
) -> Prediction:
    """A fault in this call becomes a failed prediction. One that stops the run is raised.

    `asked_of` is the lesson whose question this is, if any.
    """
    room = None
    while True:
        prompt = None
        try:
            check_answerable(prompter.task, example)
            prompt = prompter.build(example, lessons, room)
            sources = Sources(tuple(lesson.key for lesson in (*prompt.lessons, *asked_of)), read_at)
            return await _ask(run, prompter, example, prompt, sources)
        except CallError as fault:
            if not (isinstance(fault, TooLong) and prompt and prompt.lessons):
                return replace(
                    failed(example, prompter.strategy.name, fault), revision=prompter.task.revision
                )
            room = prompt.smaller_room


def failed(example: Example, strategy: str, fault: CallError) -> Prediction:
    can_retry = fault.can_retry
    return Prediction(
        "failed", id=example.id, input=example.input, strategy=strategy, error=str(fault), can_retry=can_retry
    )


def fault_of(prediction: Prediction) -> CallError:
    """Of one that failed."""
    if prediction.error == Pending.MESSAGE:
        return Pending()
    return (Transient if prediction.can_retry else Rejected)(prediction.error or "")


def check_answerable(task: Task, example: Example) -> None:
    if example.is_blank:
        raise Rejected("the input is empty")
    if not example.options and not task.labels:
        raise Rejected("the question has no options" if task.kind == "options" else "the task has no labels")


async def _ask(
    run: Run, prompter: Prompter, example: Example, prompt: Prompt, sources: Sources
) -> Prediction:
    choices = prompter.choices(example.options)
    reading = await ask_and_read(
        run, prompter.model, prompter.templates, prompt.request, sources, choices.read
    )
    weighed = reading.reply.probabilities
    probabilities = {choices.values[name]: share for name, share in weighed.items()} if weighed else None
    return Prediction(
        status="unusable" if reading.value is None else "answered",
        label=reading.value,
        confidence=_confidence(reading.value, probabilities),
        reason=_reason(reading.reply.text) if prompter.strategy.with_reason else None,
        id=example.id,
        input=example.input,
        probabilities=probabilities,
        lessons=prompt.lessons,
        guidance=prompter.rules,
        strategy=prompter.strategy.name,
        revision=prompter.task.revision,
        usage=reading.usage,
        error=reading.problem,
        is_cut_off=reading.reply.cut_off,
        notice=prompt.notice,
        prompt=prompt.request.messages,
        reply=reading.reply.text,
    )


def _confidence(label: LabelValue | None, probabilities: Mapping[LabelValue, float] | None) -> float | None:
    if label is None or not probabilities:
        return None
    if isinstance(label, tuple):
        return math.prod(share if tag in label else 1 - share for tag, share in probabilities.items())
    return probabilities[label]


def _reason(reply: str) -> str | None:
    return next(filter(None, (sentence(found.get("reason"), 400) for found in json_objects(reply))), None)
