"""Reads an HTML page with Docling, after writing into its text what Docling would lose."""

import re
from io import BytesIO

from bs4 import BeautifulSoup, Tag
from bs4.dammit import EncodingDetector, UnicodeDammit
from docling.backend.html_backend import HTMLDocumentBackend
from docling.datamodel.base_models import InputFormat

from mentee.data.documents.limits import MAX_DEPTH, MAX_TABLE_CELLS, MAX_TAGS, check_limit
from mentee.data.documents.marks import LOWERED, RAISED, STRUCK, box, enclosed
from mentee.data.documents.outline import Block
from mentee.data.documents.structure import Structure, described
from mentee.errors import InputError

_MARKED = {
    RAISED: "sup, msup > :nth-child(2), [style*='vertical-align'][style*='super']",
    LOWERED: "sub",
    STRUCK: "s, del, strike, [style*='line-through' i]",
}
# Docling moves the text after a nested list, drops that after the body, and splits words at these tags.
_READ_AS = dict.fromkeys(("ol", "ul", "li", "dl", "dt", "dd", "footer", "body"), "div")
_READ_AS |= dict.fromkeys(("strike", "font", "big", "tt", "nobr", "wbr", "time"), "span")
_ICON_PIXELS = 96
_ORNAMENT = re.compile(r"(?<![a-z])(logo|icon|badge|avatar|spacer)s?(?![a-z])", re.I)
_ROMAN = {1000: "m", 900: "cm", 500: "d", 400: "cd", 100: "c", 90: "xc", 50: "l", 40: "xl"}
_ROMAN |= {10: "x", 9: "ix", 5: "v", 4: "iv", 1: "i"}

# Docling would straighten quotes and dashes, and drop the joiners that Persian is spelled with.
setattr(HTMLDocumentBackend, "_clean_unicode", staticmethod(str))  # noqa: B010


def read_html(markup: bytes) -> tuple[str, list[Block], int]:
    """Return the page's title, which may be empty, its blocks, and how many pictures it shows."""
    check_limit(len(re.findall(rb"<[a-zA-Z]", markup)), MAX_TAGS, "tags")
    # By default it opens and fetches nothing that a page refers to.
    backend = HTMLDocumentBackend(described(InputFormat.HTML), BytesIO(b"<p>"))
    page = backend.soup = _parse(markup)
    check_limit(_depth(page), MAX_DEPTH, "levels of nested tags")
    titles = [title for title in page("title") if not title.find_parent("svg")]
    for tag in page("title"):
        tag.extract()
    pictures = sum(map(_is_picture, page("img")))
    _spell_out_controls(page)
    _number_lists(page)
    for mark, selector in _MARKED.items():
        for text in {id(text): text for tag in page.select(selector) for text in tag.strings}.values():
            text.replace_with(enclosed(text, mark))
    for tag in page(list(_READ_AS)):
        tag.name = _READ_AS[tag.name]
    spanned = (_number(cell, "rowspan", 1) * _number(cell, "colspan", 1) for cell in page(["td", "th"]))
    check_limit(sum(spanned), MAX_TABLE_CELLS, "table cells")
    document = backend.convert()
    title = " ".join(titles[0].get_text().split()) if titles else ""
    return title, list(Structure(document, knows_headers=True).blocks(document.body)), pictures


def _parse(markup: bytes) -> BeautifulSoup:
    """Parse with lxml. Docling's own parser takes quadratic time over tags that are left open."""
    declared = EncodingDetector.find_declared_encoding(markup, is_html=True) or "utf-8"
    encoding = "cp1252" if declared == "iso-8859-1" else declared  # As browsers read it.
    decoded = UnicodeDammit(markup, user_encodings=[encoding])
    text = decoded.unicode_markup or ""
    if decoded.contains_replacement_characters or "\0" in text:
        raise InputError("is not readable text.", "Save it as HTML in UTF-8.")
    return BeautifulSoup(text, "lxml", huge_tree=True)


def _depth(page: BeautifulSoup) -> int:
    depths = {id(page): 0}
    for tag in page(True):
        depths[id(tag)] = depths[id(tag.parent)] + 1
    return max(depths.values())


def _is_picture(image: Tag) -> bool:
    """Whether an image may hold something to read, as icons, logos and a site's furniture do not."""
    sizes = [_number(image, side, 0) for side in ("width", "height") if "%" not in str(image.get(side))]
    names = " ".join(str(image.get(name))[:200] for name in ("src", "class", "alt"))
    is_small = any(0 < size < _ICON_PIXELS for size in sizes)
    return not (is_small or _ORNAMENT.search(names) or image.find_parent(["header", "nav", "footer"]))


def _spell_out_controls(page: BeautifulSoup) -> None:
    """Put what was ticked, typed or chosen in the place of each control of a form."""
    for control in page(["input", "select"]):
        kind = str(control.get("type")).lower()
        if control.name == "select":
            chosen = control.select("option[selected]") or control.select("option", limit=1)
            text = ", ".join(next(option.stripped_strings, "") for option in chosen)
        elif kind in ("checkbox", "radio"):
            text = box(control.has_attr("checked"))
        else:
            text = "" if kind in ("hidden", "password") else str(control.get("value", ""))
        control.replace_with(f" {text} ")


def _number_lists(page: BeautifulSoup) -> None:
    """Write each item's number as a browser shows it, so that "see (b)" can be followed."""
    numbers: dict[int, int] = {}
    for item in page("li"):
        owner = item.find_parent(["ol", "ul"])
        if owner and owner.name == "ol":
            step = -1 if owner.has_attr("reversed") else 1
            first = _number(owner, "start", 1 if step == 1 else len(owner("li")))
            numbers[id(owner)] = _number(item, "value", numbers.get(id(owner), first - step) + step)
            item.insert(0, f"{_numeral(numbers[id(owner)], str(owner.get('type', '1')))}. ")


def _number(tag: Tag, attribute: str, default: int) -> int:
    stated = re.match(r"\s*([0-9]{1,9})", str(tag.get(attribute, "")))
    return int(stated[1]) if stated else default


def _numeral(number: int, style: str) -> str:
    if style not in ("a", "A", "i", "I") or not 0 < number < 4000:
        return str(number)
    letters = ""
    while number:
        if style in "aA":
            number, place = divmod(number - 1, 26)
            letters = chr(ord("a") + place) + letters
        else:
            worth = next(worth for worth in _ROMAN if worth <= number)
            number, letters = number - worth, letters + _ROMAN[worth]
    return letters.upper() if style.isupper() else letters
