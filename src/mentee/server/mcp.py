"""The Model Context Protocol over standard input and output, for coding agents."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import TYPE_CHECKING, Annotated, Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import PlainValidator, TypeAdapter, WithJsonSchema

from mentee.errors import MenteeError
from mentee.example import Example, Tag, checked_label
from mentee.kinds import kind_of
from mentee.memory.records import Lesson
from mentee.memory.teaching import LabelSource
from mentee.messages import collecting_notices, rendered
from mentee.models.errors import CallError
from mentee.prediction.options import PredictConfig
from mentee.prediction.prompts import DEFAULT_K
from mentee.prediction.recall import DEFAULT_TOKENS
from mentee.server.service import Service, example_from_text
from mentee.util.text import storable


def _as_sent(allowed: Any) -> tuple[PlainValidator, WithJsonSchema]:
    """The SDK parses a text that looks like JSON, unless the parameter is declared as `str`."""
    adapter: TypeAdapter[Any] = TypeAdapter(allowed)
    return PlainValidator(adapter.validate_python), WithJsonSchema(adapter.json_schema())


if TYPE_CHECKING:
    Input = str | dict[str, str]
    Label = Tag | list[str] | dict[str, Any]
else:
    Input = Annotated[str, *_as_sent(str | dict[str, str])]
    Label = Annotated[str, *_as_sent(Tag | list[str] | dict[str, Any])]

_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_TEACHES = ToolAnnotations(read_only_hint=False, idempotent_hint=True, open_world_hint=False)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (MenteeError, CallError) as error:
        raise ToolError(error.message.render("client")) from None


def _for_a_model(lesson: Lesson) -> dict[str, Any]:
    """The lesson without its metadata and the user's id, which no model is shown."""
    return {name: value for name, value in lesson.to_dict().items() if name not in ("metadata", "user_id")}


def build(service: Service, default_task: str) -> MCPServer[None]:
    server: MCPServer[None] = MCPServer(
        "mentee",
        instructions="Labels inputs as people have taught it to, and learns from corrections.",
        version=version("mentee"),
        log_level="WARNING",
        lifespan=lambda server: service.running(),
    )

    async def question(name: str, input: Input, options: list[str] | None) -> Example:
        """Some clients send an object as its JSON text."""
        task = await service.engine(name).store.find()
        if task and isinstance(input, str) and len(task.settings.input_columns) > 1:
            input = dict(example_from_text(task, input, {}).fields) or input
        return Example(input, options=options)

    @server.tool(annotations=_READS)
    async def predict(
        input: Input, task: str = default_task, options: list[str] | None = None, explain: bool = False
    ) -> dict[str, Any]:
        """Answer a text or named fields with a label, a record or a text, as the task was taught.

        `options` are for a multiple-choice question. `explain` adds the lessons that moved it most.
        """
        with _explained():
            example = await question(task, input, options)
            config = PredictConfig.of(strategy=service.settings.strategy, explain=explain)
            ((_, answer),) = await service.predict(task, [example], config)
        influences = [_for_a_model(one.lesson) | {"weight": one.weight} for one in answer.influences]
        return answer.to_dict(surface="client") | ({"influences": influences} if explain else {})

    @server.tool(annotations=_TEACHES)
    async def correct(
        input: Input,
        label: Label,
        task: str = default_task,
        options: list[str] | None = None,
        note: str | None = None,
        author: str = "mcp",
        settle: bool = False,
        new_label: bool = False,
    ) -> dict[str, Any]:
        """Teach the right label for an input, for good. `note` says why it is right.

        For a record, `label` is an object with the fields to change, in which null removes one.
        A label that resembles another is refused unless `new_label` is true. Where authors disagree the
        majority stands, and `notices` says so. Use `settle` to overrule them only if your user asks for it.
        """
        with _explained(), collecting_notices(private=True) as notices:
            asked = await question(task, input, options)
            known = await service.engine(task).store.find()
            given = kind_of(known).typed_label(label) if known and isinstance(label, str) else label
            example = Example(asked.fields or asked.input, checked_label(given), options, note=note)
            lesson = await service.correct(
                task, example, LabelSource.correcting(author[:200], settle, new_label)
            )
        return _for_a_model(lesson) | {"notices": rendered(notices, "client")}

    @server.tool(annotations=_READS)
    async def recall(
        input: Input, task: str = default_task, max_tokens: int = DEFAULT_TOKENS
    ) -> dict[str, Any]:
        """Get the rules and earlier corrections that bear on an input, before you answer it yourself."""
        with _explained():
            found = await service.recall(task, await question(task, input, None), DEFAULT_K, max_tokens)
        return {"text": found.text, "left_out": found.left_out}

    @server.tool(annotations=_TEACHES)
    async def add_rule(rule: str, task: str = default_task) -> dict[str, Any]:
        """Write a rule that holds for all of the task's inputs from now on, in one or two sentences."""
        with _explained():
            return {"rules": [one.text for one in (await service.add_rule(task, rule)).rules]}

    @server.tool(annotations=_READS)
    async def search(query: str, task: str = default_task, limit: int = 5) -> dict[str, Any]:
        """Find the task's labelled examples by words and meaning, with their critiques."""
        with _explained():
            found = await service.engine(task).search(storable(query), min(max(limit, 1), 100))
        return {"lessons": [_for_a_model(lesson) for lesson in found]}

    @server.tool(annotations=_READS)
    async def ask(question: str) -> dict[str, Any]:
        """Answer a question from the documents that this server was started with, and cite them.

        It ends with `not_found` if they do not say.
        """
        with _explained(), collecting_notices(private=True) as notices:
            episode = await service.ask(question, ())
        result = episode.to_dict(surface="client")
        shown = {key: result[key] for key in ("citations", "correction_id", "ended", "error")}
        return {"answer": episode.answer} | shown | {"notices": rendered(notices, "client")}

    @server.tool(annotations=_TEACHES)
    async def correct_answer(question: str, answer: str, note: str | None = None) -> dict[str, Any]:
        """Give the right answer to a question that `ask` got wrong, for good. `note` says why it is right."""
        with _explained(), collecting_notices(private=True) as notices:
            lesson = await service.correct_answer(question, (), answer, note=note, author="mcp")
        return _for_a_model(lesson) | {"notices": rendered(notices, "client")}

    return server
