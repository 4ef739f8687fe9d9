"""The ways of answering. Each says what it needs, answers an input, and estimates its calls."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol

from mentee.classifier.fit import Fit, FitInfo
from mentee.classifier.policy import ALWAYS_ASK
from mentee.errors import InputError
from mentee.example import Example
from mentee.kinds import choice_kind_of
from mentee.memory import disputes
from mentee.memory.derived import fits
from mentee.memory.disputes import Dispute
from mentee.memory.guidance.statements import Statement
from mentee.memory.records import Lesson
from mentee.memory.store import TaskStore
from mentee.messages import Fix, Message, Term, option
from mentee.models.base import Vectors
from mentee.models.calls.run import Run
from mentee.models.errors import CallError, Rejected
from mentee.models.local import DEFAULT_MODEL
from mentee.prediction.classified import ClassifierResult, classify
from mentee.prediction.coverage import Coverage, obeying, share_asked
from mentee.prediction.engine import Engine
from mentee.prediction.explaining import explained
from mentee.prediction.fitter import Wait, can_probe
from mentee.prediction.prediction import Prediction, as_disputed, failed
from mentee.prediction.probe import StateReader
from mentee.prediction.prompts import BY_GUIDANCE, PUBLISHED, Prompter, PromptStyle, basis_in
from mentee.prediction.student import MAKE_ONE, Student
from mentee.retrieval.retriever import Retrieved, TaskView
from mentee.task import Task
from mentee.usage import Usage

NO_LESSONS = "the task has no lessons to fit a classifier on"
USE_AUTO = option("strategy", "auto", client="the strategy auto")

_NEIGHBOURS = 3
_NEWER_RULE = Message("A rule or a label that is newer than the student may cover this input.")
_PROBE_IS_DUE = Message(
    "The task has changed, so it goes without the probe until that has read the lessons again."
)
_PARTLY_STUDIED = Message("The student read only a part of the input, which is too long.")


@dataclass(frozen=True)
class Needs:
    """What must be there before a strategy can answer."""

    model: bool = True
    lessons: bool = False
    critiques: bool = False
    guidance: bool = False
    classifier: bool = False
    trials: bool = False
    probe: bool = False
    student: bool = False

    @property
    def only_a_prompt(self) -> bool:
        return self.model and not self.classifier


@dataclass(frozen=True)
class Prepared:
    """All that the memory contributes to one answer."""

    task: Task
    example: Example
    """The input, with the task's field names and masks."""
    lessons: list[Lesson]
    read_at: float
    vector: Vectors
    familiarity: float
    """Below 1 if the input is unlike every lesson."""
    prompter: Prompter | None = None
    """None if the model is not to be asked."""
    result: ClassifierResult | None = None
    reader: StateReader | None = None
    """None if the input is not to be probed."""
    statements: Sequence[Statement] = ()
    """The written rules and new labels to check the input against."""
    coverage: Coverage | None = None
    pinned_rules: Sequence[str] = ()
    notices: tuple[Message, ...] = ()
    dispute: Dispute | None = None
    explain_from: TaskStore | None = None
    """Where the lessons are, if the answer is to name those that moved it."""

    def unanswered(self, strategy: str) -> Prediction:
        """What every answer to it holds that no model is asked for."""
        asked, lessons, revision = self.example, tuple(self.lessons), self.task.revision
        return Prediction(
            "answered", id=asked.id, input=asked.input, lessons=lessons, strategy=strategy, revision=revision
        )

    @property
    def has_rules(self) -> bool:
        return any(statement.is_rule for statement in self.statements)

    async def checked(self, run: Run, said: Prediction) -> tuple[list[Statement], Prediction]:
        """The statements that the model's answer may follow, and `said` with the cost of finding them."""
        if not (self.prompter and self.coverage):
            return [], said
        return await self.coverage.narrow(run, self.prompter, self.example, self.statements, said)


@dataclass(frozen=True)
class CallEstimate:
    prompter: Prompter
    lessons: int
    """How many each prompt holds."""
    share_asked: float = 1.0
    """The share of inputs that reach the model. Above 1, each takes several calls."""
    is_probe: bool = False


class Strategy(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def needs(self) -> Needs: ...

    async def warm_up(self, engine: Engine, run: Run, task: Task) -> None:
        """Do the slow work that is due before many inputs, so that all of them are answered alike."""

    async def prepare(
        self, engine: Engine, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        """Do the work that is cheaper for a batch of inputs together. Raises a `CallError` for them all."""

    async def answer(self, run: Run, prepared: Prepared) -> Prediction:
        """Answer one of the batch."""

    async def estimate(self, engine: Engine, view: TaskView, k: int) -> CallEstimate | None:
        """The calls that answering takes, found without making any. None if it takes none."""


@dataclass(frozen=True)
class PromptStrategy(Strategy):
    """The model answers every input. The five published strategies differ only in its prompt."""

    style: PromptStyle

    @property
    def name(self) -> str:
        return self.style.name

    @property
    def needs(self) -> Needs:
        style = self.style
        uses_critiques = bool(style.reasons) or style.guidance
        return Needs(lessons=style.lessons, critiques=uses_critiques, guidance=style.guidance)

    async def warm_up(self, engine: Engine, run: Run, task: Task) -> None:
        """There is none: a prompt is built from the memory as it is at that moment."""

    async def prepare(
        self, engine: Engine, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        prompter = await engine.prompter(retrieved.view, replace(self.style, asks_for_reason=reasons))
        notices = []
        if self.style.guidance and not retrieved.view.rules:
            distil = Fix("{} makes it.", Term("distil()", "'mentee memory distil'"), client="")
            notices.append(engine.notice(f"The task has no guidance, so {self.name} goes without.", distil))
        rows = rows_of(retrieved, k if self.style.lessons else 0, notices)
        return [replace(row, prompter=prompter) for row in rows]

    async def answer(self, run: Run, prepared: Prepared) -> Prediction:
        assert prepared.prompter
        return await prepared.prompter.ask(run, prepared.example, prepared.lessons, prepared.read_at)

    async def estimate(self, engine: Engine, view: TaskView, k: int) -> CallEstimate | None:
        return CallEstimate(await engine.prompter(view, self.style), k if self.style.lessons else 0)


class ClassifierStrategy(Strategy):
    """The classifier answers alone."""

    name = "no_llm"
    needs = Needs(model=False, lessons=True, classifier=True)

    async def warm_up(self, engine: Engine, run: Run, task: Task) -> None:
        await engine.fitter.get(run, task, Wait.IF_DUE, await self.reader(engine, task))

    async def reader(self, engine: Engine, task: Task) -> StateReader | None:
        """What reads the hidden states that this strategy uses, if it uses any."""
        return None

    async def prepare(
        self, engine: Engine, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        view = retrieved.view
        reader, fit = (
            await self.reader(engine, view.task),
            await engine.fitter.get(run, view.task, Wait.NEVER),
        )
        if reader and not can_probe(fit, reader):
            fit = await engine.fitter.get(run, view.task, Wait.IF_DUE, reader)
        if fit.classifier is None:
            raise Rejected(NO_LESSONS)
        rows = await _classified(engine, run, retrieved, k, fit, unfollowed_rules(engine, view, self.name))
        if not (reader and can_probe(fit, reader)):  # Another process may have changed the labels meanwhile.
            return rows
        return [row if row.result and row.result.correction else replace(row, reader=reader) for row in rows]

    async def answer(self, run: Run, prepared: Prepared) -> Prediction:
        """The classifier, then the probe if there is a reader, then the model if there is a prompter."""
        example, result, prompter, usage = prepared.example, prepared.result, prepared.prompter, Usage()
        assert result
        try:
            result.check_cells()
            if prepared.reader:
                state, usage = await prepared.reader.read(run, example)
                result = await asyncio.to_thread(result.with_state, state)
                prepared = replace(prepared, statements=_in_question(prepared.statements, result))
            statements, answer = await prepared.checked(
                run, replace(prepared.unanswered(self.name), usage=usage)
            )
        except CallError as error:
            return failed(example, self.name, error)
        if prompter and (statements or result.wants_the_model):
            said = await _with_the_model(run, prepared, prompter, result, statements)
            lessons, usage = said.lessons or answer.lessons, answer.usage + said.usage
            answer = replace(said, strategy=self.name, lessons=lessons, usage=usage)
        else:
            answer = as_disputed(result.alone(answer), prepared.dispute)
        return await explained(answer, [(result, answer.label)], prepared.explain_from)

    async def estimate(self, engine: Engine, view: TaskView, k: int) -> CallEstimate | None:
        return None


class ProbeStrategy(ClassifierStrategy):
    """The classifier also reads the embedded model's hidden state for every input. No text is written."""

    name = "probe"
    needs = Needs(model=False, lessons=True, classifier=True, probe=True)

    async def reader(self, engine: Engine, task: Task) -> StateReader:
        reader = await engine.state_reader(task)
        if reader is None:
            raise InputError(
                f"The probe reads the hidden state of an embedded model such as {DEFAULT_MODEL}, and task "
                f"'{task.name}' has none.",
                Fix("To add one beside its model, learn with {}.", option("probe", "local")),
            )
        return reader

    async def estimate(self, engine: Engine, view: TaskView, k: int) -> CallEstimate:
        reader = await self.reader(engine, view.task)
        return CallEstimate(Prompter(engine.context.templates, view.task, reader.model), 0, is_probe=True)


class AutoStrategy(ClassifierStrategy):
    """The classifier answers where it is sure. Elsewhere the probe and the model join in, if they help."""

    name = "auto"
    needs = Needs(lessons=True, critiques=True, classifier=True, trials=True)

    async def reader(self, engine: Engine, task: Task) -> StateReader | None:
        return await engine.state_reader_for_auto(task)

    async def prepare(
        self, engine: Engine, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        view, task = retrieved.view, retrieved.view.task
        reader = await self.reader(engine, task)
        fit = await engine.fitter.get(run, task, Wait.NEVER, reader)
        probes = reader is not None and can_probe(fit, reader) and fit.info.share_probed > 0
        notices = await missing_probe(engine, task)
        is_untried = fit.info.model not in (None, (await engine.context.model(task)).spec)
        if is_untried:
            cause = f"auto was fitted for {fit.info.model}, so this model gets the usual weights."
            notices.append(
                engine.notice(cause, Fix("{} tries it.", Term("learn()", "'mentee learn'"), client=""))
            )
        if is_untried or (fit.info.probed and reader is None):  # Its policy counted on what is not to be had.
            fit = fit.for_untried_model()
        rows = await _classified(engine, run, retrieved, k, fit, notices)
        statements = await engine.coverage.statements(view)
        style = replace(_style_for_auto(fit.info, view), asks_for_reason=reasons)
        for i, row in enumerate(rows):
            assert row.result
            if reader and fit.info.share_probed > 0 and not probes and row.result.wants_the_probe:
                rows[i] = replace(row, notices=(*row.notices, _PROBE_IS_DUE))
            own = _in_question(statements, row.result)
            row_reader = reader if probes and row.result.wants_the_probe else None
            if not row.result.correction and (own or row_reader or row.result.wants_the_model):
                prompter = await engine.prompter(view, style, for_auto=True)
                rows[i] = replace(
                    rows[i], reader=row_reader, prompter=prompter, statements=own, coverage=engine.coverage
                )
        return rows

    async def estimate(self, engine: Engine, view: TaskView, k: int) -> CallEstimate | None:
        about = await engine.store.read(fits.about)
        about.pop("verdicts", None)  # They are not needed here, and an earlier release's lack some fields.
        info = FitInfo(**about) if about else FitInfo(policy=ALWAYS_ASK)
        if info.probed and not await self.reader(engine, view.task):
            info = FitInfo()
        prompter = await engine.prompter(view, _style_for_auto(info, view), for_auto=True)
        share = share_asked(prompter.model, await engine.coverage.statements(view), info.share_asked)
        shown = round(k * info.share_asked / share) if share and prompter.style.lessons else 0
        return CallEstimate(prompter, shown, share)


@dataclass(frozen=True, kw_only=True)
class Studied(Prepared):
    """An input with the student's answer."""

    said: Prediction
    is_whole: bool
    """Whether the student's encoder could read all of it."""
    is_beyond_it: bool
    """Whether the student cannot read its script, or a person has labelled it or its like otherwise."""


class StudentStrategy(Strategy):
    """The student answers, but never against a person. Where one has had a say, the classifier does."""

    name = "student"
    needs = Needs(model=False, student=True)

    async def warm_up(self, engine: Engine, run: Run, task: Task) -> None:
        """There is none: a student does not change."""

    async def prepare(
        self, engine: Engine, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        task = retrieved.view.task
        student = await engine.students.require(task)
        notices = unfollowed_rules(engine, retrieved.view, self.name)
        if student.version.revision < task.revision:
            cause = "The task has changed since its student was made."
            notices.append(engine.notice(cause, Fix("Make it again with {}.", MAKE_ONE)))

        def kept(row: Studied) -> Studied | None:
            if row.is_beyond_it:
                return None
            if not all(map(student.knows, row.statements)):
                unsaid = replace(
                    row.said, status="abstained", label=None, confidence=None, probabilities=None
                )
                return replace(row, said=unsaid, notices=(*notices, _NEWER_RULE))
            return replace(row, notices=(*notices, *[_PARTLY_STUDIED] * (not row.is_whole)))

        rows = list(map(kept, await self.study(engine, run, retrieved, student)))
        if not all(rows):  # A fit from before the newer lessons would overrule them too.
            await NO_LLM.warm_up(engine, run, task)
        return await self.pass_on(NO_LLM, engine, run, retrieved, rows, k)

    async def answer(self, run: Run, prepared: Prepared) -> Prediction:
        said = prepared.said if isinstance(prepared, Studied) else await AUTO.answer(run, prepared)
        return replace(said, id=prepared.example.id, input=prepared.example.input, strategy=self.name)

    async def estimate(self, engine: Engine, view: TaskView, k: int) -> CallEstimate | None:
        return None

    async def study(self, engine: Engine, run: Run, retrieved: Retrieved, student: Student) -> list[Studied]:
        """The task's own embedder is slower, so it runs only if there are newer lessons to find."""
        view, task, examples = retrieved.view, retrieved.view.task, retrieved.examples
        for example in examples:
            choice_kind_of(task).check_question(task, example)
            choice_kind_of(task).encoding(task, example.options)
        ids = [example.lesson_id for example in examples]
        corrected, _ = await engine.store.read(disputes.corrections_of, ids)
        newer = await engine.students.newer_lessons(task, student)
        statements = await engine.coverage.statements(view)
        if newer:
            retrieved = await engine.retriever.retrieve(run, examples, _NEIGHBOURS)
        readings = await engine.students.read(task, examples)
        rows = zip(
            rows_of(retrieved, _NEIGHBOURS, ()), student.answers(task, readings), readings, strict=True
        )
        return [
            Studied(
                **vars(replace(row, statements=statements)),
                said=said,
                is_whole=reading.is_whole,
                is_beyond_it=not reading.is_legible
                or row.example.lesson_id in corrected
                or any(lesson.key in newer and lesson.label != said.label for lesson in row.lessons),
            )
            for row, said, reading in rows
        ]

    async def pass_on(
        self,
        other: Strategy,
        engine: Engine,
        run: Run,
        given: Retrieved,
        rows: Sequence[Studied | None],
        k: int,
    ) -> list[Prepared]:
        """Have another strategy prepare the inputs for which there is no row."""
        left = [example for example, row in zip(given.examples, rows, strict=True) if row is None]
        prepared: list[Prepared] = []
        if left:
            retrieved = await engine.retriever.retrieve(run, left, max(k, 1))
            prepared = await other.prepare(engine, run, retrieved, k, reasons=False)
        others = iter(prepared)
        return [row or next(others) for row in rows]


NO_LLM, PROBE, AUTO, STUDENT = ClassifierStrategy(), ProbeStrategy(), AutoStrategy(), StudentStrategy()
STRATEGIES: tuple[Strategy, ...] = (*map(PromptStrategy, PUBLISHED.values()), NO_LLM, PROBE, AUTO, STUDENT)
DEFAULT_STRATEGY = AUTO.name


def strategy_named(name: str) -> Strategy:
    for strategy in STRATEGIES:
        if strategy.name.casefold() == str(name).strip().casefold():
            return strategy
    names = ", ".join(strategy.name for strategy in STRATEGIES)
    raise InputError(f"There is no strategy '{name}'.", f"Choose from: {names}.")


async def missing_probe(engine: Engine, task: Task) -> list[Message]:
    """A notice, if the task remembers a probe whose model would have to be downloaded."""
    probe = task.settings.probe
    if not probe or await engine.state_reader(task):
        return []
    cause = f"The task's probe, {probe}, is not on this machine, so it goes without."
    return [engine.notice(cause, Fix("To download it, learn with {}.", option("probe", probe)))]


def rows_of(retrieved: Retrieved, k: int, notices: Sequence[Message]) -> list[Prepared]:
    rows = zip(retrieved.examples, retrieved.nearest, retrieved.vectors, strict=True)
    task, rules = retrieved.view.task, retrieved.view.pinned_rules
    return [
        Prepared(
            task,
            example,
            nearest[:k],
            retrieved.read_at,
            vector,
            retrieved.familiarity[position],
            pinned_rules=rules,
            notices=(*notices, *retrieved.notices[position]),
        )
        for position, (example, nearest, vector) in enumerate(rows)
    ]


async def _classified(
    engine: Engine, run: Run, retrieved: Retrieved, k: int, fit: Fit, notices: Sequence[Message]
) -> list[Prepared]:
    task, examples, kind = retrieved.view.task, retrieved.examples, choice_kind_of(retrieved.view.task)
    for example in examples:
        kind.check_question(task, example)
        kind.encoding(task, example.options)
    corrections, disputed = await engine.store.read(
        disputes.corrections_of, [example.lesson_id for example in examples]
    )
    questions = await engine.fitter.questions(run, task, fit, examples, retrieved.vectors)
    results = await classify(fit, task, examples, questions, corrections, retrieved.familiarity)
    unread = await engine.fitter.unread(task, fit, [task.text_to_embed(row.input, None) for row in examples])
    return [
        replace(row, result=result, dispute=disputed.get(row.example.lesson_id), notices=row.notices + own)
        for row, result, own in zip(rows_of(retrieved, k, notices), results, unread, strict=True)
    ]


def _in_question(statements: Sequence[Statement], result: ClassifierResult) -> list[Statement]:
    return [one for one in statements if not one.is_bare_name or result.may_be_one_of(one.affirmed)]


def unfollowed_rules(engine: Engine, view: TaskView, strategy: str) -> list[Message]:
    cause = f"{strategy} cannot follow written rules, since it does not check inputs against them."
    return (
        [engine.notice(cause, Fix("Predicting with {} follows them.", USE_AUTO))] if view.pinned_rules else []
    )


def _style_for_auto(info: FitInfo, view: TaskView) -> PromptStyle:
    return replace(PUBLISHED[info.policy.strategy], asks_for_basis=bool(view.pinned_rules))


async def _with_the_model(
    run: Run, row: Prepared, prompter: Prompter, result: ClassifierResult, statements: Sequence[Statement]
) -> Prediction:
    """The model's answer is weighed if the classifier is unsure, and stands if it follows a statement."""
    # A small model would copy the very lessons that a rule overrules.
    would_copy = bool(statements) and prompter.model.gives_probabilities
    shown = row.lessons if prompter.style.lessons and result.wants_the_model and not would_copy else ()
    said = await prompter.ask(run, row.example, shown, row.read_at)
    if said.label is None:
        return result.with_model(said)
    alone = result.alone(replace(said, reason=None))
    usual = result.with_model(said) if result.wants_the_model else alone
    basis, is_in_doubt = basis_in(said.reply), not all(one.is_plain for one in statements)
    if basis is None and is_in_doubt and usual.probabilities and said.label != alone.label:
        # Such a rule is at work if the model answers otherwise without it.
        plain = Prompter(prompter.templates, row.task, prompter.model, PUBLISHED[prompter.style.name])
        without = await plain.ask(run, row.example, shown, row.read_at)
        usual = replace(without if without.status == "failed" else usual, usage=said.usage + without.usage)
        basis = None if without.label == said.label else BY_GUIDANCE
    return obeying(row.task, statements, usual, said, basis)
