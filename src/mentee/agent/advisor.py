"""The advisor: it analyses a situation, recalls advice from similar ones, and writes its own."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from mentee.agent.behaviour import Behaviour
from mentee.agent.episode import (
    Episode,
    GivenAdvice,
    Step,
    Trigger,
    correction_id_of,
    record_call,
)
from mentee.agent.prompts import describe_steps
from mentee.example import Example, field_text
from mentee.memory.agent import advice
from mentee.memory.agent.advice import Advice, AdviceDetails
from mentee.models.base import Model
from mentee.models.calls.journal import Sources
from mentee.models.calls.run import Run
from mentee.models.functions import call_function
from mentee.models.replies import Unusable, json_objects, sentence
from mentee.models.request import Field, Request
from mentee.models.templates import as_line, ask_and_read, clipped
from mentee.retrieval.retriever import Retriever
from mentee.session import TaskContext

Person = Callable[[str], object]

_RECALL_COUNT = 2
_EXAMPLE_TOKENS = 160
_ANALYSIS = (
    Field("reasoning", openings=("The agent",), tokens=28),
    Field("problem", lead=" ", openings=("It still needs",), tokens=22),
    Field("pattern", lead=" ", openings=("The pattern is",), tokens=12),
)
_ADVICE = (Field("advice", lead="Advice: ", tokens=48),)


class RoleClient:
    def __init__(self, context: TaskContext, model: Model, role: str) -> None:
        self.context, self.model, self._role = context, model, role

    def describe(self, question: str, steps: Sequence[Step]) -> str:
        return describe_steps(self.context.templates, question, steps, min(self.model.window // 4, 6000))

    def describe_to_keep(self, question: str, steps: Sequence[Step]) -> str:
        """Describe the steps without advice or a correction, which could not be forgotten from here."""
        if any(correction_id_of(passage) for step in steps for passage in step.passages):
            steps = []  # Any later thought or search may quote it.
        return self.describe(question, [replace(step, advice=None) for step in steps])

    async def ask(
        self, run: Run, episode: Episode, template: str, fields: tuple[Field, ...], **values: object
    ) -> dict[str, str] | None:
        """Return the reply's fields, or None if two replies were unusable."""
        templates = self.context.templates
        text = templates.render(template, json=self.model.writes_json, **values)
        request = Request(({"role": "user", "content": text},), fields)
        reading = await ask_and_read(
            run, self.model, templates, request, Sources(read_at=episode.began), partial(_read_fields, fields)
        )
        record_call(episode, self._role, request.messages, reading.reply.text, reading.usage)
        return reading.value


def _read_fields(fields: tuple[Field, ...], reply: str) -> dict[str, str]:
    first = fields[0]
    found = next((found for found in json_objects(reply) if first.name in found), None)
    if found is None and len(fields) == 1 and "{" not in reply:
        found = {first.name: reply}
    values = {part.name: sentence(field_text((found or {}).get(part.name)), 1500) for part in fields}
    if first.choices:
        word = values[first.name].casefold().replace(",", " ").replace(".", " ").partition(" ")[0]
        values[first.name] = {"true": "yes", "false": "no"}.get(word, word)
    if not values[first.name] or (first.choices and values[first.name] not in first.choices):
        raise Unusable(f"it gives no usable {first.name}")
    return values


class Advisor:
    def __init__(
        self, client: RoleClient, retriever: Retriever, behaviour: Behaviour, person: Person | None
    ) -> None:
        self.client = client
        self._retriever, self._behaviour, self._person = retriever, behaviour, person
        self._one_at_a_time = asyncio.Lock()

    @property
    def advises_once(self) -> bool:
        """The embedded model's second piece of advice takes as long as the first, and repeats it."""
        return self._behaviour.additions and self.client.model.needs_scaffolding and not self._person

    async def advise(self, run: Run, episode: Episode, pending: Step, trigger: Trigger) -> GivenAdvice | None:
        situation = self.client.describe(episode.question.text, [*episode.steps, pending])
        if self._person:
            given = await self._ask_person(run, episode, pending, trigger, self._person)
            if given:
                return given
        analysis = await self.analyse(run, episode, situation) if self._behaviour.use_memory else ""
        recalled = await self._nearest(run, analysis) if analysis else []
        written = await self.client.ask(
            run, episode, "advice", _ADVICE, situation=situation, examples=list(map(self._shown, recalled))
        )
        if not written:
            return None
        return GivenAdvice(written["advice"], trigger, analysis, tuple(piece.id for piece in recalled))

    async def analyse(self, run: Run, episode: Episode, situation: str) -> str:
        """Write the key to the memory. It leaves out the topic, so that advice carries over to others."""
        written = await self.client.ask(run, episode, "analysis", _ANALYSIS, situation=situation)
        return " ".join(filter(None, written.values())) if written else ""

    async def _nearest(self, run: Run, analysis: str) -> list[Advice]:
        depth = _RECALL_COUNT
        while True:
            (nearest,) = (await self._retriever.retrieve(run, [Example(analysis)], depth)).nearest
            active = advice.among(nearest)
            if self._behaviour.additions:
                active = [piece for piece in active if not piece.is_retired]
            if len(active) >= _RECALL_COUNT or len(nearest) < depth:
                return active[:_RECALL_COUNT]
            depth *= 4

    def _shown(self, piece: Advice) -> dict[str, str]:
        reflection = piece.details.reflection if self._behaviour.reflections else None
        why = ""
        if reflection:
            why = f"{reflection.causal_feature.rstrip('.')}. {reflection.feature_explanation}".strip(". ")
        parts = {"analysis": piece.analysis, "text": piece.text, "why": why}
        return {name: as_line(clipped(text, _EXAMPLE_TOKENS)) for name, text in parts.items()}

    async def _ask_person(
        self, run: Run, episode: Episode, pending: Step, trigger: Trigger, person: Person
    ) -> GivenAdvice | None:
        """A person's advice is kept at once, like a correction. If they give none, the model advises."""
        question, steps = episode.question.text, [*episode.steps, pending]
        shown = self.client.describe(question, steps)
        situation = self.client.describe_to_keep(question, steps)

        async def ask() -> str:
            return sentence(await call_function(person, shown, None), 1500)

        async with self._one_at_a_time:
            text = await run.once(shown, ask, Sources(read_at=episode.began))
        if not text:
            return None
        context = self.client.context
        record = Advice(situation, text, AdviceDetails("person", situation), episode.question.id)
        try:
            record = replace(record, analysis=await self.analyse(run, episode, situation) or situation)
        finally:  # Even if the model is down, what the person typed is not lost.
            await context.store.change(advice.add_from_person, record)
        return GivenAdvice(text, trigger, record.analysis)
