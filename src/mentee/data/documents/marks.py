"""Keeps in plain text what only a document's looks say: a ticked box, an exponent, a struck-out price.

A reader encloses each such stretch in reserved characters, which pass through tables, headings and notes
like any text. `spelled_out` then joins neighbouring stretches and writes them as a person would type them.
"""

import re

# Unicode sets these aside for a program's own use.
STRUCK, RAISED, LOWERED = ("\ufdd0", "\ufdd1"), ("\ufdd2", "\ufdd3"), ("\ufdd4", "\ufdd5")

_NO_EXPONENT = re.compile(r"st|nd|rd|th|\W*|\[.*\]")


def box(is_ticked: bool) -> str:
    return "☒" if is_ticked else "☐"


def enclosed(text: str, mark: tuple[str, str]) -> str:
    return f"{mark[0]}{text}{mark[1]}"


def spelled_out(text: str) -> str:
    """Write out the marks. STRUCK must have been applied last, so that it encloses the others."""
    for start, end in (STRUCK, RAISED, LOWERED):
        text = re.sub(rf"{end}(\s*){start}", r"\1", text)
    for (start, end), spell in ((RAISED, _raised), (LOWERED, _lowered), (STRUCK, _struck)):
        text = re.sub(rf"{start}(\s*+)([^{start}{end}]*[^\s{start}{end}])(\s*){end}", spell, text)
        text = text.replace(start, "").replace(end, "")
    return text


def _struck(found: re.Match[str]) -> str:
    return found.expand(r"\1~~\2~~\3")


def _raised(found: re.Match[str]) -> str:
    return found[0] if _NO_EXPONENT.fullmatch(found[2]) else _after("^", found)


def _lowered(found: re.Match[str]) -> str:
    """CO2 is searched for as it stands, but the 2 under 101 must not make it 1012."""
    return _after("_", found) if found.string[found.start() - 1].isdigit() else found[0]


def _after(sign: str, found: re.Match[str]) -> str:
    runs_on = not found[3] and found.string[found.end() : found.end() + 1].isalnum()
    is_plain = re.fullmatch(r"[-−+]?\w+|\(.*\)", found[2]) and not runs_on
    return found.expand(rf"\1{sign}\2\3" if is_plain else rf"\1{sign}(\2)\3")
