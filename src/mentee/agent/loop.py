"""The agent's loop: think, act, observe. Whatever the model says, every episode ends, with a named reason."""

from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from mentee.agent.advisor import Advisor
from mentee.agent.behaviour import Behaviour
from mentee.agent.deciding import Decider
from mentee.agent.episode import (
    NOT_FOUND,
    PREDICT_ANSWER,
    SEARCH,
    SEEK_ADVICE,
    Ending,
    Step,
    Trigger,
    correction_id_of,
    passages_behind,
)
from mentee.agent.library import Library
from mentee.agent.scoring import exact_match, normalised
from mentee.memory.search.passages import Passage
from mentee.models.calls.run import Run
from mentee.models.errors import Rejected

OnStep = Callable[[Step], object]

_MAX_REPLIES_WITHOUT_ACTION = 3
_MAX_REPEATS = 3
_OPENING_PASSAGES = 3
_FREE_REQUESTS_FOR_ADVICE = 2
_MIN_CONFIDENCE = 0.7
_WHY_STUCK: dict[Trigger, str] = {
    "repeated_search": "You have tried that already.",
    "unsupported_answer": "That answer is in none of the passages.",
    "unsure": "You are not sure of that answer.",
}


class Loop:
    def __init__(
        self,
        decider: Decider,
        run: Run,
        behaviour: Behaviour,
        library: Library | None,
        advisor: Advisor | None,
        on_step: OnStep | None,
    ) -> None:
        self._decider, self._run, self._behaviour = decider, run, behaviour
        self._library, self._advisor, self._on_step = library, advisor, on_step
        self._episode, self._tools = decider.episode, decider.briefing.tools
        self._endings = [PREDICT_ANSWER, *[NOT_FOUND] * decider.briefing.in_sentences]

    async def play(self, correction: Passage | None) -> None:
        """Go on from the episode's last step."""
        episode = self._episode
        if not episode.steps:
            await self._open(correction)
        episode.ended = await self._take_steps()
        if episode.ended not in ("answered", "not_found"):
            await self._ask_for_best_answer()

    async def _take_steps(self) -> Ending:
        episode = self._episode
        while episode.steps_used < self._behaviour.max_steps:
            decision = await self._decider.decide(self._actions(), is_last=False)
            if self._has_kept_its_draft(decision):
                decision = replace(decision, action=PREDICT_ANSWER, argument=decision.draft, confidence=None)
            step = await self._act(decision)
            self._add(step)
            if step.action == PREDICT_ANSWER and not step.remark:
                episode.answer = step.argument
                return "answered"
            if step.action == NOT_FOUND:
                return "not_found"
            if self._has_stopped_acting():
                return "no_action"
            if self._behaviour.additions and self._is_repeating_itself():
                return "stuck"
        return "step_limit"

    async def _open(self, correction: Passage | None) -> None:
        """Search for the question itself. A correction comes alone: a small model would blend it in."""
        step = Step(SEARCH, self._episode.question.text, "I start from the question itself.", is_free=True)
        if correction:
            self._add(replace(step, passages=(correction,)))
        elif self._library and self._behaviour.additions:
            self._add(await self._search(step, _OPENING_PASSAGES))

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
            _what(step) for step in self._episode.steps if step.action not in (None, PREDICT_ANSWER)
        )
        is_hopeless = self._decider.model.needs_scaffolding and not (self._library or self._advisor)
        return max(tried.values(), default=0) >= (2 if is_hopeless else _MAX_REPEATS)

    async def _ask_for_best_answer(self) -> None:
        episode = self._episode
        step = await self._decider.decide(self._endings, is_last=True)
        self._add(replace(step, is_free=True))
        answers = (step.argument for step in reversed(episode.steps) if step.action == PREDICT_ANSWER)
        if step.action != NOT_FOUND:
            episode.answer = next(filter(None, answers), None)
        elif self._library:  # Tools that kept failing do not show that there is no answer.
            episode.ended = "not_found"

    def _actions(self) -> list[str]:
        searches = [step for step in self._episode.steps if step.action == SEARCH]
        read = sum(not correction_id_of(passage) for step in searches for passage in step.passages)
        has_more = self._library and read < self._library.size
        actions = [SEARCH] if has_more else []
        actions += self._tools
        # The embedded model must act on advice before it may ask again, or it asks for ever.
        was_just_advised = any(step.advice for step in self._episode.steps[-1:])
        must_act = self._decider.model.needs_scaffolding and was_just_advised
        if self._may_be_advised() and not must_act:
            actions.append(SEEK_ADVICE)
        return [*actions, *self._endings]

    def _may_be_advised(self) -> bool:
        if self._advisor is None:
            return False
        return not (self._advisor.advises_once and any(step.advice for step in self._episode.steps))

    async def _act(self, step: Step) -> Step:
        if step.action is None or (step.action in (SEARCH, PREDICT_ANSWER) and not step.argument):
            actions = ", ".join(self._actions())
            return replace(
                step, action=None, remark=step.remark or f"That was no action. Take one of: {actions}."
            )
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
        if step.action not in self._tools:
            return step
        passages, remark = await self._tools[step.action].run(step)
        return replace(step, passages=passages, remark=remark)

    def _why_stuck(self, step: Step) -> Trigger | None:
        """Small models seldom ask for advice, so the signs of being stuck ask for them."""
        steps = self._episode.steps
        was_nudged = any(earlier.advice and earlier.advice.trigger != "asked" for earlier in steps)
        if was_nudged or not (self._behaviour.additions and self._may_be_advised()):
            return None
        # A tool that has worked may give something new the next time.
        tried = {_what(earlier) for earlier in steps if earlier.action == SEARCH or not earlier.passages}
        if step.action not in self._endings and _what(step) in tried:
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


def _what(step: Step) -> tuple[str | None, str]:
    """Equal for two steps that do the same."""
    if step.action == SEEK_ADVICE:
        return step.action, ""
    return step.action, normalised(step.argument) if step.action == SEARCH else step.argument
