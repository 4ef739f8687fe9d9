"""What a job would cost, and what its calls did cost, stage by stage."""

import asyncio
from dataclasses import dataclass, field, replace
from itertools import takewhile

import numpy as np

from mentee.learning import estimates
from mentee.learning.rules import RulePrompts
from mentee.learning.trials import DEFAULT_TRIALS
from mentee.models.base import Embedder, Model, Vectors
from mentee.models.calls.caller import Caller, Stop
from mentee.models.calls.journal import Journal, Sources
from mentee.models.calls.run import Run
from mentee.models.request import Reply, Request, estimate_tokens
from mentee.models.templates import Templates
from mentee.prediction.call_usage import answer_usage, embedding_usage
from mentee.prediction.prompts import EP_CRIT, Prompter
from mentee.prediction.strategies.classifying import AUTO, PROBE
from mentee.study.job import Job
from mentee.study.plan import VARIANTS
from mentee.usage import Usage


def estimate(templates: Templates, job: Job, embedder: Embedder) -> Usage:
    parts = []
    if not job.borrowed:
        critic = job.critic(templates, job.models.first)
        for lesson in job.lessons:
            if "first_answers" in job.stages:
                parts.append(answer_usage(critic.answerer, lesson))
            if "critiques" in job.stages:
                parts.append(critic.usage(replace(lesson, first_answer=lesson.label)))
    rules = RulePrompts(Prompter(templates, job.task, job.models.distiller))
    sizes = {variant.percent for variant in job.variants if variant.strategy.needs.guidance} - {100}
    if "distilling" in job.stages:
        sizes.add(100)
    for percent in sizes:
        parts.append(estimates.distilling_usage(rules, job.lessons[: len(job.subset(percent))], False))
    if any(variant.config.lessons_wanted for variant in job.variants):
        texts = job.texts_to_embed
        parts.append(embedding_usage(embedder, len(texts), sum(map(estimate_tokens, texts))))
    return sum(parts, _answering(templates, job, rules.max_rules))


def _answering(templates: Templates, job: Job, rules: int) -> Usage:
    typical = [
        replace(estimates.with_typical_review(lesson), key=i) for i, lesson in enumerate(job.lessons, 1)
    ]
    critic = job.critic(templates, job.models.answerer)
    usage = Usage()
    if VARIANTS[AUTO.name] in job.variants:  # An upper bound: it may not ask about every row.
        usage += estimates.trials_usage(critic.answerer, job.lessons, DEFAULT_TRIALS, 0)
    if VARIANTS[PROBE.name] in job.variants:  # It reads each row once, in a prompt with no lessons.
        for example in (*job.split.train, *job.split.test):
            usage += replace(answer_usage(critic.answerer, example), output_tokens=0)
    for variant in (variant for variant in job.variants if variant.strategy.needs.model):
        guidance = [estimates.TYPICAL_REASON] * rules
        prompter = Prompter(templates, job.task, job.models.answerer, variant.style or EP_CRIT, guidance)
        count = 1
        if not variant.is_suggestion:
            count = min(variant.config.lessons_wanted, len(job.subset(variant.percent)))
        for row, example in enumerate(job.split.test):
            shown = [typical[(row * count + i) % len(typical)] for i in range(count)]
            usage += answer_usage(prompter, example, shown)
            if variant.is_suggestion:
                usage += critic.usage(shown[0])
    return usage


@dataclass(frozen=True)
class Replies:
    """One repeat's replies. Variants often build the same prompt, which is paid for and answered once."""

    journal: Journal
    asked: dict[tuple[str, str], asyncio.Task[Reply] | Reply] = field(default_factory=dict)


class MeteredRun(Run):
    def __init__(self, caller: Caller, replies: Replies, stop: Stop, vectors: dict[str, Vectors]) -> None:
        super().__init__(caller, replies.journal)
        self._asked = replies.asked
        self.stop, self._vectors = stop, vectors
        self.used = Usage()
        """Replies from the journal count too, so a run that was resumed reports what a whole one does."""

    async def ask(self, model: Model, request: Request, sources: Sources) -> Reply:
        key = (model.spec, request.fingerprint[0])
        reply = self._asked.get(key)
        if reply is None:
            reply = self._asked[key] = asyncio.create_task(super().ask(model, request, sources))
        if not isinstance(reply, Reply):
            reply = self._asked[key] = await reply  # The task would keep the whole prompt alive.
        self.used += reply.usage
        return reply

    async def embed_first(self, embedder: Embedder, texts: list[str]) -> Vectors:
        if texts[0] not in self._vectors:
            new = [text for text in texts if text not in self._vectors]
            self._vectors.update(zip(new, await super().embed_first(embedder, new), strict=False))
        known = takewhile(lambda text: text in self._vectors, texts)
        return np.stack([self._vectors[text] for text in known])
