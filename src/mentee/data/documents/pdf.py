"""Reads a PDF with PDFium: its text, what was typed into it, and which of its pages hold no usable text."""

import ctypes
import re
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pypdfium2
import pypdfium2.raw as pdfium
from numpy.typing import NDArray

from mentee.data.documents.limits import MAX_CHARACTERS, MAX_PAGES, STAMP_CHARACTERS, check_limit
from mentee.data.documents.marks import RAISED, STRUCK, box, enclosed, spelled_out
from mentee.data.documents.outline import Document, Section, as_passages, title_of
from mentee.errors import InputError
from mentee.util.text import excerpt

Box = tuple[float, float, float, float]
"""Left, bottom, right and top."""

_PICTURE, _GARBLED = "no text but a picture", "garbled text"
_NO_LETTER = re.compile("[\x00\x01\x03-\x08\x0e-\x1f\x7f-\x9f\ue000-\uf8ff\ufffd]")
_MAY_BE_EXPONENT = re.compile(r"(?<=[\w)])(\s*)([-−+]?\d+)")
_BOXES = (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)


def read_pdf(path: Path) -> Document:
    passages: list[Section] = []
    unread: dict[str, list[str]] = {}
    filled = characters = 0
    with closing(pypdfium2.PdfDocument(path)) as document:
        check_limit(len(document), MAX_PAGES, "pages")
        if document.get_formtype() == pdfium.FORMTYPE_XFA_FULL:
            raise InputError("is an XFA form, which only Adobe's programs show.", "Print it to a new PDF.")
        document.init_forms()
        for page in document:
            with closing(page):
                characters += page.get_textpage().count_chars()
            check_limit(characters, MAX_CHARACTERS, "characters")
        for number, page in enumerate(document, 1):
            with closing(page):
                reader = _Page(page)
                fault = reader.fault()
                text = "" if fault == _GARBLED else reader.text()
            if fault:
                unread.setdefault(fault, []).append(str(number))
            filled += bool(fault or text.strip())
            passages += as_passages(title_of(path), [text], f"page {number}")
    named = "; ".join(
        f"{'pages' if len(pages) > 1 else 'page'} {excerpt(', '.join(pages), 200)} with {fault}"
        for fault, pages in unread.items()
    )
    if 2 * sum(map(len, unread.values())) > filled:
        raise InputError(f"is mostly unreadable: {named}.", "Run it through OCR.")
    return Document(passages, named)


class _Page:
    def __init__(self, page: Any) -> None:
        self._page, self._text = page, page.get_textpage()
        codes = (pdfium.FPDFText_GetUnicode(self._text.raw, at) for at in range(self._text.count_chars()))
        self._characters = "".join(map(chr, codes))
        self._drawings = list(page.get_objects([pdfium.FPDF_PAGEOBJ_IMAGE, pdfium.FPDF_PAGEOBJ_PATH]))

    def fault(self) -> str | None:
        shown = [at for at, character in enumerate(self._characters) if not character.isspace()]
        sample = shown[:: len(shown) // 200 + 1]
        unknown = sum(
            bool(_NO_LETTER.match(self._characters[at]))
            or pdfium.FPDFText_HasUnicodeMapError(self._text.raw, at) == 1
            for at in sample
        )
        if 3 * unknown > len(sample):
            return _GARBLED
        images = [_bounds(image) for image in self._drawings if image.type == pdfium.FPDF_PAGEOBJ_IMAGE]
        covered = sum((right - left) * (top - bottom) for left, bottom, right, top in images)
        is_scan = len(shown) < STAMP_CHARACTERS and 2 * covered > np.prod(self._page.get_size())
        # Letters that were turned into outlines are many drawings, where a blank page may have a rule.
        return _PICTURE if is_scan or (not shown and (images or len(self._drawings) > 10)) else None

    def text(self) -> str:
        pieces = list(self._characters)
        for found in _MAY_BE_EXPONENT.finditer(self._characters):
            base, first = found.start() - 1, found.start(2)
            for at in range(first, found.end()):
                if not self._is_raised(at, base):
                    base = at
                    continue
                pieces[at] = enclosed(pieces[at], RAISED)
                if at == first:  # PDFium may have taken the step up for a space or a new line.
                    pieces[base + 1 : first] = [""] * len(found[1])
        entries, struck = self._annotations()
        for at in {at for area in (*struck, *self._rules()) for at in self._crossed_by(area)}:
            pieces[at] = enclosed(pieces[at], STRUCK)
        before = [""] * (len(pieces) + 1)
        for area, text in sorted(entries, key=lambda entry: (-round(entry[0][3] / 6), entry[0][0])):
            before[self._place_of(area)] += f" {text} "
        text = "".join(map(str.__add__, before, [*pieces, ""]))
        text = text.replace("\x02", "-")  # How PDFium gives a hyphen at the end of a line.
        return spelled_out(text.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))

    @cached_property
    def _boxes(self) -> NDArray[np.float64]:
        """A row for each of the four edges, with a column for each character. White space lies nowhere."""
        boxes = [
            (np.nan,) * 4 if character.isspace() else self._text.get_charbox(at, loose=True)
            for at, character in enumerate(self._characters)
        ]
        return np.array(boxes).reshape(-1, 4).T

    def _is_raised(self, at: int, base: int) -> bool:
        left, bottom, _, top = self._text.get_charbox(at, loose=True)
        base_left, base_bottom, _, base_top = self._text.get_charbox(base, loose=True)
        size = base_top - base_bottom
        is_smaller, is_next = top - bottom < 0.9 * size, 0 < left - base_left < 3 * size
        return bool(is_smaller and is_next and 0.2 * size < bottom - base_bottom < size)

    def _rules(self) -> Iterator[Box]:
        """Yield the level lines that touch text. Word processors strike text out by drawing one."""
        for left, bottom, right, top in map(_bounds, self._drawings):
            is_line = top - bottom < 2.5 < right - left
            if is_line and self._text.get_text_bounded(left, bottom, right, top).strip():
                yield left, bottom, right, top

    def _crossed_by(self, area: Box) -> list[int]:
        """Return the characters through whose middle the middle of an area runs."""
        left, bottom, right, top = self._boxes
        across, height = (left + right) / 2, ((area[1] + area[3]) / 2 - bottom) / (top - bottom + 1e-6)
        is_crossed = (area[0] < across) & (across < area[2]) & (height > 0.32) & (height < 0.68)
        return [int(at) for at in np.flatnonzero(is_crossed)]

    def _place_of(self, area: Box) -> int:
        """Return where in the text an entry belongs: among the words on its line, or after those above."""
        left, bottom, right, top = self._boxes
        middle = (bottom + top) / 2
        on_line = (area[1] < middle) & (middle < area[3])
        earlier = on_line & ((left + right) / 2 < area[0])
        if on_line.any() and not earlier.any():
            return int(on_line.argmax())
        if not earlier.any():
            earlier = (middle >= area[3]) & (left < area[2])
        if not earlier.any():
            return 0
        nearest_line = earlier & (middle < middle[earlier].min() + 5)
        return int(np.where(nearest_line, right, -np.inf).argmax()) + 1

    def _annotations(self) -> tuple[list[tuple[Box, str]], list[Box]]:
        """Return the fields and typed notes with their texts, and the areas that are struck out."""
        entries, struck = [], []
        area, quad = pdfium.FS_RECTF(), pdfium.FS_QUADPOINTSF()
        for at in range(pdfium.FPDFPage_GetAnnotCount(self._page.raw)):
            annotation = pdfium.FPDFPage_GetAnnot(self._page.raw, at)
            is_hidden = pdfium.FPDFAnnot_GetFlags(annotation) & pdfium.FPDF_ANNOT_FLAG_HIDDEN
            kind = None if is_hidden else pdfium.FPDFAnnot_GetSubtype(annotation)
            if kind == pdfium.FPDF_ANNOT_STRIKEOUT:
                for line in range(pdfium.FPDFAnnot_CountAttachmentPoints(annotation)):
                    pdfium.FPDFAnnot_GetAttachmentPoints(annotation, line, quad)
                    struck.append((quad.x1, quad.y3, quad.x2, quad.y1))
            elif text := self._entry(annotation, kind):
                pdfium.FPDFAnnot_GetRect(annotation, area)
                bottom, top = sorted((area.bottom, area.top))
                entries.append(((area.left, bottom, area.right, top), text))
            pdfium.FPDFPage_CloseAnnot(annotation)
        return entries, struck

    def _entry(self, annotation: Any, kind: int | None) -> str:
        """Return what was typed or ticked. A field's name goes with it, unless that is a mere code."""
        if kind == pdfium.FPDF_ANNOT_FREETEXT:
            return _string(pdfium.FPDFAnnot_GetStringValue, annotation, b"Contents")
        if kind != pdfium.FPDF_ANNOT_WIDGET:
            return ""
        if not self._page.formenv:  # Merging PDFs often keeps the fields, and loses the form.
            value = _string(pdfium.FPDFAnnot_GetStringValue, annotation, b"V")
            state = _string(pdfium.FPDFAnnot_GetStringValue, annotation, b"AS")
            return box(state != "Off") if state else value
        field = self._page.formenv, annotation
        if pdfium.FPDFAnnot_GetFormFieldType(*field) in _BOXES:
            return box(bool(pdfium.FPDFAnnot_IsChecked(*field)))
        value = _string(pdfium.FPDFAnnot_GetFormFieldValue, *field)
        name = _string(pdfium.FPDFAnnot_GetFormFieldName, *field)
        return f"[{name}: {value}]" if value and re.fullmatch(r"[^\d\[]+", name) else value


def _bounds(drawing: Any) -> Box:
    """Return a drawing's box on the page. PDFium gives it within the form object that holds it."""
    bounds: Box = drawing.get_bounds()
    while drawing := drawing.container:
        bounds = drawing.get_matrix().on_rect(*bounds)
    return bounds


def _string(get: Callable[..., int], *arguments: object) -> str:
    size = get(*arguments, None, 0)
    buffer = (ctypes.c_ushort * (size // 2))()
    get(*arguments, buffer, size)
    return bytes(buffer).decode("utf-16-le", "replace").rstrip("\0")
