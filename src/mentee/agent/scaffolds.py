"""Leads the embedded model to its next step through small choices. Left to plan, it goes in circles."""

import json
import tomllib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from mentee.agent.deciding import CUT_OFF, NOT_WHOLE, Decider
from mentee.agent.episode import NOT_FOUND, PREDICT_ANSWER, SEARCH, SEEK_ADVICE, Step
from mentee.agent.prompts import PROMPTS, UNKNOWN, read_step
from mentee.agent.tools import Tool
from mentee.models.replies import json_objects
from mentee.models.request import Field, Message, Reply, Request
from mentee.models.templates import as_data, as_given, as_line

Steps = Sequence[Mapping[str, Any]]

_FOUND = "Do the passages answer the question? "
_LEAST_CHANCE_OF_AN_ANSWER = 0.5
_NO_TOOL = "none"


class Scaffold(Decider):
    def messages(self, steps: Steps) -> list[Message]:
        raise NotImplementedError

    async def fill(self, *fields: Field, is_last: bool = False) -> Reply:
        """The prompt is the same for each choice within a step, so the engine reads it once."""
        return await self.ask(
            lambda steps: Request(self.with_last_call(self.messages(steps), is_last), fields)
        )

    async def choose(self, lead: str, choices: Sequence[str]) -> str:
        if len(choices) == 1:
            return choices[0]
        return _value(await self.fill(Field("choice", tuple(choices), lead)))

    async def write(self, action: str, lead: str) -> Step:
        reply = await self.fill(Field("text", lead=lead, tokens=120, must_close=True))
        return CUT_OFF if reply.cut_off else Step(action, as_given(_value(reply)))

    async def call(self, tool: Tool, lead: str = "") -> Step:
        """The arguments are a JSON object, so that they can be seen to be whole."""
        if not tool.parameters:
            return Step(tool.name)
        name, first = next(iter(tool.parameters.items()))
        opening = "{" + f'"{name}": ' + '"' * (first.get("type") == "string")
        reply = await self.fill(
            Field("text", lead=f"{lead}{tool.name} {opening}", tokens=200, must_close=True)
        )
        try:
            given, _ = json.JSONDecoder(strict=False).raw_decode(opening + as_given(_value(reply)))
        except ValueError:
            return NOT_WHOLE
        return Step(tool.name, tool.argument_of(given))

    def state(self, steps: Steps) -> Message:
        """What has been found, without the steps: a small model that sees its last step repeats it."""
        state = self.templates.render(
            "state",
            question=self.question,
            passages=[self._titled(step, passage) for step in steps for passage in step["passages"]],
            remarks=[step["remark"] for step in steps[-1:] if step["remark"] and not step["advice"]],
            advice=[step["advice"] for step in steps if step["advice"]][-1:],
        )
        return Message(role="user", content=self.remembered() + state)

    def _titled(self, step: Mapping[str, Any], passage: dict[str, str]) -> dict[str, str]:
        """A tool's result, such as a bare number, means nothing without its call."""
        is_result = step["action"] in self.briefing.tools
        return (
            passage | {"title": f"Result of {step['action']}({step['argument']})"} if is_result else passage
        )

    def worked(self, step: Mapping[str, Any], reply: str) -> Iterator[Message]:
        passages = [{"title": title, "text": text} for title, text in step["passages"].items()]
        state = self.templates.render(
            "state", question=step["question"], passages=passages, remarks=[], advice=[]
        )
        yield Message(role="user", content=state)
        yield Message(role="assistant", content=reply)


class Searcher(Scaffold):
    """Finds a short answer among passages. It drafts that first, since its thoughts lead it astray."""

    async def decide(self, actions: Sequence[str], is_last: bool) -> Step:
        action = Field("action", tuple(actions), lead="\nAction: ")
        argument = Field("argument", lead="[", tokens=24, must_close=True)
        reply = await self.fill(*self._before_acting(actions, is_last), action, argument, is_last=is_last)
        found = next(json_objects(reply.text), {})
        if found.get("action") in self.briefing.tools:
            return await self.call(self.briefing.tools[found["action"]], "Action: ")
        if reply.cut_off and found.get("action") != PREDICT_ANSWER:
            return CUT_OFF
        if isinstance(found.get("argument"), str) and "]" in found["argument"]:
            found["argument"] = found["argument"].rpartition("]")[0]
        step = read_step(json.dumps(found), actions, {})
        return replace(step, confidence=(reply.probabilities or {}).get(step.action or ""))

    def messages(self, steps: Steps) -> list[Message]:
        messages = [self.system("agent")]
        for step in _worked_examples()["steps"]:
            if step["action"] != SEEK_ADVICE or self.briefing.has_advisor:
                draft = step["argument"] if step["action"] == PREDICT_ANSWER else UNKNOWN
                action = f"{step['action']}[{step['argument']}]"
                messages += self.worked(
                    step, f"Answer: {draft}\nThought: {step['thought']}\nAction: {action}"
                )
        return [*messages, self.state(steps)]

    def _before_acting(self, actions: Sequence[str], is_last: bool) -> tuple[Field, ...]:
        if is_last:
            return (Field("draft", lead="Answer: most likely ", closing="\n", tokens=24),)
        if SEARCH in actions and not self.episode.passages:  # Left alone, it would guess without reading.
            thought = Field("thought", lead="\nThought: ", openings=("I have read nothing about",), tokens=20)
            return Field("draft", (UNKNOWN,), lead="Answer: "), thought
        draft = Field("draft", lead="Answer: ", closing="\n", tokens=24)
        return draft, Field("thought", lead="Thought: ", tokens=28)


class Reader(Scaffold):
    """Answers a person from passages, in sentences. If they do not say, it searches once and gives up."""

    async def decide(self, actions: Sequence[str], is_last: bool) -> Step:
        taken = {step.action for step in self.episode.steps if not step.is_free}
        untried = [name for name in self.briefing.tools if name in actions and name not in taken]
        if untried and (name := await self.choose("Tool to use: ", [*untried, _NO_TOOL])) != _NO_TOOL:
            return await self.call(self.briefing.tools[name], "Tool to use: ")
        verdict = await self.fill(Field("found", ("Yes", "No"), _FOUND))
        if (verdict.probabilities or {}).get("Yes", _value(verdict) == "Yes") >= _LEAST_CHANCE_OF_AN_ANSWER:
            return await self.write(PREDICT_ANSWER, f"{_FOUND}Yes\nAnswer: ")
        if SEARCH in actions and SEARCH not in taken:
            return await self.write(SEARCH, f"{_FOUND}No\nSearch for: ")
        if untried:
            return await self.call(
                self.briefing.tools[await self.choose("Tool to use: ", untried)], "Tool to use: "
            )
        return Step(NOT_FOUND)

    def messages(self, steps: Steps) -> list[Message]:
        messages = [self.system("reader")]
        for step in _worked_examples()["readings"]:
            reply = (
                f"Yes\nAnswer: {step['answer']}" if "answer" in step else f"No\nSearch for: {step['search']}"
            )
            messages += self.worked(step, _FOUND + reply)
        # Told that a tool has failed, it overlooks a passage that has the answer.
        kept = [step for step in steps if step["passages"] or step["action"] not in self.briefing.tools]
        return [*messages, self.state(kept)]


class ToolUser(Scaffold):
    """Has tools and no documents. Remembered steps come first, as turns of its own, without their results."""

    async def decide(self, actions: Sequence[str], is_last: bool) -> Step:
        steps, tools = self.episode.steps, self.briefing.tools
        has_result = bool(steps and steps[-1].passages)
        if is_last and not self.episode.passages:  # It would make an answer up.
            return Step(NOT_FOUND)
        may_ask = self.briefing.has_advisor and SEEK_ADVICE in actions and bool(steps) and not has_result
        choices = [name for name in actions if name in tools]
        name = await self.choose("", choices + ["Answer"] * (has_result or is_last) + [SEEK_ADVICE] * may_ask)
        if name in tools:
            return await self.call(tools[name])
        return await self.write(SEEK_ADVICE if name == SEEK_ADVICE else PREDICT_ANSWER, f"{name}: ")

    def messages(self, steps: Steps) -> list[Message]:
        messages = [self.system("tool_user")]
        for worked in _worked_examples()["results"]:
            question, passages = worked["question"], [{"text": worked["result"]}]
            result = self.templates.render(
                "result", passages=passages, remark="", advice="", question=question
            )
            turns = (f"Question: {question}", worked["call"], result, f"Answer: {worked['answer']}")
            messages += [
                Message(role="assistant" if at % 2 else "user", content=turn) for at, turn in enumerate(turns)
            ]
        for method in self.briefing.methods:
            prompts = [f"Question: {as_line(method.question)}", *["Result: (not shown)"] * len(method.steps)]
            for prompt, (name, argument) in zip(prompts, method.steps, strict=False):
                messages += [Message(role="user", content=prompt), self._said(name, argument)]
        messages.append(Message(role="user", content=f"Question: {self.question}"))
        for step, shown in zip(self.episode.steps, steps, strict=True):
            result = self.templates.render("result", **shown, question=self.question)
            messages += [self._said(step.action, step.argument), Message(role="user", content=result)]
        return messages

    def _said(self, action: str | None, argument: str) -> Message:
        if tool := self.briefing.tools.get(action or ""):
            text = f"{action} {json.dumps(tool.values_of(argument), ensure_ascii=False)}"
        else:
            text = f"{'Answer' if action == PREDICT_ANSWER else action}: {argument}" if action else "..."
        return Message(role="assistant", content=as_data(text))


def _value(reply: Reply) -> str:
    return str(next(iter(next(json_objects(reply.text), {}).values()), ""))


@cache
def _worked_examples() -> dict[str, Any]:
    return tomllib.loads((PROMPTS / "worked_examples.toml").read_text("utf-8"))
