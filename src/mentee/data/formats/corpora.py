"""Labelled texts that are no table: fastText's and CoNLL's lines, Rasa's data, and folders of labels."""

import csv
import re
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from mentee.data.documents.documents import is_document
from mentee.data.formats.entities import BIO_TAG, are_bio_tags
from mentee.data.tables.source import MAX_ROW_CHARACTERS, Source
from mentee.data.tables.table import Row
from mentee.errors import InputError
from mentee.messages import notify
from mentee.util.text import counted, excerpt

_MAX_YAML_CHARACTERS = 20_000_000
_START_BYTES = 1_000_000
_FASTTEXT_LABEL = re.compile(r"(?<!\S)__label__([^\s,]+)(?:\s*,(?=\s))?")
# doccano writes each line as a cell of a CSV file, and begins one that has no label with a space.
_FROM_DOCCANO = re.compile(r'(?:"? (?s:.*?)\n)?"?__label__')
_RASA_ENTITY = re.compile(r"\[([^\[\]]*)\](?:\([^()]*\)|\{[^{}]*\}|\[\{[^\[\]]*\}\])")
_TEXT_SUFFIXES = (".txt", ".text", ".md", ".eml", "")


class Corpus:
    has_header = False

    def __init__(self, name: str, title: str, rows: Callable[[], Iterator[Row]]) -> None:
        self.name, self.title, self._rows = name, title, rows
        first = next(rows(), None)
        if first is None:
            raise InputError(f"{name} looks like {title}, but holds no examples.", "Add at least one.")
        self.columns = list(first.cells)

    def rows(self) -> Iterator[Row]:
        return self._rows()


def corpus_in(source: Source) -> Corpus | None:
    start = source.start().lstrip()
    if _FASTTEXT_LABEL.search(start.partition("\n")[0]) or _FROM_DOCCANO.match(source.start(_START_BYTES)):
        return _fasttext(source)
    words = [line.split() for line in start.splitlines()[:-1] if line.strip() and not line.startswith("# ")]
    if all(len(fields) > 1 for fields in words) and are_bio_tags([fields[-1] for fields in words]):
        return Corpus(source.name, "CoNLL's format", lambda: _conll(source))
    if start.startswith(("#", "<!--")) and re.search(r"^## intent:", start, re.M):
        return Corpus(source.name, "Rasa's training data", lambda: _rasa_markdown(source))
    if source.suffix in (".yml", ".yaml") or re.search(r"^nlu:\s*\n\s*(#.*\s*)*- ", start, re.M):
        rows = list(_rasa_yaml(source))
        return Corpus(source.name, "Rasa's training data", rows.__iter__)
    return None


def is_folder_of_labels(folder: Path) -> bool:
    return any(path.suffix.lower() in _TEXT_SUFFIXES and path.parent != folder for path in _files_in(folder))


def holds_only_labelled_texts(folder: Path) -> bool:
    """Whether `folder_of_labels` would read every document in it."""
    documents = [
        path for path in _files_in(folder) if is_document(path) or path.suffix.lower() in _TEXT_SUFFIXES
    ]
    return bool(documents) and all(
        path.suffix.lower() in _TEXT_SUFFIXES and path.parent.parent == folder for path in documents
    )


def folder_of_labels(folder: Path, encoding: str | None) -> Corpus:
    found = _files_in(folder)
    texts = [path for path in found if path.suffix.lower() in _TEXT_SUFFIXES and path.parent != folder]
    if not texts:
        raise InputError(
            f"{folder} is a folder, with no folder of text files for each label.", "Name a file."
        )
    deeper = next((path for path in texts if path.parent.parent != folder), None)
    if deeper:
        raise InputError(
            f"{folder} has folders within folders, so the labels are unclear.",
            f"Name the folder that holds a folder for each label, such as {deeper.parent.parent}.",
        )
    if len(found) > len(texts):
        notify(
            f"Leaving out {counted(len(found) - len(texts), 'file')} of {folder}. Only text files in its "
            "folders are read."
        )

    rows = []
    for path in texts:
        name, text = (
            path.relative_to(folder).as_posix(),
            Source(path, encoding=encoding).text(MAX_ROW_CHARACTERS),
        )
        rows.append(Row(name, {"id": name, "text": text.strip(), "label": path.parent.name}))
    return Corpus(str(folder), "a folder for each label", rows.__iter__)


def _files_in(folder: Path) -> list[Path]:
    """List the files under a folder, without hidden ones and links."""
    visible = (
        path
        for path in folder.rglob("*")
        if not re.search(r"(^|/)(\.|__)", path.relative_to(folder).as_posix())
    )
    return sorted(path for path in visible if path.is_file() and not path.is_symlink())


def _fasttext(source: Source) -> Corpus:
    is_quoted = bool(_FROM_DOCCANO.match(source.start(_START_BYTES))) and any(
        line.startswith(('"__label__', '" ')) for line in source.lines()
    )

    def lines() -> Iterator[tuple[int, str]]:
        if not is_quoted:
            yield from enumerate(source.lines(), 1)
            return
        csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_CHARACTERS))
        reader = csv.reader(source.lines(), strict=True)
        try:
            yield from ((reader.line_num, ",".join(cells)) for cells in reader)
        except csv.Error as error:
            raise source.error(reader.line_num, f"a quote is amiss ({error})", "Correct it.") from None

    has_tags = any(len(_FASTTEXT_LABEL.findall(line)) > 1 for _, line in lines())

    def rows() -> Iterator[Row]:
        for number, whole in lines():
            line = whole.partition(" __comment__")[0]
            labels = _FASTTEXT_LABEL.findall(line)
            if line.strip():
                label = (labels if has_tags else labels[0]) if labels else None
                yield Row(f"line {number}", {"text": _FASTTEXT_LABEL.sub("", line).strip(), "label": label})

    return Corpus(source.name, "fastText's format", rows)


def _conll(source: Source) -> Iterator[Row]:
    """Read a word and its tag from each line, with a blank line after each sentence."""
    lines = ((number, line.split()) for number, line in enumerate(source.lines(), 1))
    for _, group in groupby(lines, key=lambda line: bool(line[1])):
        words = [
            (number, fields)
            for number, fields in group
            if fields and fields[0] != "-DOCSTART-" and (fields[0] != "#" or BIO_TAG.fullmatch(fields[-1]))
        ]
        if words:
            tokens, tags = ([fields[at] for _, fields in words] for at in (0, -1))
            yield Row(f"line {words[0][0]}", {"tokens": tokens, "ner_tags": tags})


def _rasa_yaml(source: Source) -> Iterator[Row]:
    import yaml

    try:  # This loader builds only texts, lists and dicts, so an intent called `no` stays a text.
        document = yaml.load(source.text(_MAX_YAML_CHARACTERS), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"{source.name} is not valid YAML ({excerpt(error, 200)}).", "Correct it.") from None
    entries = document.get("nlu") if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise InputError(
            f"{source.name} has no 'nlu' list, as Rasa's data has.", "Save it as CSV or JSON Lines."
        )
    distinct = {id(entry): entry for entry in entries if isinstance(entry, dict)}  # Aliases could repeat one.
    for entry in distinct.values():
        if isinstance(entry.get("intent"), str):
            yield from (_rasa_row(text, entry["intent"]) for text in _rasa_texts(entry.get("examples")))


def _rasa_texts(examples: Any) -> list[str]:
    if isinstance(examples, str):
        return re.findall(r"^[ \t]*- (.*)", examples, re.M)
    items = examples if isinstance(examples, list) else []
    texts = (item.get("text") if isinstance(item, dict) else item for item in items)
    return [text for text in texts if isinstance(text, str)]


def _rasa_markdown(source: Source) -> Iterator[Row]:
    intent = None
    for line in map(str.strip, source.lines()):
        if line.startswith("##"):
            intent = line.partition(":")[2].strip() if line.startswith("## intent:") else None
        elif intent and line.startswith(("- ", "* ", "+ ")):
            yield _rasa_row(line[2:], intent)


def _rasa_row(text: str, intent: str) -> Row:
    return Row(f"intent {excerpt(intent)}", {"text": _RASA_ENTITY.sub(r"\1", text).strip(), "label": intent})
