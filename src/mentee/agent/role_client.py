"""Asks the advisor's or the judge's model one thing, and reads the fields of its reply."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from mentee.agent.episode import Episode, Step, correction_id_of, record_call
from mentee.agent.prompts import describe_steps
from mentee.core.prompts import ask_and_read
from mentee.core.session import TaskContext
from mentee.example import field_text
from mentee.models.base import Model
from mentee.models.calls.run import Run
from mentee.models.replies import Unusable, json_objects, sentence
from mentee.models.request import Field, Request
from mentee.sources import Sources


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
