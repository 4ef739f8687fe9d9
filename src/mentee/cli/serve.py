"""`mentee serve` and `mentee mcp`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from mentee.cli import options as flag
from mentee.cli.groups import RunFlags, Without
from mentee.cli.printing import notice
from mentee.errors import InputError, missing_extra

if TYPE_CHECKING:
    from mentee import Memory
    from mentee.server.service import Service
    from mentee.server.settings import Settings


def serve(
    *,
    host: Annotated[
        str, typer.Option("--host", metavar="H", help="Any but loopback needs MENTEE_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8000,
    allow_host: Annotated[
        list[str] | None,
        flag.text_option("--allow-host", "NAME", "A name that clients or a proxy use. Repeatable."),
    ] = None,
    strategy: flag.Strategy = None,
    snapshot: flag.Snapshot = None,
    docs: flag.Docs = None,
    keep: Annotated[
        int, typer.Option(min=0, metavar="N", help="Answers kept for review, for each task. 0 keeps none.")
    ] = 10_000,
    keep_days: Annotated[
        float, typer.Option(min=0, callback=flag.not_nan, metavar="DAYS", help="How long they are kept.")
    ] = 7,
    audit_share: Annotated[
        float, typer.Option(min=0, max=1, metavar="P", help="Answers drawn at random for Review, as audits.")
    ] = 0.05,
    max_queue: Annotated[
        int, typer.Option(min=1, metavar="N", help="Inputs that may wait; more get 429.")
    ] = 1000,
    run: Annotated[RunFlags, Without("task", "batch", "dry_run")],
) -> None:
    """Serve every task: an HTTP API, and a page where people teach it."""
    if not all(map(find_spec, ("fastapi", "fastapi_offline", "prometheus_client", "uvicorn"))):
        raise missing_extra("The server", "server")
    from mentee.models.http import is_loopback
    from mentee.server.app import listen
    from mentee.server.settings import tokens_from_environment

    tokens, names = tokens_from_environment(), [name.lower() for name in allow_host or ()]
    is_local = is_loopback(f"http://[{host}]" if ":" in host else f"http://{host}")
    if not tokens and (names or not is_local):
        raise InputError(
            "Others could reach this server, so it needs a token.", "Set MENTEE_TOKEN to a long random text."
        )
    hosts = [*names, host] if names or is_local else None
    keeping = {"keep": keep, "keep_days": keep_days, "audit_share": audit_share}
    settings = _settings(strategy, docs, **keeping, max_queue=max_queue, tokens=tokens, hosts=hosts)
    with _service(run, settings, snapshot) as service:
        listen(service, host, port)


def mcp(
    *,
    strategy: flag.Strategy = None,
    snapshot: flag.Snapshot = None,
    docs: flag.Docs = None,
    run: Annotated[RunFlags, Without("batch", "dry_run")],
) -> None:
    """Give a coding agent tools to predict, search, ask and correct, over standard input and output."""
    if not find_spec("mcp"):
        raise missing_extra("MCP", "mcp")
    from mentee.server.mcp import build

    with _service(run, _settings(strategy, docs, keep=0), snapshot) as service:
        build(service, run.task).run()


def _settings(strategy: str | None, docs: Path | None, **more: Any) -> Settings:
    from mentee.prediction.strategies import DEFAULT_STRATEGY, strategy_named
    from mentee.server.settings import Settings

    if docs and not docs.is_dir():
        raise InputError(f"{docs} is not a folder.", "--docs takes a folder of documents.")
    return Settings(strategy_named(strategy or DEFAULT_STRATEGY).name, docs, **more)


@contextmanager
def _service(run: RunFlags, settings: Settings, snapshot: str | None) -> Iterator[Service]:
    from mentee.prediction.prompts import load_templates
    from mentee.server.service import Service
    from mentee.server.worker import SharedProgress
    from mentee.session import Session, SessionOptions

    options: Any = {
        name: value for name, value in vars(run).items() if name in SessionOptions.__annotations__
    }
    session = Session(run.memory, options, progress=SharedProgress())
    session.models.check([run.model, run.critic])  # A missing key is found now, not by a client.
    if snapshot is not None:
        _check_snapshot(session.memory, snapshot)
    yield Service(
        session, session.task("default", load_templates(run.prompts), run.critic), settings, snapshot
    )
    notice(f"Spent: {session.usage}.")


def _check_snapshot(memory: Memory, name: str) -> None:
    """A misspelt name is found now, not by a client. With `latest`, the first may be still to come."""
    lacking = [
        task
        for task in memory.tasks()
        if not any(name in (snapshot.name, "latest") for snapshot in memory.task(task).snapshots.list())
    ]
    if name != "latest" and lacking == memory.tasks():
        raise InputError(f"No task has a snapshot '{name}'.", "'mentee memory snapshot' lists them.")
    if lacking:
        notice(
            f"Until they have the snapshot '{name}', these tasks give no predictions: {', '.join(lacking)}."
        )
