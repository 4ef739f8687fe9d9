"""Learns from questions: the steps that worked, and advice by SARA's judge, filter, analyse, reflect, save.

The memory changes only in the last step. Until then every prompt is the same from run to run, so a run
that was stopped finds its earlier replies in the journal.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from sqlalchemy import Connection

from mentee.agent.advisor import RoleClient
from mentee.agent.episode import PREDICT_ANSWER, Episode, GivenAdvice, Step
from mentee.agent.loop import OnStep
from mentee.agent.methods import holds, steps_in, tried, without_dead_ends
from mentee.agent.questions import Row, question_of, truths_of
from mentee.agent.runner import AgentRunner, Play
from mentee.agent.scoring import YES_OR_NO, exact_match, f1
from mentee.errors import InputError
from mentee.memory import seen_sources, tasks
from mentee.memory.agent import advice, episodes
from mentee.memory.agent.advice import Advice, AdviceDetails, Reflection
from mentee.memory.agent.episodes import Method
from mentee.messages import Fix, Message, Surface, Term, rendered
from mentee.models.calls.run import Run
from mentee.models.errors import CallError, Rejected, Transient
from mentee.models.request import Field
from mentee.models.templates import as_line, clipped
from mentee.util.text import excerpt

Consequence = Literal["success", "failure"]

_MIN_F1 = 0.5
_VERDICT = (Field("same", YES_OR_NO, lead="Verdict: "),)


@dataclass
class AdviceReport:
    """What `Agent.learn` did, as the number of records that each step passed on.

    Attributes:
        questions: The number of questions given.
        already_studied: How many of those were skipped, as repeats or as learned from before.
        successes: The number of episodes that were judged right.
        failures: The number that were judged wrong.
        advice_given: The number of pieces of advice in those episodes.
        analysed: How many of those pieces got an analysis.
        reflected: How many of those had their effect assessed, by a replay or a reflection.
        causal_successes: How many caused a success, as a replay shows or, with `published`, as the
            reflection says.
        saved: How many pieces were added to the memory.
        retried: The number of episodes that did not succeed, and that the advisor took over.
        repaired: How many of those then succeeded.
        shown: The number of questions that came with their steps.
        episodes: The number of questions whose steps were kept.
        undone: The work that is not done, by cause. `problems` is the same with texts.
        can_retry: Whether running again may finish that work. If so, nothing has been saved yet.
    """

    questions: int = 0
    already_studied: int = 0
    successes: int = 0
    failures: int = 0
    advice_given: int = 0
    analysed: int = 0
    reflected: int = 0
    causal_successes: int = 0
    saved: int = 0
    undone: Counter[Message] = field(default_factory=Counter)
    can_retry: bool = False
    retried: int = 0
    repaired: int = 0
    shown: int = 0
    episodes: int = 0

    @property
    def problems(self) -> Counter[str]:
        """The work that is not done, by cause, in words for a person."""
        return Counter(rendered(self.undone.elements(), "python"))

    def to_dict(self, surface: Surface = "python") -> dict[str, Any]:
        """The report as `mentee agent learn --json` prints it.

        Args:
            surface: Whom the problems are worded for.
        """
        counts = {name: value for name, value in vars(self).items() if name != "undone"}
        return counts | {"problems": Counter(rendered(self.undone.elements(), surface))}

    def __str__(self) -> str:
        return self.render("python")

    def render(self, surface: Surface) -> str:
        """The report as a text.

        Args:
            surface: Whom it is worded for.
        """
        return "\n".join(self._lines(surface))

    def _lines(self, surface: Surface) -> Iterator[str]:
        yield f"Questions:  {self.questions:,} ({self.already_studied:,} studied before, and skipped)"
        if self.shown:
            yield f"Shown:      {self.shown:,} came with their steps"
        if self.successes or self.failures:
            yield f"Judged:     {self.successes:,} successes and {self.failures:,} failures"
        if self.retried:
            yield f"Retried:    {self.retried:,} by the advisor, of which {self.repaired:,} then succeeded"
        yield f"Episodes:   {self.episodes:,} kept"
        yield (
            f"Advice:     {self.advice_given:,} pieces given, {self.analysed:,} analysed, {self.reflected:,} "
            f"reflected on, {self.causal_successes:,} caused a success, {self.saved:,} saved"
        )
        for problem, times in self.undone.most_common(3):
            yield f"Not done ({times:,}): {problem.clause(surface)}."


async def learn(runner: AgentRunner, rows: Sequence[Row], on_step: OnStep | None) -> AdviceReport:
    _check(runner, rows)
    questions = [question_of(row) for row in rows]
    async with runner.invocation(questions, is_journalled=True) as invocation:
        context = runner.context
        done = await context.store.read(seen_sources.all_of)
        # Steps cost no call, and may have been corrected since.
        new = {
            question.digest: row
            for question, row in zip(questions, rows, strict=True)
            if question.digest not in done or _shown_in(row, runner)
        }
        judge = RoleClient(context, await context.judge(invocation.task), "judge")
        trainer = _Trainer(runner, invocation.run, judge, on_step)
        trainer.report.questions, trainer.report.already_studied = len(rows), len(rows) - len(new)
        await context.progress.each("Learning", new.values(), trainer.question, runner.width)
        if not trainer.report.can_retry:
            await context.store.whole.write(trainer.save)
            invocation.is_finished = True
    return trainer.report


def _check(runner: AgentRunner, rows: Sequence[Row]) -> None:
    if not runner.behaviour.advice:
        raise InputError("Learning needs advice switched on: it keeps the advice that helped.")
    for number, row in enumerate(rows, 1):
        question_of(row)
        if not (truths_of(row) or _shown_in(row, runner)):
            raise InputError(
                f'Question {number} has no "answer".',
                "Learning needs the true answers, or steps in a column that is named after a tool.",
            )
        if "seekadvice" in row and "trajectory" not in row:
            importing = Term("Agent.import_sara()", "'mentee agent import'")
            raise InputError(
                f"Result {number} does not hold the advice that was given.",
                Fix("For SARA's logs, use {}.", importing),
            )


def _shown_in(row: Row, runner: AgentRunner) -> Sequence[tuple[str, str]]:
    return steps_in(row, runner.tools) if runner.behaviour.additions else ()


def _told_it_is_wrong(episode: Episode) -> Episode:
    """The episode up to its answer, to go on from. The truth is not told, so no step can merely copy it."""
    steps = [
        replace(step, is_free=True, advice=None) for step in episode.steps if step.passages or step.remark
    ]
    wrong = Step(PREDICT_ANSWER, episode.answer or "(none)", remark="That answer is wrong.", is_free=True)
    return Episode(episode.question, steps=[*steps, wrong])


def _before_advice(episode: Episode, position: int) -> list[Step]:
    """Return the steps up to this one, as the advisor would see them before it advises there."""
    return [*episode.steps[:position], replace(episode.steps[position], advice=None)]


class _Trainer:
    def __init__(self, runner: AgentRunner, run: Run, judge: RoleClient, on_step: OnStep | None) -> None:
        self._runner, self._run, self._judge, self._on_step = runner, run, judge, on_step
        self._advisor = runner.advisor
        self.report = AdviceReport()
        self._to_save: list[Advice] = []
        self._methods: list[Method] = []
        self._studied: list[str] = []
        self._outcomes: dict[Consequence, Counter[str]] = {"success": Counter(), "failure": Counter()}

    async def question(self, row: Row) -> None:
        question, truths = question_of(row), truths_of(row)
        try:
            if shown := _shown_in(row, self._runner):
                self.report.shown += 1
                self._methods.append(await tried(question, shown, self._runner.tools, truths))
            else:
                await self._study(row, truths)
            self._studied.append(question.digest)
        except CallError as error:
            self.report.undone[error.message] += 1
            self.report.can_retry |= error.can_retry
        except InputError as error:
            if not shown:
                raise
            self.report.undone[Message(f"'{excerpt(question.text)}': {error.cause}", error.fix)] += 1

    async def _study(self, row: Row, truths: Sequence[str]) -> None:
        is_result = "trajectory" in row and row.get("ended") != "failed"
        episode = Episode.from_result(row) if is_result else None
        if episode is None or episode.correction_id:
            episode = await self._played(Episode(question_of(row)), Play(on_step=self._on_step))
        truth = max(truths, key=partial(f1, episode.answer or ""))
        consequence = await self._consequence(episode, episode.answer, truth)
        if consequence:
            self.report.successes += consequence == "success"
            self.report.failures += consequence == "failure"
            for position, step in enumerate(episode.steps):
                if step.advice:
                    await self._assess_advice(episode, position, step.advice, truth, consequence)
        if not self._runner.behaviour.additions:
            return
        if not self._is_worth_keeping(episode, truth, consequence):
            self.report.retried += 1
            episode = await self._played(_told_it_is_wrong(episode), Play(with_advice=False, by_advisor=True))
            if not self._is_worth_keeping(
                episode, truth, await self._consequence(episode, episode.answer, truth)
            ):
                return
            self.report.repaired += 1
        self._methods += filter(None, [without_dead_ends(episode)])

    def _is_worth_keeping(self, episode: Episode, truth: str, consequence: Consequence | None) -> bool:
        """A small judge accepts many wrong answers, and F1 takes 45 for 4.5, so the values must match."""
        answer = episode.answer or ""
        is_the_same = holds(answer, truth) and holds(truth, answer)
        was_judged = not self._judge.model.needs_scaffolding and f1(answer, truth) < 1
        return consequence == "success" and (is_the_same or was_judged)

    async def _played(self, episode: Episode, how: Play) -> Episode:
        """A correction would give the answer away, and could not be forgotten from what is learned."""
        await self._runner.play(self._run, episode, replace(how, with_corrections=False))
        if episode.ended == "failed":
            problem = episode.problem or Message("")
            raise (Transient if episode.can_retry else Rejected)(problem.cause, problem.fix)
        return episode

    async def _consequence(self, episode: Episode, answer: str | None, truth: str) -> Consequence | None:
        if not answer:
            return "failure"
        if self._runner.behaviour.additions and (exact_match(answer, truth) or f1(answer, truth) == 1):
            return "success"
        texts = {"question": episode.question.text, "truth": truth, "answer": answer}
        verdict = await self._judge.ask(
            self._run, episode, "judge", _VERDICT, **{name: as_line(text) for name, text in texts.items()}
        )
        if verdict is None:
            return None
        if verdict["same"] == "yes" and f1(answer, truth) > _MIN_F1:
            return "success"
        if verdict["same"] == "no" and not exact_match(answer, truth):
            return "failure"
        return None

    async def _assess_advice(
        self, episode: Episode, position: int, given: GivenAdvice, truth: str, consequence: Consequence
    ) -> None:
        self.report.advice_given += 1
        steps = _before_advice(episode, position)
        situation = self._advisor.client.describe(episode.question.text, steps)
        analysis = given.analysis or await self._advisor.analyse(self._run, episode, situation)
        if not analysis:
            return
        self.report.analysed += 1
        reflection = None
        if self._runner.behaviour.additions:
            is_cause = await self._changed_outcome(episode, position, truth, consequence)
        elif reflection := await self._reflect(episode, position, given, truth, consequence):
            is_cause = reflection.causality
        else:
            return
        self.report.reflected += 1
        if is_cause:
            self._outcomes[consequence].update(given.drew_on)
        if is_cause and consequence == "success":
            self.report.causal_successes += 1
            # After a replay, only the advice that is kept needs a reflection.
            reflection = reflection or await self._reflect(episode, position, given, truth, consequence)
            details = AdviceDetails(
                "learned",
                self._advisor.client.describe_to_keep(episode.question.text, steps),
                reflection and replace(reflection, causality=True),
                drew_on=given.drew_on,
            )
            self._to_save.append(Advice(analysis, given.text, details, episode.question.id))

    async def _reflect(
        self, episode: Episode, position: int, given: GivenAdvice, truth: str, consequence: Consequence
    ) -> Reflection | None:
        fields = (
            Field("causality", YES_OR_NO, lead="Caused by the advice: "),
            Field("consequence", (consequence,), lead="\nOutcome: "),
            Field("rationale", lead="\nWhy: ", openings=("The advice",), tokens=32),
            Field("causal_feature", lead="\nFeature: ", tokens=14),
            Field("feature_explanation", lead="\nHow it worked: ", openings=("It",), tokens=28),
        )
        client = self._advisor.client
        written = await client.ask(
            self._run,
            episode,
            "reflection",
            fields,
            trajectory=client.describe(episode.question.text, episode.steps),
            truth=as_line(truth),
            consequence=consequence,
            step=position + 1,
            advice=as_line(clipped(given.text, 400)),
        )
        if written is None:
            return None
        return Reflection(
            written["causality"] == "yes", consequence, *(written[part.name] for part in fields[2:])
        )

    async def _changed_outcome(
        self, episode: Episode, position: int, truth: str, consequence: Consequence
    ) -> bool:
        """Return whether the outcome is the opposite without this piece, and needs no later one."""
        without = await self._consequence(episode, await self._answer_without(episode, position), truth)
        if without in (None, consequence):
            return False
        later = next((i for i, step in enumerate(episode.steps) if i > position and step.advice), None)
        if later is None:
            return True
        answer = await self._answer_without(episode, later)
        return await self._consequence(episode, answer, truth) == consequence

    async def _answer_without(self, episode: Episode, position: int) -> str | None:
        """Return what the agent would have answered, going on from the same point with no advice."""
        step = episode.steps[position]
        if step.action == PREDICT_ANSWER:
            return step.argument
        replay = Episode(episode.question, steps=episode.steps[:position])
        return (await self._played(replay, Play(with_advice=False))).answer

    def save(self, connection: Connection) -> None:
        task = tasks.require(connection, self._runner.context.name)
        advice.count_outcomes(connection, task, self._outcomes["success"], self._outcomes["failure"])
        self.report.saved = advice.add(
            connection, task, sorted(self._to_save, key=lambda piece: (piece.analysis, piece.text))
        )
        self.report.episodes = episodes.add(
            connection, task, sorted(self._methods, key=lambda one: one.question)
        )
        seen_sources.mark(connection, task, self._studied)
        model, advisor = self._runner.model.spec, self._advisor.client.model.spec
        settings = replace(task.settings, model=model, critic=None if advisor == model else advisor)
        tasks.change(connection, task, settings=settings)
