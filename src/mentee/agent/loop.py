"""The agent's loop: think, act, observe. Whatever the model says, every episode ends, with a named reason."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from mentee.agent.advisor import Advisor
from mentee.agent.behaviour import Behaviour, Tools
from mentee.agent.corrections import Match
from mentee.agent.episode import (
    PREDICT_ANSWER,
    SEARCH,
    SEEK_ADVICE,
    Ending,
    Episode,
    Step,
    Trigger,
    correction_id_of,
    passages_behind,
    record_call,
)
from mentee.agent.library import Library
from mentee.agent.prompts import StepPrompter, read_step
from mentee.agent.scoring import exact_match, normalised
from mentee.memory.records import Lesson
from mentee.memory.search.passages import Passage
from mentee.models.base import Model
from mentee.models.calls.journal import Sources
from mentee.models.calls.run import Run
from mentee.models.errors import CallError, Rejected, TooLong
from mentee.models.templates import Templates

OnStep = Callable[[Step], object]

_MAX_REPLIES_WITHOUT_ACTION = 3
_MAX_REPEATS = 3
_OPENING_PASSAGES = 3
_FREE_REQUESTS_FOR_ADVICE = 2
_MIN_CONFIDENCE = 0.7
_WHY_STUCK: dict[Trigger, str] = {
    "repeated_search": "You have searched for that already.",
    "unsupported_answer": "That answer is in none of the passages.",
    "unsure": "You are not sure of that answer.",
}


@dataclass(frozen=True)
class Models:
    """The models, tools and templates that take part in an episode."""

    model: Model
    advisor: Advisor | None
    tools: Tools
    templates: Templates
    behaviour: Behaviour


@dataclass(frozen=True)
class Instructions:
    """What the memory holds that bears on one question."""

    rules: Sequence[str] = ()
    correction: Match | None = None
    examples: Sequence[Lesson] = ()


class Loop:
    def __init__(
        self,
        models: Models,
        run: Run,
        library: Library | None,
        instructions: Instructions,
        episode: Episode,
        on_step: OnStep | None,
    ) -> None:
        self._models, self._run, self._library = models, run, library
        self._episode, self._on_step = episode, on_step
        self._behaviour, self._correction = models.behaviour, instructions.correction
        self._window = models.model.window - min(models.model.thinking_tokens, models.model.window // 4)
        self._prompter = StepPrompter(
            models.templates,
            models.model,
            bool(library),
            bool(models.advisor),
            models.tools.descriptions,
            instructions.rules,
            instructions.examples,
        )

    async def play(self, with_advice: bool = True) -> Episode:
        """Go on from the episode's last step. A replay goes on without advice, under the same prompt."""
        episode = self._episode
        self._advisor = self._models.advisor if with_advice else None
        try:
            episode.ended = await self._take_steps()
            if episode.ended != "answered":
                await self._ask_for_best_answer()
            self._enforce_correction()
        except CallError as error:
            episode.ended, episode.problem, episode.can_retry = "failed", error.message, error.can_retry
        return episode

    async def _take_steps(self) -> Ending:
        episode = self._episode
        if not episode.steps:
            await self._open()
        while episode.steps_used < self._behaviour.max_steps:
            decision = await self._decide(self._actions())
            if self._has_kept_its_draft(decision):
                decision = replace(decision, action=PREDICT_ANSWER, argument=decision.draft, confidence=None)
            step = await self._act(decision)
            self._add(step)
            if step.action == PREDICT_ANSWER and not step.remark:
                episode.answer = step.argument
                return "answered"
            if self._has_stopped_acting():
                return "no_action"
            if self._behaviour.additions and self._is_repeating_itself():
                return "stuck"
        return "step_limit"

    async def _open(self) -> None:
        """Search for the question itself. A correction comes last, where a small model attends most."""
        step = Step(SEARCH, self._episode.question.text, "I start from the question itself.", is_free=True)
        searches = self._library and self._behaviour.additions
        if searches:
            step = await self._search(step, _OPENING_PASSAGES)
        if self._correction:
            step = replace(step, passages=(*step.passages, self._correction.passage))
        if searches or self._correction:
            self._add(step)

    def _enforce_correction(self) -> None:
        """On the very question that was corrected, the person's answer stands, whatever the model says."""
        if self._correction and self._correction.is_same_question:
            self._episode.answer = self._correction.answer

    def _has_stopped_acting(self) -> bool:
        recent = self._episode.steps[-_MAX_REPLIES_WITHOUT_ACTION:]
        return len(recent) == _MAX_REPLIES_WITHOUT_ACTION and not any(step.action for step in recent)

    def _has_kept_its_draft(self, decision: Step) -> bool:
        """Left alone, the embedded model goes on searching for the answer that it has already."""
        steps = self._episode.steps
        if not (self._behaviour.additions and decision.draft and steps and steps[-1].draft):
            return False
        searches_again = decision.action == SEARCH and bool(steps[-1].passages)
        return searches_again and exact_match(decision.draft, steps[-1].draft)

    def _is_repeating_itself(self) -> bool:
        tried = Counter(
            (step.action, "" if step.action == SEEK_ADVICE else normalised(step.argument))
            for step in self._episode.steps
            if step.action in (SEARCH, SEEK_ADVICE)
        )
        return max(tried.values(), default=0) >= _MAX_REPEATS

    async def _ask_for_best_answer(self) -> None:
        step = await self._decide([PREDICT_ANSWER], is_last=True)
        self._add(replace(step, is_free=True))
        answers = (step.argument for step in reversed(self._episode.steps) if step.action == PREDICT_ANSWER)
        self._episode.answer = next(filter(None, answers), None)

    def _actions(self) -> list[str]:
        searches = [step for step in self._episode.steps if step.action == SEARCH]
        read = sum(not correction_id_of(passage) for step in searches for passage in step.passages)
        has_more = self._library and read < self._library.size
        actions = [SEARCH] if has_more else []
        actions += self._models.tools.descriptions
        # The embedded model must act on advice before it may ask again, or it asks for ever.
        was_just_advised = any(step.advice for step in self._episode.steps[-1:])
        must_act = self._models.model.needs_scaffolding and was_just_advised
        if self._may_be_advised() and not must_act:
            actions.append(SEEK_ADVICE)
        return [*actions, PREDICT_ANSWER]

    def _may_be_advised(self) -> bool:
        if self._advisor is None:
            return False
        return not (self._advisor.advises_once and any(step.advice for step in self._episode.steps))

    async def _decide(self, actions: Sequence[str], is_last: bool = False) -> Step:
        episode = self._episode
        while True:
            request = self._prompter.request(episode, actions, is_last, self._window)
            try:
                reply = await self._run.ask(self._models.model, request, Sources(read_at=episode.began))
                break
            except TooLong:  # The model counts more tokens than we did.
                self._window = (request.prompt_tokens + request.reply_tokens) * 2 // 3
        record_call(episode, "agent", request.messages, reply.text, reply.usage)
        if reply.refusal:
            raise Rejected(f"the provider declined this question ({reply.refusal})")
        step = read_step("" if reply.cut_off else reply.text, actions)
        return replace(step, confidence=(reply.probabilities or {}).get(step.action or ""))

    async def _act(self, step: Step) -> Step:
        if step.action is None or (step.action in (SEARCH, PREDICT_ANSWER) and not step.argument):
            actions = ", ".join(self._actions())
            return replace(step, action=None, remark=f"That was no action. Take one of: {actions}.")
        if step.action == SEEK_ADVICE:
            requests = sum(earlier.action == SEEK_ADVICE for earlier in self._episode.steps)
            is_free = requests < _FREE_REQUESTS_FOR_ADVICE
            return await self._with_advice(replace(step, is_free=is_free), "asked")
        if trigger := self._why_stuck(step):
            stuck = replace(step, remark=_WHY_STUCK[trigger], is_free=True)
            with suppress(Rejected):  # Advice that was not asked for must not cost the agent its answer.
                nudged = await self._with_advice(stuck, trigger)
                if nudged.advice:
                    return nudged
        if step.action == SEARCH:
            return await self._search(step, 1)
        if step.action == PREDICT_ANSWER:
            return step
        result, has_worked = await self._models.tools.call(step.action, step.argument)
        if not has_worked:
            return replace(step, remark=result)
        return replace(step, passages=(Passage(step.action, result, "tool"),))

    def _why_stuck(self, step: Step) -> Trigger | None:
        """Small models seldom ask for advice, so the signs of being stuck ask for them."""
        steps = self._episode.steps
        was_nudged = any(earlier.advice and earlier.advice.trigger != "asked" for earlier in steps)
        if was_nudged or not (self._behaviour.additions and self._may_be_advised()):
            return None
        searches = {normalised(earlier.argument) for earlier in steps if earlier.action == SEARCH}
        if step.action == SEARCH and normalised(step.argument) in searches:
            return "repeated_search"
        if step.action != PREDICT_ANSWER:
            return None
        if self._library and not passages_behind(self._episode.passages, step.argument):
            return "unsupported_answer"
        return "unsure" if (step.confidence or 1) < _MIN_CONFIDENCE else None

    async def _search(self, step: Step, count: int) -> Step:
        assert self._library
        found = await self._library.search(self._run, step.argument, count, self._episode.passages)
        return replace(step, passages=tuple(found), remark="" if found else "There are no more passages.")

    async def _with_advice(self, step: Step, trigger: Trigger) -> Step:
        assert self._advisor
        advice = await self._advisor.advise(self._run, self._episode, step, trigger)
        return replace(step, advice=advice) if advice else replace(step, remark="The advisor has no advice.")

    def _add(self, step: Step) -> None:
        self._episode.steps.append(step)
        if self._on_step:
            self._on_step(step)
