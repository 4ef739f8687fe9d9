"""What work would cost, worked out without a call."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from mentee.example import Example
from mentee.kinds.choice import ChoiceKind
from mentee.learning.contrast import EXAMPLES_OF_A_LABEL, FOLDS, PAIRS_IN_A_FOLD, can_contrast
from mentee.learning.critique import DEFAULT_CRITIQUES, Critic, critic_for, critique_limit, due_for_critique
from mentee.learning.options import LearnConfig
from mentee.learning.rules import RulePrompts
from mentee.learning.trials import (
    LESSONS_FOR_A_RULE,
    MIN_LESSONS,
    is_quick_to_test,
    is_weighed_by_the_probe,
    standing_trials,
    styles_to_try,
)
from mentee.memory import lessons
from mentee.memory.derived import fits
from mentee.memory.guidance import rule_tree
from mentee.memory.records import Critique, Lesson
from mentee.models.base import Embedder
from mentee.models.request import estimate_tokens
from mentee.prediction.call_usage import answer_usage, call_usage, embedding_usage
from mentee.prediction.engine import Engine
from mentee.prediction.options import PredictConfig
from mentee.prediction.predict import applicable, check, strategy_for
from mentee.prediction.prompts import DEFAULT_K, SEM_CRIT, Prompter
from mentee.prediction.strategies.base import CallEstimate
from mentee.prediction.strategies.classifying import AUTO, PROBE
from mentee.session import TaskContext
from mentee.task import Task
from mentee.usage import Usage
from mentee.util.sampling import spread_sample

# The share of the model that most probes run, the share of a prompt that is new, and a written token's cost
# in tokens read.
_PROBE_DEPTH, _UNCACHED_SHARE, _WRITING_COST = 0.9, 0.55, 2.0
_SAMPLED_LESSONS = 1000
TYPICAL_REASON = "word " * 28


async def learning_usage(
    context: TaskContext, task: Task, standing: Sequence[Lesson], new: Sequence[Lesson], config: LearnConfig
) -> Usage:
    """What learning a batch would spend. `standing` are its lessons once stored, `new` those that it adds."""
    texts = [task.text_to_embed(lesson.input, lesson.options) for lesson in new]
    for lesson in new:
        if lesson.options:  # The classifier also needs the input and each option alone.
            texts += [task.text_to_embed(lesson.input, None), *lesson.options]
    embedder = await context.embedder(task)
    usage = embedding_usage(embedder, len(texts), sum(map(estimate_tokens, texts)))
    if not task.key:  # The classifier also needs the labels' names.
        names = [label.name for label in task.labels]
        usage += embedding_usage(embedder, len(names), sum(map(estimate_tokens, names)))
    if not config.needs_model:
        return usage
    critic = await critic_for(context, task)
    waiting, room = due_for_critique(
        standing, critic.reviewer.model.spec, critique_limit(critic, config.max_critiques)
    )
    due = spread_sample(waiting, room, lambda lesson: None)
    usage = sum((critic.usage(lesson) for lesson in due), usage)
    trials_done, has_chunks = 0, False
    if task.key:
        model, templates = critic.answerer.model.spec, context.templates
        trials_done = len(await context.store.whole.read(standing_trials, task, model, templates))
        has_chunks = bool(await context.store.read(rule_tree.load))
    is_tried = isinstance(critic.answerer.kind, ChoiceKind)
    if is_tried and (
        config.trials or not is_weighed_by_the_probe(critic.answerer.model, task, len(standing))
    ):
        usage += trials_usage(critic.answerer, standing, config.trial_limit, trials_done)
    if config.distil:
        usage += distilling_usage(RulePrompts(critic.reviewer), due, has_chunks)
    is_untested = is_tried and not trials_done and len(standing) >= MIN_LESSONS
    is_wanted = config.trials is not None or is_quick_to_test(critic.answerer.model)
    if is_untested and config.distil and config.trial_limit and is_wanted:
        usage += rule_tests_usage(critic, standing)
    return usage


@dataclass(frozen=True)
class AnswerEstimate:
    """Adds up what answering would cost. Typical lessons stand in for the nearest, which need embedding."""

    task: Task
    calls: Sequence[CallEstimate]
    sample: Sequence[Lesson]
    critic: Critic | None
    """For the measurement of suggestibility."""
    embedder: Embedder | None

    @classmethod
    async def of(
        cls, engine: Engine, configs: Sequence[PredictConfig], suggestibility: bool
    ) -> "AnswerEstimate":
        context, view = engine.context, await engine.retriever.view()
        task, calls = view.task, []
        for config in applicable(task, configs):
            await check(engine, config)
            calls.append(await strategy_for(task, config.strategy).estimate(engine, view, config.k))
            if config.strategy is AUTO and await AUTO.reader(engine, task):
                about = await engine.store.read(fits.about)
                share = about["share_probed"] if about.get("probed") else 1.0
                calls.append(replace(await PROBE.estimate(engine, view, config.k), share_asked=share))
        sample = await engine.store.read(
            lambda connection, task: list(lessons.where(connection, task, limit=_SAMPLED_LESSONS))
        )
        critic = await critic_for(context, task) if suggestibility else None
        embeds = any(config.embeds(task, bool(sample)) for config in configs)
        embedder = await context.embedder(task) if embeds else None
        return cls(task, list(filter(None, calls)), sample, critic, embedder)

    def total(self, examples: Iterable[Example]) -> Usage:
        usage, rows, tokens = Usage(), 0, 0
        for rows, given in enumerate(examples, 1):
            example = self.task.match_fields(given)
            tokens += estimate_tokens(self.task.text_to_embed(example.input, example.options))
            for call in self.calls:
                calls = math.ceil(rows * call.share_asked) - math.ceil((rows - 1) * call.share_asked)
                for _ in range(0 if example.is_blank else calls):
                    usage += answer_usage(call.prompter, example, self._typical_lessons(rows, call.lessons))
            if self.critic:
                usage += suggestibility_usage(self.critic, example)
        return usage + embedding_usage(self.embedder, rows, tokens) if self.embedder else usage

    def _typical_lessons(self, row: int, wanted: int) -> list[Lesson]:
        count = min(wanted, len(self.sample))
        return [self.sample[(row * count + i) % len(self.sample)] for i in range(count)]


def with_typical_review(lesson: Lesson) -> Lesson:
    critique = Critique(lesson.label, TYPICAL_REASON, TYPICAL_REASON)
    return replace(lesson, first_answer=lesson.label, critique=critique)


def suggestibility_usage(critic: Critic, example: Example) -> Usage:
    """A true critique and a lying one, and an answer after each."""
    options = tuple(example.options or ()) or None
    lesson = with_typical_review(Lesson("", example.input, example.label or "", options))
    each = critic.usage(lesson) + answer_usage(critic.answerer, example, [lesson])
    return each + each


def trials_usage(plain: Prompter, standing: Sequence[Lesson], max_trials: int, done: int) -> Usage:
    tried = standing[:max_trials] if len(standing) > 1 else ()
    typical = [with_typical_review(replace(lesson, key=0)) for lesson in standing[1 : DEFAULT_K + 1]]
    calls = []
    for style in styles_to_try(plain.model):
        prompter = Prompter(plain.templates, plain.task, plain.model, style)
        calls += [answer_usage(prompter, lesson, typical if style.lessons else ()) for lesson in tried]
    return sum(calls[done:], Usage())


def distilling_usage(prompts: RulePrompts, new: Sequence[Lesson], has_chunks: bool) -> Usage:
    if not new:
        return Usage()
    model, total = prompts.prompter.model, Usage()
    entries = [prompts.entry(with_typical_review(lesson)) for lesson in new]
    nodes = math.ceil(sum(map(estimate_tokens, entries)) / prompts.budget)
    for i in range(nodes):
        total += call_usage(model, prompts.distil(entries[i::nodes], new[i::nodes]))
    if has_chunks:
        nodes += 1
    while nodes > 1:
        rules = [TYPICAL_REASON] * prompts.max_rules * min(nodes, prompts.fan_in)
        merge = call_usage(model, prompts.merge(rules, new))
        nodes = math.ceil(nodes / prompts.fan_in)
        total = sum([merge] * nodes, total)
    return total


def rule_tests_usage(critic: Critic, standing: Sequence[Lesson]) -> Usage:
    """As if the classifier made mistakes. If it makes hardly any, no rule is tested."""
    plain, prompts, total = critic.answerer, RulePrompts(critic.reviewer), Usage()
    rules = min(len(plain.task.labels), prompts.max_rules) if len(standing) > DEFAULT_CRITIQUES else 0
    if can_contrast(plain.task) and len(plain.task.labels) > 1:
        contrasts = FOLDS * min(PAIRS_IN_A_FOLD, len(plain.task.labels) - 1)
        shown = list(map(with_typical_review, standing[: 2 * EXAMPLES_OF_A_LABEL]))
        request = prompts.contrast(plain.task.values[:2], shown)
        total = sum([call_usage(critic.reviewer.model, request)] * contrasts, total)
        rules += 2 * contrasts
    prompter = Prompter(plain.templates, plain.task, plain.model, SEM_CRIT, [TYPICAL_REASON])
    each = sum((answer_usage(prompter, lesson) for lesson in standing[:LESSONS_FOR_A_RULE]), Usage())
    # The same lessons are answered without a rule, and then with all the rules that helped.
    return sum([each] * (rules + rules // 2), total)


def embedded_seconds(usage: Usage, probed: Usage, concurrency: int) -> float:
    """A rough time for the embedded model's work, from the pace at which it has just been probed."""
    seconds_a_token = probed.seconds / min(concurrency, probed.calls) / probed.input_tokens / _PROBE_DEPTH
    return seconds_a_token * (usage.input_tokens * _UNCACHED_SHARE + usage.output_tokens * _WRITING_COST)
