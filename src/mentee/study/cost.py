"""What a job would cost, worked out without a call."""

from dataclasses import replace

from mentee.core.prompts import Templates
from mentee.learner import cost
from mentee.learner.auto.trials import DEFAULT_TRIALS
from mentee.learner.call_usage import answer_usage, embedding_usage
from mentee.learner.prompts import EP_CRIT, Prompter
from mentee.learner.rules import RulePrompts
from mentee.learner.strategies import AUTO, PROBE
from mentee.models.base import Embedder
from mentee.models.request import estimate_tokens
from mentee.study.job import Job
from mentee.study.variants import VARIANTS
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
        parts.append(cost.distilling_usage(rules, job.lessons[: len(job.subset(percent))], False))
    if any(variant.config.lessons_wanted for variant in job.variants):
        texts = [
            job.task.text_to_embed(example.input, example.options)
            for example in (*job.split.train, *job.split.test)
        ]
        parts.append(embedding_usage(embedder, len(texts), sum(map(estimate_tokens, texts))))
    return sum(parts, _answering(templates, job, rules.max_rules))


def _answering(templates: Templates, job: Job, rules: int) -> Usage:
    typical = [replace(cost.with_typical_review(lesson), key=i) for i, lesson in enumerate(job.lessons, 1)]
    critic = job.critic(templates, job.models.answerer)
    usage = Usage()
    if VARIANTS[AUTO.name] in job.variants:  # An upper bound: it may not ask about every row.
        usage += cost.trials_usage(critic.answerer, job.lessons, DEFAULT_TRIALS, 0)
    if VARIANTS[PROBE.name] in job.variants:  # It reads each row once, in a prompt with no lessons.
        for example in (*job.split.train, *job.split.test):
            usage += replace(answer_usage(critic.answerer, example), output_tokens=0)
    for variant in (variant for variant in job.variants if variant.strategy.needs.model):
        guidance = [cost.TYPICAL_REASON] * rules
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
