"""A report as text, JSON, Markdown, CSV, LaTeX or one HTML page, and results as a notebook shows them."""

import csv
import io
import json
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import jinja2
from rich.cells import cell_len

from mentee.data.tables.marks import marked
from mentee.errors import InputError
from mentee.example import field_text
from mentee.reports.table import Report, Table

NOTHING = "Missing: no figures for this section."

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "–": "--"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


def as_terminal(report: Report) -> str:
    blocks = [report.title, *(textwrap.fill(text, 100) for text in report.preface)]
    for section in report.sections:
        heading = f"{section.title} ({section.name})"
        blocks.append(f"\n{heading}\n{'=' * len(heading)}\n{textwrap.fill(section.note, 100)}")
        blocks += [f"{table.title}\n{aligned(table)}".strip() for table in section.tables] or [NOTHING]
    return "\n\n".join(blocks) + "\n"


def aligned(table: Table) -> str:
    lines = [[column.heading for column in table.columns], *table.texts]
    widths = [max(map(cell_len, cells)) for cells in zip(*lines, strict=True)]

    def padded(line: list[str]) -> Iterator[str]:
        for text, width, column in zip(line, widths, table.columns, strict=True):
            gap = " " * (width - cell_len(text))
            yield text + gap if column.format is None else gap + text

    return "\n".join("  ".join(padded(line)).rstrip() for line in lines)


def as_json(report: Report) -> str:
    def rows(table: Table) -> list[dict[str, object]]:
        names = [column.name for column in table.columns]
        return [dict(zip(names, row, strict=True)) for row in table.rows]

    sections = {
        section.name: {
            "note": section.note,
            "tables": [{"title": table.title, "rows": rows(table)} for table in section.tables],
        }
        for section in report.sections
    }
    return json.dumps({"notes": report.preface, "sections": sections}, ensure_ascii=False) + "\n"


def as_markdown(report: Report) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"[\\`*|<>\[\]$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(text.split()))

    blocks = [f"# {report.title}", *map(escaped, report.preface)]
    for section in report.sections:
        blocks += [f"## {section.title}", escaped(section.note), *([] if section.tables else [NOTHING])]
        for table in section.tables:
            rule = ["---" if column.format is None else "---:" for column in table.columns]
            lines = [[column.heading for column in table.columns], rule, *table.texts]
            blocks += [f"### {escaped(table.title)}"] if table.title else []
            blocks.append("\n".join(f"| {' | '.join(map(escaped, line))} |" for line in lines))
    return "\n\n".join(blocks) + "\n"


def as_csv(report: Report) -> str:
    """Write one value a line, unrounded, so that tables of any shape share one file."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(["section", "table", "row", "column", "value"])
    for section in report.sections:
        for table in section.tables:
            for row in table.rows:
                cells = list(zip(table.columns, row, strict=True))
                name = " / ".join(str(value) for column, value in cells if column.format is None)
                for column, value in cells:
                    if column.format is not None:
                        line = (section.name, table.title, name, column.name, value)
                        writer.writerow(marked(field_text(cell), is_ours=True) for cell in line)
    return stream.getvalue()


def as_latex(report: Report) -> str:
    def escaped(text: str) -> str:
        return "".join(_LATEX.get(character, character) for character in " ".join(text.split()))

    lines = [r"% Needs \usepackage{booktabs,longtable}", *(f"% {escaped(text)}" for text in report.preface)]
    for section in report.sections:
        lines += ["", rf"\subsection*{{{section.title}}}", escaped(section.note)]
        lines += [] if section.tables else [NOTHING]
        for table in section.tables:
            layout = "".join("l" if column.format is None else "r" for column in table.columns)
            head, *body = (
                " & ".join(map(escaped, line)) + r" \\"
                for line in ([column.heading for column in table.columns], *table.texts)
            )
            lines += [rf"{{\footnotesize\begin{{longtable}}{{{layout}}}"]
            lines += [rf"\caption{{{escaped(table.title or section.title)}}} \\", r"\toprule", head]
            lines += [r"\midrule\endhead", *body, r"\bottomrule", r"\end{longtable}}"]
    return "\n".join(lines) + "\n"


def render(template: str, **values: object) -> str:
    """Fill in a template of the page or its charts. Whatever goes in stays text."""
    return _environment().get_template(template).render(values)


@cache
def _environment() -> jinja2.Environment:
    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    return jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )


def as_html(report: Report) -> str:
    return render("page.html", report=report, nothing=NOTHING)


FORMATS: dict[str, Callable[[Report], str]] = {
    "terminal": as_terminal,
    "json": as_json,
    "markdown": as_markdown,
    "csv": as_csv,
    "latex": as_latex,
    "html": as_html,
}


def as_fragment(tables: Sequence[Table], notes: Sequence[str] = (), charts: Sequence[str] = ()) -> str:
    """HTML without a style of its own, so that the notebook's applies."""
    return render("fragment.html", tables=tables, notes=notes, charts=charts)


def as_frame(records: Sequence[Mapping[str, Any]]) -> Any:
    try:
        import pandas as pd  # type: ignore[import-untyped, unused-ignore]
    except ImportError:
        raise InputError("to_frame() needs pandas. Install it, or use to_dict().") from None
    return pd.DataFrame(list(records))
