"""Has the model name and describe a group, from its typical rows."""

from dataclasses import replace

from mentee.core.prompts import Templates, as_line, ask_and_read, clipped
from mentee.example import as_text
from mentee.learner.discovery.results import Group
from mentee.models.base import Model
from mentee.models.calls.run import Run
from mentee.models.errors import Rejected
from mentee.models.replies import Unusable, json_objects, sentence
from mentee.models.request import Field, Request
from mentee.sources import Sources
from mentee.task import Task
from mentee.usage import Usage

_TOKENS_FOR_A_ROW = 80
_LONGEST_NAME, _LONGEST_DESCRIPTION = 60, 280
_FIELDS = (
    Field("name", lead='Topic: "', closing='"', tokens=10),
    Field("description", lead="\nDescription: ", openings=("Texts about",), tokens=36),
)


class Namer:
    def __init__(self, templates: Templates, task: Task, model: Model) -> None:
        self._templates, self._task, self._model = templates, task, model

    async def named(self, run: Run, group: Group, sources: Sources) -> Group:
        """Raises a `CallError` if there is no usable reply."""
        parsed = await ask_and_read(run, self._model, self._templates, self._request(group), sources, _read)
        if parsed.value is None:
            raise Rejected(f"the model's reply was of no use: {parsed.problem}")
        name, description = parsed.value
        return replace(group, name=name, description=description or None)

    def usage(self, group: Group) -> Usage:
        """About what naming the group would spend."""
        request, model = self._request(group), self._model
        usage = Usage(1, request.prompt_tokens, request.reply_tokens + model.thinking_tokens)
        return replace(usage, cost=model.price.of(usage) if model.price else None)

    def _request(self, group: Group) -> Request:
        task = self._task
        texts = (as_text(input, task.settings.prompted_fields) for input in group.typical)
        text = self._templates.render(
            "group",
            instruction=task.instruction and as_line(task.instruction),
            inputs=[as_line(clipped(text, _TOKENS_FOR_A_ROW)) for text in texts],
            keywords=group.keywords,
            json=self._model.writes_json,
        )
        return Request(({"role": "user", "content": text},), _FIELDS)


def _read(reply: str) -> tuple[str, str]:
    for found in json_objects(reply):
        name = sentence(found.get("name"), _LONGEST_NAME).strip(' ."')
        if name:
            return name, sentence(found.get("description"), _LONGEST_DESCRIPTION)
    raise Unusable("it holds no name")
