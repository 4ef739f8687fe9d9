"""Messages name what the reader can type: arguments and methods in Python, flags and commands in a shell."""

import json

_is_command_line = False


def use_command_line_words() -> None:
    """Called once, by the process that the `mentee` command starts."""
    global _is_command_line
    _is_command_line = True


def worded(python: str, command_line: str) -> str:
    return command_line if _is_command_line else python


def argument(name: str, value: str | None = None) -> str:
    """An argument that has the same name on both sides, such as `kind="tags"` and `--kind tags`."""
    flag = "--" + name.replace("_", "-")
    if value is None:
        return worded(f"{name}=", flag)
    return worded(f"{name}={json.dumps(value, ensure_ascii=False)}", f"{flag} {value}")
