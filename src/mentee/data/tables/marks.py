"""The apostrophe that keeps a spreadsheet from running a CSV file's cell as a formula.

Writing and reading go by the same rule, so a text reads back as it was.
"""

import re
from collections.abc import Collection

_SIGN = re.compile(r"\s*[=+\-@]")
# An amount such as -5, -1,234.50, -£5 or +12%, or a dash that stands for none.
_AMOUNT = re.compile(r" *[+-]([$£€¥]?[.,]?\d++([.,' \u00a0]\d++)*+([eE][+-]?\d+)?( ?[%$£€¥])?)? *")
# A function that is called, a link to a program (cmd|' /C calc'!A0), or one to another sheet or file.
_REACHES_OUT = re.compile(r"[^\W\d]\d*+\(|^[^|]*+\|[^!]*+!|['\]]\w{0,31}!\S|\w!\$?[a-z]{1,3}\$?\d", re.I)
_OPERAND = r'(?:[\s(+\-@]|[a-z]++\s++\()*+(?:\$?[a-z]{1,3}\$?\d++|[\d.]++(?:e[+-]?\d++)?|"[^"]*+")[\s)%]*+'
_SUM = re.compile(rf"{_OPERAND}(?:[-+*/^&:<>=,;]++{_OPERAND})*+", re.I)
_OF_ANSWERS = re.compile(r"(mentee_)*prediction(_.*)?")


def marked(text: str, is_ours: bool) -> str:
    """Return a text as a CSV file holds it. One that looks marked gains another, or it would lose its own."""
    return f"'{text}" if needs_mark(text.lstrip("'"), is_ours) else text


def unmarked(cell: str, is_ours: bool) -> str:
    return cell[1:] if cell[:1] == "'" and needs_mark(cell.lstrip("'"), is_ours) else cell


def needs_mark(text: str, is_ours: bool) -> bool:
    """Whether a spreadsheet could run the text or, if we wrote it, could take it for anything but text.

    So `@ann thanks` and `- no sound` need a mark as answers, and none as cells of the user's.
    """
    sign = _SIGN.match(text)
    if not sign or _AMOUNT.fullmatch(text):
        return False
    return is_ours or sign[0].endswith("=") or bool(_REACHES_OUT.search(text) or _SUM.fullmatch(text))


def answer_columns(columns: Collection[str]) -> set[str]:
    """Return the columns that we fill, in a file that was labelled or in the rows of an evaluation."""
    if {"strategy", "truth", "label"} <= set(columns):
        return {"truth", "label"}
    return set(filter(_OF_ANSWERS.fullmatch, columns))
