"""The Model Context Protocol over standard input and output, for coding agents."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from typing import Any

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from mentee.agent.corrections import checked_correction
from mentee.errors import MenteeError
from mentee.example import Example
from mentee.learner.options import PredictConfig
from mentee.models.errors import CallError
from mentee.server.service import Service
from mentee.util.text import storable


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (MenteeError, CallError) as error:
        raise ToolError(str(error)) from None


def build(service: Service, default_task: str) -> MCPServer[None]:
    server: MCPServer[None] = MCPServer(
        "mentee",
        instructions="Labels inputs as people have taught it to, and learns from corrections.",
        version=version("mentee"),
        log_level="WARNING",
        lifespan=lambda server: service.running(),
    )

    @server.tool()
    async def predict(
        input: str | dict[str, str], task: str = default_task, options: list[str] | None = None
    ) -> dict[str, Any]:
        """Label a text or named fields, with a confidence. `options` are for a multiple-choice question."""
        with _explained():
            ((_, answer),) = await service.predict(
                task, [Example(input, options=options)], PredictConfig.of(service.settings.strategy)
            )
        return answer.to_dict()

    @server.tool()
    async def correct(
        input: str | dict[str, str],
        label: str | int | float | bool | list[str],
        task: str = default_task,
        options: list[str] | None = None,
        note: str | None = None,
    ) -> dict[str, Any]:
        """Teach the right label for an input, for good. `note` says why it is right."""
        example_label = tuple(label) if isinstance(label, list) else label
        with _explained():
            return (
                await service.correct(task, Example(input, example_label, options, note=note), "mcp")
            ).to_dict()

    @server.tool()
    async def search(query: str, task: str = default_task, limit: int = 5) -> dict[str, Any]:
        """Find the task's labelled examples by words and meaning, with their critiques."""
        with _explained():
            found = await service.engine(task).search(storable(query), min(max(limit, 1), 100))
        return {"lessons": [lesson.to_dict() for lesson in found]}

    @server.tool()
    async def ask(question: str) -> dict[str, Any]:
        """Answer a question from the documents that this server was started with, and cite them."""
        with _explained():
            episode = await service.ask(question, ())
        return {"answer": episode.answer} | {
            key: episode.to_dict()[key] for key in ("citations", "correction_id", "ended", "error")
        }

    @server.tool()
    async def correct_answer(question: str, answer: str, note: str | None = None) -> dict[str, Any]:
        """Give the right answer to a question that `ask` got wrong, for good. `note` says why it is right."""
        with _explained():
            lesson = await service.correct_answer(checked_correction(question, answer, note, None), "mcp")
        return lesson.to_dict()

    return server
