"""The notices that the command line would print, gathered for the request that caused them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from mentee.messages import Message
from mentee.server.wording import for_clients

_gathered: ContextVar[list[str] | None] = ContextVar("notices", default=None)


class Diverting(logging.Filter):
    """Notices may quote the user's text, so they go to the client and stay out of the server's log."""

    def filter(self, record: logging.LogRecord) -> bool:
        notices = _gathered.get()
        if notices is not None:
            said = record.msg.render("client") if isinstance(record.msg, Message) else record.getMessage()
            notices.append(for_clients(said))
        return notices is None


@contextmanager
def gathering() -> Iterator[list[str]]:
    notices: list[str] = []
    token = _gathered.set(notices)
    try:
        yield notices
    finally:
        _gathered.reset(token)
