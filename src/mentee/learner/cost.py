"""What work would cost, worked out without a call."""

import logging
import math
from collections.abc import Sequence
from dataclasses import replace

from mentee.example import Example
from mentee.learner.critique import Critic
from mentee.learner.prompts import Prompter
from mentee.learner.rule_prompts import RulePrompts
from mentee.learner.strategies import DEFAULT_K, TRIED_BY_AUTO
from mentee.memory.records import Critique, Lesson
from mentee.models.base import Embedder, Model, Service
from mentee.models.calls.budget import Budget
from mentee.models.errors import TooLong
from mentee.models.request import Request, estimate_tokens
from mentee.usage import Usage
from mentee.util.text import counted

log = logging.getLogger(__name__)

# Prompts are fitted with a cautious count of tokens; a typical one is this share of it.
_TYPICAL_SHARE = 0.875
TYPICAL_REASON = "word " * 28


def with_typical_review(lesson: Lesson) -> Lesson:
    return replace(
        lesson, first_answer=lesson.label, critique=Critique(lesson.label, TYPICAL_REASON, TYPICAL_REASON)
    )


def answer_usage(prompter: Prompter, example: Example | Lesson, lessons: Sequence[Lesson] = ()) -> Usage:
    try:
        return _call_usage(prompter.model, prompter.build(example, lessons).request)
    except TooLong:
        return Usage()


def review_usage(critic: Critic, lesson: Lesson) -> Usage:
    first = answer_usage(critic.answerer, lesson) if lesson.first_answer is None else Usage()
    try:
        return first + _call_usage(
            critic.reviewer.model, critic.request(replace(lesson, first_answer=lesson.label))
        )
    except TooLong:
        return first


def suggesting_usage(critic: Critic, example: Example) -> Usage:
    """A true critique and a lying one, and an answer after each."""
    options = tuple(example.options or ()) or None
    lesson = with_typical_review(Lesson("", example.input, example.label or "", options))
    each = review_usage(critic, lesson) + answer_usage(critic.answerer, example, [lesson])
    return each + each


def trials_usage(plain: Prompter, lessons: Sequence[Lesson], most: int, done: int) -> Usage:
    tried = lessons[:most] if len(lessons) > 1 else ()
    typical = [with_typical_review(replace(lesson, key=0)) for lesson in lessons[1 : DEFAULT_K + 1]]
    prompters = [Prompter(plain.templates, plain.task, plain.model, one) for one in TRIED_BY_AUTO]
    each = [
        answer_usage(one, lesson, typical if one.strategy.lessons else ())
        for one in prompters
        for lesson in tried
    ]
    return sum(each[done:], Usage())


def distilling_usage(prompts: RulePrompts, new: Sequence[Lesson], has_chunks: bool) -> Usage:
    if not new:
        return Usage()
    entries = [prompts.entry(with_typical_review(one)) for one in new]
    nodes = math.ceil(sum(map(estimate_tokens, entries)) / prompts.budget)
    model = prompts.prompter.model
    total = sum(
        (_call_usage(model, prompts.distil(entries[at::nodes], new[at::nodes])) for at in range(nodes)),
        Usage(),
    )
    nodes += has_chunks
    while nodes > 1:
        merge = _call_usage(
            model, prompts.merge([TYPICAL_REASON] * prompts.most * min(nodes, prompts.fan_in), new)
        )
        nodes = math.ceil(nodes / prompts.fan_in)
        total += sum([merge] * nodes, Usage())
    return total


def embedding_usage(embedder: Embedder, texts: int, tokens: int) -> Usage:
    if not (embedder.is_remote and texts):
        return Usage()
    return _priced(embedder, Usage(math.ceil(texts / embedder.batch_size), int(tokens * _TYPICAL_SHARE)))


def warn_if_capped(budget: Budget, each: Usage, wanted: int, noun: str) -> None:
    if (covered := budget.covers(each)) < wanted:
        log.warning(
            "The cap covers new calls for about %s of %s. The run stops there.",
            f"{int(covered):,}",
            counted(wanted, noun),
        )


def _call_usage(model: Model, request: Request) -> Usage:
    thinking = model.thinking_tokens
    return _priced(
        model,
        Usage(
            1,
            int(request.prompt_tokens * _TYPICAL_SHARE),
            int(request.reply_tokens * 0.75) + thinking,
            thinking,
        ),
    )


def _priced(service: Service, usage: Usage) -> Usage:
    return replace(usage, cost=service.price.of(usage) if service.price else None)
