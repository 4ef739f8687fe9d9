"""What one call would cost, worked out without making it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from mentee.example import Example
from mentee.memory.records import Lesson
from mentee.messages import notify
from mentee.models.base import Embedder, Model, Service
from mentee.models.calls.budget import Budget
from mentee.models.errors import TooLong
from mentee.models.request import Request
from mentee.prediction.prompts import Prompter
from mentee.usage import Usage
from mentee.util.text import counted

# Prompts and replies are sized with a cautious count of tokens. A typical one is this share of it.
_TYPICAL_PROMPT = 0.875
_TYPICAL_REPLY = 0.75


def call_usage(model: Model, request: Request) -> Usage:
    usage = Usage(
        calls=1,
        input_tokens=int(request.prompt_tokens * _TYPICAL_PROMPT),
        output_tokens=int(request.reply_tokens * _TYPICAL_REPLY) + model.thinking_tokens,
        thinking_tokens=model.thinking_tokens,
    )
    return _priced(model, usage)


def answer_usage(prompter: Prompter, example: Example | Lesson, shown: Sequence[Lesson] = ()) -> Usage:
    try:
        return call_usage(prompter.model, prompter.build(example, shown).request)
    except TooLong:
        return Usage()


def embedding_usage(embedder: Embedder, texts: int, tokens: int) -> Usage:
    if not (embedder.is_remote and texts):
        return Usage()
    return _priced(embedder, Usage(math.ceil(texts / embedder.batch_size), int(tokens * _TYPICAL_PROMPT)))


def warn_if_capped(budget: Budget, each: Usage, wanted: int, noun: str) -> None:
    covered = budget.covers(each)
    if covered < wanted:
        notify(
            f"The cap covers new calls for about {int(covered):,} of {counted(wanted, noun)}. "
            "The run stops there."
        )


def _priced(service: Service, usage: Usage) -> Usage:
    return replace(usage, cost=service.price.of(usage) if service.price else None)
