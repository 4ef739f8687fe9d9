"""How a command starts and ends: its arguments, exit codes, and errors without tracebacks."""

import gc
import io
import logging
import os
import re
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import typer

from mentee.cli.printing import notice
from mentee.errors import InputError, MenteeError
from mentee.messages import Message

FAILED, BAD_INPUT, PARTLY_DONE, BELOW_THRESHOLD, INTERRUPTED = 1, 2, 3, 4, 130


def tidied(arguments: Sequence[str]) -> list[str]:
    _refuse_stray_url(arguments)
    filled = list(arguments)
    for i, (argument, following) in enumerate(zip(arguments, [*arguments[1:], ""], strict=False)):
        if argument == "--ray" and not re.fullmatch(r"local|auto|\w+://.+|[^-].*:\d+", following):
            filled[i] = "--ray=local"  # Typer has no flag whose value may be left out.
    return filled


def _refuse_stray_url(arguments: Sequence[str]) -> None:
    """Any other error would quote it, password and all."""
    stray = [
        argument
        for before, argument in zip(["", *arguments], arguments, strict=False)
        if before not in ("--memory", "--text", "search")
        and re.match(r"(?!--memory=|--text=)(--[\w-]+=)?postgres[\w+]*://", argument, re.I)
    ]
    allowed = 1 if list(arguments[:2]) == ["memory", "backup"] else 0  # A backup's target may be a URL.
    if len(stray) > allowed:
        raise InputError("A database's URL goes after --memory.")


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(record.msg.render("shell") if isinstance(record.msg, Message) else record.getMessage())


class _Interrupted(BaseException):
    """Stands in for KeyboardInterrupt, which Typer would swallow without a word."""


def _interrupt(number: int, frame: object) -> NoReturn:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # A second Ctrl-C does not wait for the clean-up.
    raise _Interrupted


def run(app: typer.Typer) -> None:
    _print_utf8()
    gc.set_threshold(20_000, 10, 20)  # Thousands of calls in flight would set the collector off all the time.
    log = logging.getLogger("mentee")
    log.addHandler(_Notices())
    log.setLevel(logging.INFO)
    log.propagate = False  # A library may give the root logger a handler, which would repeat each line.
    signal.signal(signal.SIGINT, _interrupt)
    signal.signal(signal.SIGTERM, _interrupt)
    try:
        try:
            app(tidied(sys.argv[1:]), prog_name="mentee")
        finally:
            sys.stdout.flush()
    except MenteeError as error:
        notice(f"Error: {error.render('shell')}")
        sys.exit(BAD_INPUT if isinstance(error, InputError) else FAILED)
    except _Interrupted:
        notice("Stopped. Finished work is saved: run the same command again to continue.")
        sys.exit(INTERRUPTED)
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            notice(f"Error: {error}. Put that right and run again.")
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Or Python would try the broken output again at exit.
        sys.exit(FAILED)


def partly_done(what: str, can_retry: bool) -> NoReturn:
    advice = "Running again will not help, unless you change the input, the model or its settings."
    if can_retry:
        advice = "Running again will help, and pays only for what is left."
    notice(f"Partly done: {what}. {advice}")
    raise typer.Exit(PARTLY_DONE)


def _print_utf8() -> None:
    """Print UTF-8, whatever the locale says."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="replace")
