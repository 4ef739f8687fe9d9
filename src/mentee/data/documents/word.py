"""Reads a Word document with Docling, after writing into its text what Docling would lose."""

import re
import zipfile
from pathlib import Path
from typing import Any

from docling.backend.msword_backend import MsWordDocumentBackend
from docling.datamodel.base_models import InputFormat
from docx.opc.constants import CONTENT_TYPE
from docx.opc.part import PartFactory, XmlPart
from docx.oxml.ns import nsmap, qn
from docx.oxml.parser import OxmlElement, register_element_cls
from docx.oxml.xmlchemy import BaseOxmlElement
from docx.text.run import Run
from lxml import etree

from mentee.data.documents.limits import MAX_BYTES, MAX_PARAGRAPHS, MAX_RUNS, MAX_WORD_XML_BYTES, check_limit
from mentee.data.documents.marks import LOWERED, RAISED, STRUCK, box, enclosed
from mentee.data.documents.outline import Block
from mentee.data.documents.structure import Structure, described

_ON = "[not(@w:val='0' or @w:val='false' or @w:val='off')]"
_MARKED = {
    RAISED: "w:vertAlign[@w:val='superscript']",
    LOWERED: "w:vertAlign[@w:val='subscript']",
    STRUCK: f"*[self::w:strike or self::w:dstrike]{_ON}",
}
_ICON = 914_400  # An inch.
_PICTURES = (
    f".//w:drawing[.//a:blip][not(*/wp:extent[@cx < {_ICON} or @cy < {_ICON}])]"
    " | .//*[local-name() = 'imagedata'][not(ancestor::*[local-name() = 'Fallback'])]"
)
_SYMBOLS = {
    "Wingdings": dict(zip("\x6f\x70\x71\x72\xa8\x78\xfd\xfe\xfb\xfc", "☐☐☐☐☐☒☒☑✗✓", strict=True)),
    "Wingdings 2": dict(zip("\x2a\xa3\x51\x53\x54\x52\x4f\x50", "☐☐☒☒☒☑✗✓", strict=True)),
}

# python-docx would keep notes as bytes, which could not be marked.
PartFactory.part_type_for |= {CONTENT_TYPE.WML_FOOTNOTES: XmlPart, CONTENT_TYPE.WML_ENDNOTES: XmlPart}
register_element_cls("w:footnotes", BaseOxmlElement)
register_element_cls("w:endnotes", BaseOxmlElement)


def read_word(path: Path) -> tuple[list[Block], int]:
    """Return the document's blocks, and how many pictures of its body are more than icons."""
    _check_size(path)
    backend = MsWordDocumentBackend(described(InputFormat.DOCX), path)
    backend.docx_to_pdf_converter_init = True  # Or it would look for LibreOffice, to draw shapes.
    word = backend.docx_obj
    parts = [part.element for part in word.part.package.iter_parts() if isinstance(part, XmlPart)]
    pictures = len(_select(word.element, _PICTURES))
    notes: dict[tuple[str, str], int] = {}
    for part in parts:
        etree.strip_elements(part, qn("a:blip"), "{*}imagedata", qn("w:del"), qn("w:moveFrom"))
        etree.strip_tags(part, qn("w:moveTo"))
        _spell_out_controls(part)
        _number_notes(part, notes)
        _mark_runs(part, word.styles.element)
    document = backend.convert()
    return list(Structure(document, knows_headers=False).blocks(document.body)), pictures


def _check_size(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        check_limit(sum(member.file_size for member in members), MAX_BYTES, "bytes when unpacked")
        texts = [member for member in members if member.filename.endswith(".xml")]
        check_limit(sum(text.file_size for text in texts), MAX_WORD_XML_BYTES, "bytes of XML when unpacked")
        xml = b"".join(map(archive.read, texts))
    check_limit(len(re.findall(rb"<w:p[ />]", xml)), MAX_PARAGRAPHS, "paragraphs")
    check_limit(len(re.findall(rb"<w:r[ />]", xml)), MAX_RUNS, "runs of text")


def _select(element: Any, path: str) -> Any:
    return etree.XPath(path, namespaces=nsmap)(element)


def _write(element: Any, text: str) -> None:
    """Put a text after an element of a run."""
    written = OxmlElement("w:t")
    written.text = text
    element.addnext(written)


def _spell_out_controls(part: Any) -> None:
    """Write each box and choice where it stands. Docling knows only of one box in a plain paragraph."""
    for control in _select(part, ".//w:sdtPr/w14:checkbox"):
        is_ticked = _select(control, "w14:checked[@w14:val='1' or @w14:val='true']")
        for shown in _select(control, "../../w:sdtContent//*[self::w:t or self::w:sym]"):
            _write(shown, box(bool(is_ticked)))
            shown.getparent().remove(shown)
        control.getparent().remove(control)
    for control in _select(part, ".//w:fldChar/w:ffData/w:checkBox"):
        is_ticked = _select(control, f"w:checked{_ON} | w:default{_ON}[not(../w:checked)]")
        _write(control.getparent().getparent(), box(bool(is_ticked)))
    for control in _select(part, ".//w:fldChar/w:ffData/w:ddList"):
        chosen = _select(control, "string(w:listEntry[sum(../w:result/@w:val) + 1]/@w:val)")
        _write(control.getparent().getparent(), chosen)
    for symbol in _select(part, ".//w:sym[@w:char]"):
        character = chr(int(symbol.get(qn("w:char")), 16) % 256)
        if shown := _SYMBOLS.get(symbol.get(qn("w:font")), {}).get(character):
            _write(symbol, shown)
            symbol.getparent().remove(symbol)


def _number_notes(part: Any, numbers: dict[tuple[str, str], int]) -> None:
    """Give a note, which is read after the body, the same number as the place that refers to it."""
    for kind in ("footnote", "endnote"):
        for sign in _select(part, f".//w:{kind}Reference | .//w:{kind}Ref"):
            note = kind, _select(sign, f"string(@w:id | ancestor::w:{kind}/@w:id)")
            _write(sign, f"[{numbers.setdefault(note, len(numbers) + 1)}]")


def _mark_runs(part: Any, styles: Any) -> None:
    for mark, look in _MARKED.items():
        marked_styles = set(_select(styles, f"w:style[w:rPr/{look}]/@w:styleId"))
        runs = set(_select(part, f".//w:r[w:rPr/{look}]"))
        for style in part.iter(qn("w:rStyle"), qn("w:pStyle")):
            if style.get(qn("w:val")) in marked_styles:
                runs.update(style.getparent().getparent().iter(qn("w:r")))
        for text in (text for run in runs for text in run.findall(qn("w:t"))):
            text.text = enclosed(text.text or "", mark)
    for run in _select(part, f".//w:tr[w:trPr/w:tblHeader{_ON}]//w:r"):
        Run(run, part).bold = True  # Which is how a header is known.
