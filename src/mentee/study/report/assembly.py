"""Puts a report together from runs on disk. It needs no model and no network."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from mentee.errors import InputError
from mentee.reports.table import MISSING, Report, Section
from mentee.study.export_tree import ExportTree, run_or_tree
from mentee.study.plan import EXPERIMENTS
from mentee.study.report import figures
from mentee.study.report.drawing import charts_of
from mentee.study.report.sections import SECTIONS, has_ours
from mentee.study.results import Cell
from mentee.study.run_folder import SHIPPED, RunFolder
from mentee.util.text import counted

_ILLUSTRATION = (
    "These are the runs that ship with mentee. The main experiment is on granite-3.3-2b, the default model. "
    "The other four are on the much smaller SmolLM2-360M, with TREC's questions. They are not a replication "
    "of the paper: the models, splits and samples differ. On 50 questions an accuracy is good to about 13 "
    "points either way, and on 25 to about 19."
)
_PAPER = (
    "Figures marked (paper) are those of Hassell et al., arXiv 2510.19897. They come from other splits, "
    "prompts and embeddings, so they show the size of an effect and cannot be compared cell by cell."
)
_OURS = "The strategies no_llm, probe and auto are ours. They are not in the paper."


def assemble(runs: Sequence[str], root: Path, sections: Sequence[str], paper: bool) -> Report:
    """A section written as NAME=RUN is read from that run alone."""
    chosen = [section.partition("=")[::2] for section in sections or SECTIONS]
    if unknown := [name for name, _ in chosen if name not in SECTIONS]:
        raise InputError(f"There is no section '{unknown[0]}'.", f"Choose from: {', '.join(SECTIONS)}.")
    read: dict[tuple[str, ...], figures.Figures] = {}
    preface: list[str] = []
    made = []
    for name, section_run in chosen:
        names = (section_run,) if section_run else tuple(runs)
        if not names:  # Each shipped run is read alone, since a mean over both would describe neither.
            names = (str(SHIPPED / ("ablations" if name in EXPERIMENTS else "main")),)
            if _ILLUSTRATION not in preface:
                preface.append(_ILLUSTRATION)
        if names not in read:
            folders = [run_or_tree(run, root / "runs") for run in names]
            cells = _merged(folders)
            read[names] = figures.of_cells(cells)
            preface += _describe(folders, cells)
        sources = [read[names]]
        if paper:
            sources.append(figures.of_paper())
        outline = SECTIONS[name]
        tables = [table for table in outline.tables(sources) if table.rows]
        note = outline.note + (f" From the run {section_run}." if section_run else "")
        made.append(Section(name, outline.title, note, tables, charts_of(name, sources)))
    if any(map(has_ours, read.values())):
        preface.append(_OURS)
    if paper:
        preface.append(_PAPER)
    preface.append(f"A dash ({MISSING}) is a figure that is missing.")
    return Report("Learning from critiques: study report", preface, made)


def _merged(folders: Sequence[RunFolder | ExportTree]) -> list[Cell]:
    """Where runs overlap, the later one's finished answers win."""
    cells: dict[tuple[str, str, int], Cell] = {}
    for cell in (cell for folder in folders for cell in folder.cells()):
        key = (cell.model, cell.split, cell.repeat)
        cells[key] = cell.over(cells.get(key))
    return list(cells.values())


def _questions(cells: Sequence[Cell]) -> str:
    """Models are named only if they were asked different questions."""
    models = sorted({cell.model for cell in cells})
    sizes = {model: _sizes([cell for cell in cells if cell.model == model]) for model in models}
    if len(set(sizes.values())) <= 1:
        return f"Training and test questions: {_sizes(cells) or 'none yet'}."
    return " ".join(f"Training and test questions of {model}: {sizes[model]}." for model in models)


def _sizes(cells: Sequence[Cell]) -> str:
    splits: dict[str, dict[str, Cell]] = defaultdict(dict)
    for cell in cells:
        splits[cell.dataset][cell.split] = cell
    sizes = []
    for dataset, by_user in sorted(splits.items()):
        train = sum(cell.train for cell in by_user.values())
        test = sum(cell.test for cell in by_user.values())
        users = f" over {len(by_user)} users" if len(by_user) > 1 else ""
        sizes.append(f"{dataset} {train:,}/{test:,}{users}")
    return "; ".join(sizes)


def _describe(folders: Sequence[RunFolder | ExportTree], cells: Sequence[Cell]) -> Iterator[str]:
    records = [folder.record() for folder in folders if isinstance(folder, RunFolder)]
    stated = records[-1].settings if records else {}
    settings = [
        f"{name.replace('_', ' ')} {value}"
        for name, value in stated.items()
        if value is not None and name not in ("first_answers", "limit", "train_limit")
    ]
    repeats = max((cell.repeat for cell in cells), default=1)
    if repeats > 1:
        settings.append(f"{repeats} repeats")
    questions = _questions(cells)
    yield f"{questions} Settings: {', '.join(settings)}." if settings else questions
    for folder in folders:
        if isinstance(folder, ExportTree):
            yield f"The answers in {folder.path} were scored from its CSV files, which record no settings."
    if not all(record.agrees_with(records[-1]) for record in records):
        yield "These runs differ in settings, prompts, data or models. Compare across them with care."
    failed = sum(len(tally.outcomes) - tally.scored for cell in cells for tally in cell.answers.values())
    if failed:
        yield f"Missing from these figures: {counted(failed, 'answer')} that failed or never ran."
