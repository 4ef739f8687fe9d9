"""The strategies in which the classifier answers first: `no_llm`, `probe` and `auto`."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from mentee.classifier.fit import Fit, FitInfo
from mentee.classifier.policy import ALWAYS_ASK
from mentee.errors import InputError
from mentee.kinds import choice_kind_of
from mentee.memory import disputes
from mentee.memory.derived import fits
from mentee.memory.guidance.statements import Statement
from mentee.messages import Fix, Message, Term, option
from mentee.models.calls.run import Run
from mentee.models.errors import CallError, Rejected
from mentee.models.local import DEFAULT_MODEL
from mentee.prediction.classified import ClassifierResult, classify
from mentee.prediction.coverage import obeying, share_asked
from mentee.prediction.engine import Engine
from mentee.prediction.explaining import explained
from mentee.prediction.fitter import Wait, can_probe
from mentee.prediction.prediction import Prediction, as_disputed, failed
from mentee.prediction.probe import StateReader
from mentee.prediction.prompts import BY_GUIDANCE, PUBLISHED, Prompter, PromptStyle, basis_in
from mentee.prediction.strategies.base import (
    CallEstimate,
    Needs,
    Prepared,
    Strategy,
    rows_of,
    unfollowed_rules,
)
from mentee.retrieval.retriever import Retrieved, TaskView
from mentee.task import Task
from mentee.usage import Usage

NO_LESSONS = "the task has no lessons to fit a classifier on"
_PROBE_IS_DUE = Message(
    "The task has changed, so it goes without the probe until that has read the lessons again."
)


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


NO_LLM, PROBE, AUTO = ClassifierStrategy(), ProbeStrategy(), AutoStrategy()


async def missing_probe(engine: Engine, task: Task) -> list[Message]:
    """A notice, if the task remembers a probe whose model would have to be downloaded."""
    probe = task.settings.probe
    if not probe or await engine.state_reader(task):
        return []
    cause = f"The task's probe, {probe}, is not on this machine, so it goes without."
    return [engine.notice(cause, Fix("To download it, learn with {}.", option("probe", probe)))]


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
