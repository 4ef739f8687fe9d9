"""`improve`: search on some of the lessons, judge the winner on the others, and apply it if asked."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from operator import attrgetter
from statistics import fmean

from sqlalchemy import Connection

from mentee.errors import InputError, ModelError
from mentee.evaluation.metrics import Outcome
from mentee.evaluation.options import EvalConfig
from mentee.evaluation.run import answer_parts
from mentee.evaluation.splits import Taught, stratum
from mentee.improve.results import Improvement, Verdict
from mentee.improve.search import LESSONS_IN_A_ROUND, SearchSpace, require_gepa, search
from mentee.kinds import kind_of
from mentee.kinds.base import Kind
from mentee.learning import estimates
from mentee.learning.trials import DEFAULT_TRIALS
from mentee.memory import lessons
from mentee.memory.guidance import rewrites
from mentee.memory.guidance.rewrites import Texts
from mentee.memory.guidance.versions import written_rules
from mentee.memory.history.changes import Recording
from mentee.memory.records import Lesson
from mentee.messages import Fix, Message, Term
from mentee.models.calls.run import Run
from mentee.models.errors import CallError
from mentee.prediction.call_usage import answer_usage, call_usage
from mentee.prediction.engine import Engine
from mentee.prediction.options import PredictConfig
from mentee.prediction.prompts import ZERO_SHOT
from mentee.prediction.strategies.base import Prepared
from mentee.prediction.strategies.classifying import AUTO
from mentee.prediction.strategies.published import PromptStrategy
from mentee.retrieval.retriever import Retrieved
from mentee.session import TaskContext
from mentee.task import Task
from mentee.usage import Usage
from mentee.util.arguments import whole_number
from mentee.util.sampling import spread_sample
from mentee.util.statistics import mean_interval, paired_gain
from mentee.util.text import counted

DEFAULT_ROUNDS = 8
MIN_LESSONS = 30

_MAX_SEARCHED, _MAX_HELD_OUT = 60, 200
# The share of rounds whose candidate does well enough on a few lessons to be tried on all.
_TYPICALLY_ACCEPTED = 0.4


@dataclass(frozen=True)
class ImproveConfig:
    rounds: int = DEFAULT_ROUNDS
    seed: int = 0
    apply: bool = False
    author: str | None = None

    @classmethod
    def of(cls, rounds: int, seed: int, apply: bool = False, author: str | None = None) -> "ImproveConfig":
        return cls(whole_number("rounds", rounds, 1, 1000), whole_number("seed", seed), bool(apply), author)


@dataclass(frozen=True)
class _Split:
    task: Task
    rules: Sequence[str]
    searched: Sequence[Lesson]
    held_out: Sequence[Lesson]
    taught: Taught

    @classmethod
    def of(cls, connection: Connection, task: Task, seed: int) -> "_Split":
        """Divide the lessons. Those that an earlier search saw are not held out: the texts know them."""
        kind_of(task)  # The agent's memory is refused.
        taught, by_id = Taught.read(connection, task), attrgetter("id")
        current = rewrites.texts_of(task).values()
        seen = taught.with_copies(
            {id for old in task.settings.rewrites if old.text in current for id in old.lessons}
        )
        unseen = sorted((lesson for lesson in taught.tested if lesson.id not in seen), key=by_id)
        held_out = spread_sample(
            unseen, min(len(taught.held_out.distinct) // 2, _MAX_HELD_OUT), stratum, seed
        )
        hidden = taught.with_copies({lesson.id for lesson in held_out})
        others = sorted((lesson for lesson in taught.lessons if lesson.id not in hidden), key=by_id)
        searched = spread_sample(others, _MAX_SEARCHED, stratum, seed)
        return cls(task, written_rules(connection, task), searched, held_out, taught)

    @property
    def is_too_small(self) -> bool:
        return len(self.held_out) < MIN_LESSONS // 2


class _ModelAlone(PromptStrategy):
    """As the search asks it: with the written rules, and no lessons."""

    async def prepare(
        self, engine: Engine, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        prompter = await engine.prompter(retrieved.view, self.style, for_auto=True)
        rows = await super().prepare(engine, run, retrieved, k, reasons)
        return [replace(row, prompter=prompter) for row in rows]


async def improve(context: TaskContext, config: ImproveConfig) -> Improvement:
    if context.caller.batches.submits:
        raise InputError("improve needs its answers now.", "Use a learner without batch=True.")
    read_at = time.time()
    split = await context.store.read(_Split.of, config.seed)
    if split.is_too_small:
        return Improvement(
            Message(
                f"With {counted(len(split.taught.lessons), 'lesson')}, a better instruction cannot be told "
                f"from luck, so nothing was tried. It takes {MIN_LESSONS} that are not near-copies, of which "
                f"{MIN_LESSONS // 2} were neither picked for being hard nor seen by an earlier search.",
                "Label more rows.",
            )
        )
    texts = await _search(await _space(context, split, read_at), config)
    if not texts:
        conclusion = "No rewrite did better than the present texts, so there is nothing to apply."
        return Improvement(Message(conclusion), searched=len(split.searched))
    found = await _judged(context, split, texts)
    if not (config.apply and found.is_better):
        return found
    change = await context.store.change(_apply, split, texts, config.author)
    undo = Term("task.undo()", "'mentee memory undo'")
    refresh = Term("distil()", "'mentee memory distil'")
    applied = Fix("It is applied, and {} takes it back. {} fits auto to it.", undo, refresh)
    return replace(found, summary=Message(_assessment(found), applied), change=change)


async def estimate_improving(context: TaskContext, config: ImproveConfig) -> Usage:
    split = await context.store.read(_Split.of, config.seed)
    if split.is_too_small:
        return Usage()
    space = await _space(context, split, time.time())
    prompter, batch = space.prompter(space.model, {}), split.searched[:LESSONS_IN_A_ROUND]
    passes = 1 + round(config.rounds * _TYPICALLY_ACCEPTED)
    answered = [*split.searched] * passes + [*batch] * config.rounds + [*split.held_out] * 3
    usage = sum((answer_usage(prompter, lesson) for lesson in answered), Usage())
    usage = sum([call_usage(space.critic, space.rewriting({}, None, batch))] * config.rounds, usage)
    trials = estimates.trials_usage(prompter, split.searched, DEFAULT_TRIALS, done=0)
    return usage + trials + trials


async def _space(context: TaskContext, split: _Split, read_at: float) -> SearchSpace:
    require_gepa()
    model, critic = await context.model(split.task), await context.critic(split.task)
    return SearchSpace(context, split.task, split.searched, split.rules, model, critic, read_at)


async def _search(space: SearchSpace, config: ImproveConfig) -> Texts:
    """The replies outlive the run, so that applying what was shown costs nothing."""
    context = space.context
    journal = context.store.answering_journal(outlives_run=True)
    try:
        return await search(space, Run(context.caller, journal), config.rounds, config.seed)
    except CallError as error:
        raise error.stopping("The search", "Its replies are kept; run again to go on.") from None
    finally:
        journal.close(finished=True)


async def _judged(context: TaskContext, split: _Split, texts: Texts) -> Improvement:
    model_alone = _ModelAlone(ZERO_SHOT)
    config = EvalConfig([PredictConfig(AUTO), PredictConfig(model_alone)])
    engine, (examples, parts) = Engine(context), split.taught.split([split.held_out])
    before = await answer_parts(engine, examples, config, parts)
    after = await answer_parts(engine, examples, config, parts, texts)
    names = {"auto": AUTO.name, "model": model_alone.name}
    kind = kind_of(split.task)
    verdicts = {name: _verdict(kind, before[strategy], after[strategy]) for name, strategy in names.items()}
    gains = [verdict.gain for verdict in verdicts.values()]
    titles = {None: "instruction"} | {label.id: f"label {label.name}" for label in split.task.labels}
    current = rewrites.texts_of(split.task)
    found = Improvement(
        summary=Message(""),
        before={titles[part]: current[part] for part in texts},
        after={titles[part]: text for part, text in texts.items()},
        searched=len(split.searched),
        held_out=len(split.held_out),
        verdicts=verdicts,
        is_better=min(gains) >= 0 and max(gains) > 0,
    )
    apply = Term("apply=True", "--apply")
    next_step = Fix("To apply it, run this again with {}, which reuses the replies.", apply)
    return replace(found, summary=Message(_assessment(found), next_step if found.is_better else ""))


def _verdict(kind: Kind, before: Sequence[Outcome], after: Sequence[Outcome]) -> Verdict:
    unfinished = next((row.problem for row in (*before, *after) if row.can_retry), None)
    if unfinished:
        raise ModelError(
            f"Judging stopped: {unfinished.cause.rstrip('.')}.",
            unfinished.fix or "The replies are kept; run again to go on.",
        )
    old, new = ([kind.row_score(row.truth, row.label) for row in rows] for rows in (before, after))
    pairs = list(zip(new, old, strict=True))
    is_graded = not {*old, *new} <= {0, 1}
    interval = mean_interval([first - second for first, second in pairs]) if is_graded else None
    interval = interval or paired_gain([(first == 1, second == 1) for first, second in pairs])[1]
    return Verdict(fmean(old), fmean(new), interval)


def _assessment(found: Improvement) -> str:
    if not found.is_better:
        return "It does no better on those, so it is not applied."
    if any(verdict.interval[0] > 0 for verdict in found.verdicts.values()):
        return "The gain is more than luck."
    return "The gain could be luck."


def _apply(connection: Connection, task: Task, split: _Split, texts: Texts, author: str | None) -> int | None:
    ids = [lesson.id for lesson in split.searched]
    has_all_lessons = len(lessons.by_ids(connection, task, ids)) == len(ids)
    if not has_all_lessons or rewrites.texts_of(task) != rewrites.texts_of(split.task):
        raise InputError("The task changed during the search, so nothing was applied.", "Run it again.")
    recording = Recording("improve", author)
    with recording.editing(connection, task.name):
        rewrites.save(connection, rewrites.rewritten(task, texts, ids))
    return recording.number
