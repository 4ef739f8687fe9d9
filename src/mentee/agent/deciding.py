"""Asks a capable model for the agent's next step: in JSON, or by its provider's own tool calls."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from mentee.agent.episode import NOT_FOUND, PREDICT_ANSWER, SEARCH, SEEK_ADVICE, Episode, Step, record_call
from mentee.agent.prompts import MAX_PASSAGE_TOKENS, MIN_PASSAGE_TOKENS, read_step, shown_step
from mentee.agent.tools import Tool
from mentee.memory.agent.episodes import Method
from mentee.models.base import Model
from mentee.models.calls.journal import Sources
from mentee.models.calls.run import Run
from mentee.models.errors import NoToolCalls, Rejected, TooLong
from mentee.models.request import Field, Function, Message, Reply, Request
from mentee.models.templates import Templates, as_data, as_line

CUT_OFF = Step(None, remark="That was cut off before its end, and was not run. Make it shorter.")
NOT_WHOLE = Step(None, remark="Those arguments were no whole JSON object, so nothing was run.")


@dataclass(frozen=True)
class Briefing:
    """What the agent is told before it sees the question."""

    tools: Mapping[str, Tool]
    can_search: bool
    has_advisor: bool
    in_sentences: bool
    """Whether it answers a person, and may say that it found nothing. A scored answer is a few words."""
    rules: Sequence[str] = ()
    methods: Sequence[Method] = ()
    """The steps that worked for similar questions, the most similar last."""


class Decider:
    """Shows the episode as a conversation, and reads a step in JSON."""

    def __init__(
        self, model: Model, templates: Templates, run: Run, episode: Episode, briefing: Briefing, role: str
    ) -> None:
        self.model, self.templates, self.episode, self.briefing = model, templates, episode, briefing
        self.question = as_data(episode.question.text)
        self._run, self._role = run, role
        self._window = model.window - min(model.thinking_tokens, model.window // 4)

    async def decide(self, actions: Sequence[str], is_last: bool) -> Step:
        fields = (
            Field("thought", tokens=120),
            Field("action", tuple(actions)),
            Field("argument", tokens=200),
        )
        reply = await self.ask(lambda steps: Request(self._conversation(steps, is_last), fields))
        return CUT_OFF if reply.cut_off else read_step(reply.text, actions, self.briefing.tools)

    async def ask(self, build: Callable[[list[dict[str, Any]]], Request]) -> Reply:
        """Send the request that is built from the steps. Passages are clipped to fit, the question never."""
        passage_tokens = MAX_PASSAGE_TOKENS
        while True:
            request = build([shown_step(step, passage_tokens) for step in self.episode.steps])
            size = request.prompt_tokens + request.reply_tokens
            if size > self._window:
                if passage_tokens <= MIN_PASSAGE_TOKENS:
                    raise TooLong(
                        f"the question and the steps so far do not fit a window of {self._window:,} tokens"
                    )
                passage_tokens //= 2
                continue
            try:
                reply = await self._run.ask(self.model, request, Sources(read_at=self.episode.began))
            except TooLong:  # The model counts more tokens than we did.
                self._window = size * 2 // 3
                continue
            record_call(self.episode, self._role, request.messages, reply.text, reply.usage)
            if reply.refusal:
                raise Rejected(f"the provider declined this question ({reply.refusal})")
            return reply

    def system(self, template: str) -> Message:
        briefing = self.briefing
        text = self.templates.render(
            template,
            can_search=briefing.can_search,
            advice=briefing.has_advisor,
            tools={name: as_data(tool.description) for name, tool in briefing.tools.items()},
            forms={name: tool.form for name, tool in briefing.tools.items()},
            sentences=briefing.in_sentences,
            json=self.model.writes_json,
        )
        if briefing.rules:
            text += "\n\n" + self.templates.render("rules", rules=list(map(as_line, briefing.rules)))
        return Message(role="system", content=text)

    def remembered(self) -> str:
        """The methods as a text, to stand before the question."""
        shown = [
            {"question": as_line(one.question), "steps": [(name, as_data(text)) for name, text in one.steps]}
            for one in self.briefing.methods
        ]
        return self.templates.render("episodes", episodes=shown) + "\n\n" if shown else ""

    def observation(self, step: Mapping[str, Any]) -> str:
        return self.templates.render("observation", **step, question=self.question)

    def with_last_call(self, messages: list[Message], is_last: bool) -> tuple[Message, ...]:
        if is_last:
            messages[-1]["content"] += f"\n{self.templates.render('last_call')}"
        return tuple(messages)

    def _conversation(self, steps: Sequence[Mapping[str, Any]], is_last: bool) -> tuple[Message, ...]:
        messages = [self.system("agent"), self._opening()]
        for step in steps:
            action = {key: step[key] for key in ("thought", "action", "argument")}
            messages.append(Message(role="assistant", content=json.dumps(action, ensure_ascii=False)))
            messages.append(Message(role="user", content=self.observation(step)))
        return self.with_last_call(messages, is_last)

    def _opening(self) -> Message:
        return Message(role="user", content=f"{self.remembered()}Question: {self.question}")


def _of_one_text(name: str, description: str) -> Function:
    schema = {"type": "object", "properties": {"text": {"type": "string"}}, "required": ["text"]}
    return Function(name, description, json.dumps(schema))


_BUILT_IN = (
    _of_one_text(SEARCH, "Finds a passage that you have not read yet, given a name or a topic."),
    _of_one_text(SEEK_ADVICE, "Asks an advisor when you are stuck, given what is unclear."),
    _of_one_text(NOT_FOUND, "Ends without an answer, given what could not be found."),
)


class ToolCaller(Decider):
    """Declares the actions as functions. A reply that calls none is the answer."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._said: dict[int, Mapping[str, Any]] = {}

    async def decide(self, actions: Sequence[str], is_last: bool) -> Step:
        tools = self.briefing.tools
        offered = {SEARCH: self.briefing.can_search, SEEK_ADVICE: self.briefing.has_advisor}
        offered[NOT_FOUND] = self.briefing.in_sentences
        functions = (
            *(tool.declaration for tool in tools.values()),
            *(one for one in _BUILT_IN if offered[one.name]),
        )
        fields = (Field("answer", tokens=300, must_close=True),)
        try:
            reply = await self.ask(lambda steps: Request(self._turns(steps, is_last), fields, functions))
        except NoToolCalls:
            return await super().decide(actions, is_last)
        if reply.cut_off:
            return CUT_OFF
        if not reply.call:
            step = read_step(reply.text, actions, tools)
            return step if step.action else Step(PREDICT_ANSWER, reply.text.strip())
        self._said[len(self.episode.steps)] = reply.call
        function = reply.call["tool_calls"][0]["function"]
        try:
            name, given = function["name"], json.loads(function["arguments"] or "{}")
        except (ValueError, RecursionError):
            del self._said[len(self.episode.steps)]
            return NOT_WHOLE
        if name not in actions:
            return Step(None, thought=reply.text)
        if name in tools:
            return Step(name, tools[name].argument_of(given), reply.text)
        return Step(name, str(given.get("text", "") if isinstance(given, dict) else given), reply.text)

    def _turns(self, steps: Sequence[Mapping[str, Any]], is_last: bool) -> tuple[Message, ...]:
        messages = [self.system("tool_caller"), self._opening()]
        for position, step in enumerate(steps):
            messages += self._exchange(step, self._said.get(position))
        return self.with_last_call(messages, is_last)

    def _exchange(self, step: Mapping[str, Any], said: Mapping[str, Any] | None) -> Iterator[Any]:
        """A call goes back as it came, since some providers sign theirs. Any other step is told in words."""
        if said:
            yield said
            yield {
                "role": "tool",
                "tool_call_id": said["tool_calls"][0]["id"],
                "content": self.observation(step),
            }
        else:
            told = step["argument"] if step["action"] == PREDICT_ANSWER else step["thought"]
            yield {
                "role": "assistant",
                "content": told or f"I tried {step['action']} with: {step['argument']}",
            }
            yield {"role": "user", "content": self.observation(step)}
