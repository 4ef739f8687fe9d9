"""The advisor analyses a situation in the abstract, recalls advice from similar ones, and advises."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from mentee.agent.behaviour import Behaviour
from mentee.agent.episode import Episode, GivenAdvice, Step, Trigger
from mentee.agent.role_client import RoleClient
from mentee.core.prompts import as_line, clipped
from mentee.core.retrieval import Retriever
from mentee.example import Example
from mentee.memory import advice
from mentee.memory.advice import Advice, AdviceDetails
from mentee.models.calls.run import Run
from mentee.models.functions import call_function
from mentee.models.replies import sentence
from mentee.models.request import Field
from mentee.sources import Sources

Person = Callable[[str], object]

_RECALL_COUNT = 2
_EXAMPLE_TOKENS = 160
_ANALYSIS = (
    Field("reasoning", openings=("The agent",), tokens=28),
    Field("problem", lead=" ", openings=("It still needs",), tokens=22),
    Field("pattern", lead=" ", openings=("The pattern is",), tokens=12),
)
_ADVICE = (Field("advice", lead="Advice: ", tokens=48),)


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
        return self._behaviour.gives_up and self.client.model.needs_scaffolding and not self._person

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
            active = [
                piece for piece in advice.among(nearest) if not (self._behaviour.retires and piece.is_retired)
            ]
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
