"""The five published strategies, in which the model answers every input."""

from dataclasses import dataclass, replace

from mentee.messages import Fix, Term
from mentee.models.calls.run import Run
from mentee.prediction.engine import Engine
from mentee.prediction.prediction import Prediction
from mentee.prediction.prompts import PromptStyle
from mentee.prediction.strategies.base import (
    CallEstimate,
    Needs,
    Prepared,
    Strategy,
    rows_of,
)
from mentee.retrieval.retriever import Retrieved, TaskView
from mentee.task import Task


@dataclass(frozen=True)
class PromptStrategy(Strategy):
    """Asks the model. The five differ only in the style of its prompt."""

    style: PromptStyle

    @property
    def name(self) -> str:
        return self.style.name

    @property
    def needs(self) -> Needs:
        style = self.style
        uses_critiques = bool(style.reasons) or style.guidance
        return Needs(lessons=style.lessons, critiques=uses_critiques, guidance=style.guidance)

    async def warm_up(self, engine: Engine, run: Run, task: Task) -> None:
        """There is none: a prompt is built from the memory as it is at that moment."""

    async def prepare(
        self, engine: Engine, run: Run, retrieved: Retrieved, k: int, reasons: bool
    ) -> list[Prepared]:
        prompter = await engine.prompter(retrieved.view, replace(self.style, asks_for_reason=reasons))
        notices = []
        if self.style.guidance and not retrieved.view.rules:
            distil = Fix("{} makes it.", Term("distil()", "'mentee memory distil'"), client="")
            notices.append(engine.notice(f"The task has no guidance, so {self.name} goes without.", distil))
        rows = rows_of(retrieved, k if self.style.lessons else 0, notices)
        return [replace(row, prompter=prompter) for row in rows]

    async def answer(self, run: Run, prepared: Prepared) -> Prediction:
        assert prepared.prompter
        return await prepared.prompter.ask(run, prepared.example, prepared.lessons, prepared.read_at)

    async def estimate(self, engine: Engine, view: TaskView, k: int) -> CallEstimate | None:
        return CallEstimate(await engine.prompter(view, self.style), k if self.style.lessons else 0)
