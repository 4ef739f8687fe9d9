"""The flags that describe an agent, and opening one from them."""

from __future__ import annotations

from contextlib import AbstractContextManager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mentee.cli import options as flag
from mentee.cli.opening import spending
from mentee.cli.printing import notice

if TYPE_CHECKING:
    from mentee import Agent

Advisor = Annotated[
    str | None, typer.Option("--advisor", metavar="SPEC", help="The advisor's model. Default: --model.")
]
Database = Annotated[
    Path | None, typer.Option("--database", metavar="FILE", help="A SQLite file for the agent to query.")
]
AskMe = Annotated[bool, typer.Option("--ask-me", help="You are the advisor, and your advice is kept.")]
Published = Annotated[bool, typer.Option("--published", help="Behave as SARA does, without our additions.")]
NoAdvice = Annotated[bool, typer.Option("--no-advice", help="There is no advisor.")]
NoMemory = Annotated[bool, typer.Option("--no-memory", help="Use nothing that was learned.")]
NoReflections = Annotated[
    bool, typer.Option("--no-reflections", help="Recalled advice comes without why it helped.")
]
NoCorrections = Annotated[
    bool, typer.Option("--no-corrections", help="The agent is shown no corrections, as in a test.")
]
MaxSteps = Annotated[
    int, typer.Option("--max-steps", min=1, max=100, metavar="N", help="Steps for each question.")
]
Judge = Annotated[str | None, typer.Option(metavar="SPEC", help="The judge's model. Default: the advisor's.")]


@dataclass(frozen=True)
class AgentFlags:
    """The agent's memory, its models, how it behaves, and what it may spend."""

    docs: flag.Docs = None
    database: Database = None
    ask_me: AskMe = False
    memory: flag.MemoryPath = flag.DEFAULT_MEMORY
    task: flag.TaskName = "advice"
    model: flag.Model = None
    advisor: Advisor = None
    judge: Judge = None
    embedder: flag.Embedder = None
    published: Published = False
    no_advice: NoAdvice = False
    no_memory: NoMemory = False
    no_reflections: NoReflections = False
    no_corrections: NoCorrections = False
    max_steps: MaxSteps = 8
    concurrency: flag.Concurrency = None
    max_cost: flag.MaxCost = None
    max_calls: flag.MaxCalls = None
    prompts: flag.Prompts = None
    trust_remote_code: flag.TrustRemoteCode = False


def open_agent(flags: AgentFlags, expects_calls: bool = True) -> AbstractContextManager[Agent]:
    from mentee import Agent

    same = {name: value for name, value in vars(flags).items() if not name.startswith(("no_", "ask_me"))}
    agent = Agent(
        **same,
        person=_ask_at_terminal if flags.ask_me else None,
        advice=not flags.no_advice,
        use_memory=not flags.no_memory,
        reflections=not flags.no_reflections,
        use_corrections=not flags.no_corrections,
    )
    return spending(agent, expects_calls)


async def _ask_at_terminal(situation: str) -> str:
    """A daemon thread waits for the line, so that Ctrl-C does not."""
    import asyncio
    import os
    import threading
    from concurrent.futures import Future

    def read_line() -> None:  # Unbuffered: a thread that holds the buffer's lock would block the exit.
        line = b"".join(takewhile(lambda byte: byte != b"\n", iter(lambda: os.read(0, 1), b"")))
        typed.set_result(line.decode(errors="replace"))

    notice(f"\nThe agent is stuck:\n{situation}\n\nYour advice (Enter alone leaves it to the model):")
    typed: Future[str] = Future()
    typed.set_running_or_notify_cancel()
    threading.Thread(target=read_line, daemon=True).start()
    return await asyncio.wrap_future(typed)
