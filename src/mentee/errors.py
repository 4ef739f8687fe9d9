"""Every error that mentee raises on purpose. Each message names the cause and the next step."""

import sys

from mentee.messages import Fix, Message, Surface


class MenteeError(Exception):
    """The root of all mentee's errors. `str()` words it for Python, and `render` for any surface."""

    def __init__(self, cause: str, fix: Fix | str = "") -> None:
        super().__init__(cause, fix)
        self.cause, self.fix = cause, fix

    @property
    def message(self) -> Message:
        return Message(self.cause, self.fix)

    def render(self, surface: Surface) -> str:
        return self.message.render(surface)

    def __str__(self) -> str:
        return str(self.message)


class InputError(MenteeError):
    """A file, argument or setting cannot be used. Nothing was changed."""


class NotFound(InputError):
    """There is no such memory, task, lesson or job."""


class Stale(InputError):
    """A write was made from a view of the task that another change has outdated."""


class StoreError(MenteeError):
    """The memory or the cache folder cannot be read or written."""


class ModelError(MenteeError):
    """A model or embedder cannot serve this run: a refused key, a retired model, no connection."""


def missing_extra(feature: str, extra: str) -> InputError:
    # This interpreter's pip finds mentee installed, from wherever it came, and only adds the extra.
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return InputError(f"{feature} needs an extra.", f'Run: {python} -m pip install "mentee[{extra}]"')
