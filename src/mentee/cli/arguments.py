"""What must be done to the arguments before Typer sees them."""

import re
from collections.abc import Sequence

from mentee.errors import InputError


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
