"""Compares a text with its file in `recorded/`. With REFRESH_RECORDINGS=1 it writes the file instead."""

import os
import re
from pathlib import Path

import pytest

FOLDER = Path(__file__).parent / "recorded"
FIGURE = re.compile(r"\d+\.\d+")
HINT = "If the change is meant, run this test with REFRESH_RECORDINGS=1 and read the diff."


def assert_recorded(name, text, tolerance=None):
    """With a tolerance, each decimal figure may be off by that much."""
    path = FOLDER / name
    if os.environ.get("REFRESH_RECORDINGS"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    recorded = path.read_text(encoding="utf-8")
    if tolerance is None:
        assert text == recorded, HINT
        return
    assert FIGURE.sub("#", text) == FIGURE.sub("#", recorded), HINT
    for line, recorded_line in zip(text.splitlines(), recorded.splitlines(), strict=True):
        assert _figures(line) == pytest.approx(_figures(recorded_line), abs=tolerance), f"{line}\n{HINT}"


def _figures(line):
    return list(map(float, FIGURE.findall(line)))
