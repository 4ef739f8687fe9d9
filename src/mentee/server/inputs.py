"""Inputs from clients that can send only a text."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from mentee.example import Example
from mentee.task import Task


def example_from_text(task: Task, text: str, metadata: Mapping[str, Any]) -> Example:
    """A JSON object stands for fields or options only if the task has some. Otherwise it is a text."""
    with suppress(ValueError, RecursionError):
        has_structure = task.kind == "options" or len(task.settings.input_columns) > 1
        fields = json.loads(text) if has_structure else None
        if isinstance(fields, dict):
            options = fields.pop("options", None)
            return Example(fields.get("input", fields), options=options, metadata=metadata)
    return Example(text, metadata=metadata)
