"""Compares a text with its file in `recorded/`. With REFRESH_RECORDINGS=1 it writes the file instead."""

import difflib
import os
import re
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "recorded"
FIGURE = re.compile(r"\d+\.\d+")
HINT = "If the change is meant, run this test with REFRESH_RECORDINGS=1 and commit the file."


def assert_recorded(name, text, tolerance=0):
    """Each decimal figure may be off by the tolerance."""
    path = FOLDER / name
    if os.environ.get("REFRESH_RECORDINGS"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    recorded = path.read_text(encoding="utf-8")
    is_alike = FIGURE.sub("#", text) == FIGURE.sub("#", recorded)
    if not is_alike or _figures(text) != pytest.approx(_figures(recorded), rel=0, abs=tolerance):
        diff = difflib.unified_diff(recorded.splitlines(), text.splitlines(), name, "now", n=1, lineterm="")
        pytest.fail("\n".join([*diff, HINT]), pytrace=False)


def _figures(text):
    return list(map(float, FIGURE.findall(text)))
