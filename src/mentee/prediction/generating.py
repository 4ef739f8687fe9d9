"""`auto`, `probe` and `no_llm` for the kinds whose answer is written, not chosen: records and free text."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from mentee.classifier.fit import FieldFit, label_of_field
from mentee.classifier.policy import Policy
from mentee.errors import InputError
from mentee.example import Example, label_key
from mentee.kinds import kind_of
from mentee.kinds.record import as_record, spans_of
from mentee.masking import masked, unknown_placeholders, unmasked
from mentee.memory import disputes
from mentee.memory.guidance.statements import Statement, mentions_in
from mentee.memory.records import Lesson
from mentee.messages import Message
from mentee.models.calls.run import Run
from mentee.models.errors import CallError, Rejected
from mentee.prediction.classified import ClassifierResult, classify
from mentee.prediction.coverage import obeying, share_asked
from mentee.prediction.engine import Engine
from mentee.prediction.explaining import explained
from mentee.prediction.fitter import Wait
from mentee.prediction.options import PredictConfig
from mentee.prediction.prediction import Prediction, as_disputed, failed, with_notice
from mentee.prediction.prompts import BY_GUIDANCE, EP_CRIT, EP_LABEL, PromptStyle, basis_in
from mentee.prediction.strategies.base import (
    CallEstimate,
    Needs,
    Prepared,
    Strategy,
    rows_of,
    unfollowed_rules,
)
from mentee.prediction.strategies.classifying import NO_LESSONS, PROBE, ClassifierStrategy, missing_probe
from mentee.record import FieldAnswer, Record
from mentee.retrieval.retriever import Retrieved, TaskView
from mentee.task import Task
from mentee.usage import Usage


@dataclass(frozen=True)
class _Prepared(Prepared):
    correction: Lesson | None = None
    fields: Sequence[tuple[FieldFit, ClassifierResult]] = ()


def check_can_abstain(task: Task, config: PredictConfig) -> None:
    """Raise an `InputError` if the config asks for a confidence that a written answer does not have."""
    has_confidence = task.has_only_closed_fields and config.strategy.needs.classifier
    if config.target_accuracy or (config.min_confidence and not has_confidence):
        answer = "a record that the model writes" if task.fields else "free text"
        raise InputError(
            f"There is no confidence in {answer}, nor an accuracy to expect, so task '{task.name}' cannot "
            "abstain.",
            "Leave that out.",
        )


def as_in_the_input(prediction: Prediction, task: Task, given: Example) -> Prediction:
    """With the input's own values in place of masks, and with the offsets of what was copied from it."""
    if prediction.label is None:
        return prediction
    matched, masks = task.match_fields(given), task.settings.mask
    if unknown := unknown_placeholders(prediction.label, masked(matched, masks).input, masks):
        problem = Message(f"the answer holds {unknown[0]}, a masked value that is not in the input")
        return replace(
            prediction, status="unusable", label=None, confidence=None, fields=None, problem=problem
        )
    label = unmasked(prediction.label, matched, masks)
    fields = {}
    for name, spans in spans_of(task, as_record(label), given.input).items() if task.fields else ():
        known = (prediction.fields or {}).get(name)
        places = tuple((span.start, span.end) for span in spans)
        sources = tuple(span.source for span in spans if span.source)
        fields[name] = FieldAnswer(
            as_record(label)[name], known.confidence if known else None, places, sources
        )
    return replace(prediction, label=label, fields=fields or None)


@dataclass(frozen=True)
class Generating(Strategy):
    """The classifier chooses what it can, and the model writes the rest in one call."""

    ordinary: ClassifierStrategy

    @property
    def name(self) -> str:
        return self.ordinary.name

    @property
    def needs(self) -> Needs:
        return self.ordinary.needs

    async def warm_up(self, engine: Engine, run: Run, task: Task) -> None:
        await engine.fitter.get(run, task, Wait.ALWAYS, await self.ordinary.reader(engine, task))

    async def prepare(
        self, engine: Engine, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        view, task, examples = retrieved.view, retrieved.view.task, retrieved.examples
        for example in examples:
            kind_of(task).check_question(task, example)
        corrections, disputed = await engine.store.read(
            disputes.corrections_of, [example.lesson_id for example in examples]
        )
        reader = await self.ordinary.reader(engine, task)
        fit = await engine.fitter.get(run, task, Wait.ALWAYS, reader)
        fits = fit.fields
        if not (fits or self.needs.model):
            raise Rejected(NO_LESSONS)
        questions = await engine.fitter.questions(run, task, fit, examples, retrieved.vectors)
        results = [
            await classify(field.fit, field.task, examples, questions, {}, retrieved.familiarity)
            for field in fits
        ]
        prompter, statements = None, []
        notices = [] if self.needs.model else unfollowed_rules(engine, view, self.name)
        if self.needs.model:
            if fits:
                statements, notices = (
                    await engine.coverage.statements(view),
                    await missing_probe(engine, task),
                )
            style = await self._style(engine, task)
            style = replace(style, asks_for_reason=reasons, asks_for_basis=bool(statements))
            prompter = await engine.prompter(view, style, for_auto=True)
        return [
            _Prepared(
                **vars(
                    replace(
                        row,
                        prompter=prompter,
                        reader=reader,
                        statements=statements,
                        coverage=engine.coverage,
                        dispute=disputed.get(row.example.lesson_id),
                    )
                ),
                correction=corrections.get(row.example.lesson_id),
                fields=[(field, of_field[i]) for field, of_field in zip(fits, results, strict=True)],
            )
            for i, row in enumerate(rows_of(retrieved, k, notices))
        ]

    async def answer(self, run: Run, prepared: Prepared) -> Prediction:
        assert isinstance(prepared, _Prepared)
        example, task = prepared.example, prepared.task
        said = replace(prepared.unanswered(self.name), label=Record())
        if prepared.correction:
            return as_disputed(_corrected(said, task, prepared.correction), prepared.dispute)
        try:
            for _, result in prepared.fields:
                result.check_cells()
            chosen, usage = await self._probed(run, prepared)
            rules, said = await prepared.checked(run, replace(said, usage=usage))
            rules_of = {field.field.name: await _rules_on(run, prepared, field, rules) for field, _ in chosen}
        except CallError as error:
            return failed(example, self.name, error)
        is_all_closed = 0 < len(chosen) == len(task.fields)
        is_weighed = not is_all_closed or any(result.wants_the_model for _, result in chosen)
        written = None
        if prepared.prompter and (is_weighed or rules):
            written = await prepared.prompter.ask(run, example, prepared.lessons, prepared.read_at)
            said = replace(written, strategy=self.name, usage=said.usage + written.usage)
        else:
            notice = (
                "Without the language model, only the fields that have a closed set of values are filled."
            )
            is_probed = any(result.is_probed for _, result in chosen)
            said = replace(said, decided_by="probe" if is_probed else "classifier")
            said = with_notice(said, None if is_all_closed else notice)
        if said.label is None or not chosen:
            return said
        answers, values = {}, as_record(said.label)
        for field, result in chosen:
            own = _field_answer(field, result, written, rules_of[field.field.name], is_weighed)
            answers[field.field.name] = FieldAnswer(field.value_of(own.label), own.confidence)
            notices = tuple(dict.fromkeys((*said.notices, *own.notices)))
            said = replace(said, by_rule=said.by_rule or own.by_rule, notices=notices)
        values = Record(values | {name: answer.value for name, answer in answers.items()})
        record = Record({f.name: values[f.name] for f in task.fields if values.get(f.name) is not None})
        confidence = (
            math.prod(answer.confidence or 0 for answer in answers.values()) if is_all_closed else None
        )
        picks = [(result, label_of_field(field.field, record)) for field, result in chosen]
        said = replace(said, label=record, fields=answers, confidence=confidence)
        return await explained(said, picks, prepared.explain_from)

    async def estimate(self, engine: Engine, view: TaskView, k: int) -> CallEstimate | None:
        if not self.needs.model:
            return await self.ordinary.estimate(engine, view, k)
        prompter = await engine.prompter(view, await self._style(engine, view.task), True)
        rules = await engine.coverage.statements(view) if kind_of(view.task).has_choices(view.task) else []
        share = share_asked(prompter.model, rules, 1)
        return CallEstimate(prompter, round(k / share), share)

    async def _style(self, engine: Engine, task: Task) -> PromptStyle:
        """Critiques would make the embedded model's prompt twice as long."""
        return EP_LABEL if (await engine.context.model(task)).has_hidden_states else EP_CRIT

    async def _probed(
        self, run: Run, prepared: _Prepared
    ) -> tuple[list[tuple[FieldFit, ClassifierResult]], Usage]:
        """One hidden state serves all the fields."""

        def wants(field: FieldFit, result: ClassifierResult) -> bool:
            is_useful = field.fit.info.share_probed > 0 and result.wants_the_probe
            return bool(field.fit.info.probed) and (self.ordinary is PROBE or is_useful)

        if not (prepared.reader and any(wants(*pair) for pair in prepared.fields)):
            return list(prepared.fields), Usage()
        state, usage = await prepared.reader.read(run, prepared.example)
        return [
            (field, await asyncio.to_thread(result.with_state, state) if wants(field, result) else result)
            for field, result in prepared.fields
        ], usage


async def _rules_on(run: Run, row: Prepared, field: FieldFit, rules: Sequence[Statement]) -> list[Statement]:
    """Those that name the field or one of its values."""
    if not (row.coverage and row.prompter):
        return []
    read = partial(row.coverage.reader.read, run, row.prompter.model)
    own = [
        await read(rule.text, rule.condition, field.task)
        if rule.condition
        else mentions_in(rule.text, field.task)
        for rule in rules
    ]
    return [rule for rule in own if rule.named or label_key(field.field.name) in label_key(rule.text)]


def _field_answer(
    field: FieldFit,
    result: ClassifierResult,
    said: Prediction | None,
    rules: Sequence[Statement],
    is_weighed: bool,
) -> Prediction:
    """The model's value is one more vote, and stands if it follows one of the rules."""
    answer = result.alone(Prediction("answered"))
    if said is None or said.label is None:
        return answer
    vote = Prediction("answered", label_of_field(field.field, said.label))
    if is_weighed:
        answer = replace(result, fit=result.fit.changed(policy=Policy())).with_model(vote)
    basis = basis_in(said.reply) or (None if all(rule.named for rule in rules) else BY_GUIDANCE)
    return obeying(field.task, rules, replace(answer, notices=()), vote, basis)


def _corrected(unanswered: Prediction, task: Task, lesson: Lesson) -> Prediction:
    fields = {f.name: FieldAnswer(as_record(lesson.label)[f.name], 1.0) for f in task.fields}
    return replace(
        unanswered,
        decided_by="correction",
        label=lesson.label,
        confidence=1.0,
        lessons=(lesson,),
        fields=fields or None,
    )
