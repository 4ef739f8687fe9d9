"""Finds JSON and sentences in a reply, however the model wrapped them."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

from mentee.core.prompts import INVISIBLE_BREAK
from mentee.util.text import excerpt, storable

_DECODER = json.JSONDecoder(strict=False)


class Unusable(Exception):
    """Says why a reply holds no answer."""


def json_objects(text: str) -> Iterator[dict[str, Any]]:
    """The outermost JSON objects in a text, with their keys in lower case."""
    end = 0
    for start in islice(re.finditer(r'\{\s*"', text), 200):
        if start.start() >= end:
            try:
                found, end = _DECODER.raw_decode(text, start.start())
            except (ValueError, RecursionError):
                continue
            yield {key.lower(): value for key, value in found.items()}


def sentence(value: Any, longest: int) -> str:
    return excerpt(storable(value).replace(INVISIBLE_BREAK, ""), longest) if isinstance(value, str) else ""
