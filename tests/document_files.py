"""Writes small Word documents and PDFs."""

import zipfile
from pathlib import Path

SPACE = "http://schemas.openxmlformats.org"
RELATION = f"{SPACE}/officeDocument/2006/relationships"
NAMES = (
    f'xmlns:w="{SPACE}/wordprocessingml/2006/main" xmlns:r="{RELATION}" '
    'xmlns:v="urn:schemas-microsoft-com:vml" xmlns:w14="http://schemas.microsoft.com/office/word/2010/wordml"'
)
GRID = "<w:tblGrid><w:gridCol/><w:gridCol/></w:tblGrid>"
HEADING_STYLE = '<w:style w:type="paragraph" w:styleId="Heading1"><w:name w:val="heading 1"/></w:style>'
PICTURE = "q 600 0 0 800 0 0 cm BI /W 1 /H 1 /BPC 8 /CS /G ID x EI Q "


def write_docx(path, body, links="", **parts):
    """Other parts are given by name, such as `footnotes`, `header` or `numbering`."""

    def relations(inner):
        return f'<Relationships xmlns="{SPACE}/package/2006/relationships">{inner}</Relationships>'

    def declared(name, kind):
        media_type = f"application/vnd.openxmlformats-officedocument.wordprocessingml.{kind}+xml"
        return f'<Override PartName="/word/{name}.xml" ContentType="{media_type}"/>'

    parts["styles"] = HEADING_STYLE + parts.get("styles", "")
    types = declared("document", "document.main") + "".join(declared(name, name) for name in parts)
    links += "".join(f'<Relationship Id="{n}" Type="{RELATION}/{n}" Target="{n}.xml"/>' for n in parts)
    main = f'<Relationship Id="a" Type="{RELATION}/officeDocument" Target="word/document.xml"/>'
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(
            "[Content_Types].xml", f'<Types xmlns="{SPACE}/package/2006/content-types">{types}</Types>'
        )
        archive.writestr("_rels/.rels", relations(main))
        archive.writestr("word/_rels/document.xml.rels", relations(links))
        for name, inner in {"document": f"<w:body>{body}</w:body>", **parts}.items():
            root = "hdr" if name == "header" else name
            archive.writestr(f"word/{name}.xml", f"<w:{root} {NAMES}>{inner}</w:{root}>")
    return path


def run(text, look=""):
    return f'<w:r><w:rPr>{look}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def paragraph(content, style="", look=""):
    return f"<w:p><w:pPr>{style}</w:pPr>{content if '<' in content else run(content, look)}</w:p>"


def row(*cells, look=""):
    return f"<w:tr>{''.join(f'<w:tc>{paragraph(cell, look=look)}</w:tc>' for cell in cells)}</w:tr>"


def drawing(inches):
    """A run that holds a square picture."""
    space, size = f"{SPACE}/drawingml/2006", int(inches * 914_400)
    inline = f'<inline xmlns="{space}/wordprocessingDrawing"><extent cx="{size}" cy="{size}"/>'
    return f'<w:r><w:drawing>{inline}<blip xmlns="{space}/main"/></inline></w:drawing></w:r>'


def line(text, x=50, y=700, size=12, font="F1"):
    return f"BT /{font} {size} Tf {x} {y} Td ({text}) Tj ET "


def write_pdf(path, *pages, annotations=(), has_form=True):
    """Each page is given as its content stream. The font F2 has glyphs that stand for no known letters."""
    helvetica = "/Type /Font /Subtype /Type1 /BaseFont /Helvetica"
    glyphs = " ".join(f"/gid{code:05}" for code in range(33, 127))
    fonts = (
        f"/Font << /F1 << {helvetica} >> /F2 << {helvetica} /Encoding << /Differences [33 {glyphs}] >> >> >>"
    )
    objects = ["", "", *(f"<< /Type /Annot {annotation} >>" for annotation in annotations)]
    fields = " ".join(f"{number} 0 R" for number in range(3, len(objects) + 1))
    streams, kids = {}, []
    for content in pages:
        if content not in streams:
            objects.append(f"<< /Length {len(content)} >>\nstream\n{content}\nendstream")
            streams[content] = len(objects)
        objects.append(
            f"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 600 800] /Resources << {fonts} >> "
            f"/Contents {streams[content]} 0 R /Annots [{fields}] >>"
        )
        kids.append(f"{len(objects)} 0 R")
    form = f"/AcroForm << /Fields [{fields}] >>" if has_form and fields else ""
    objects[0] = f"<< /Type /Catalog /Pages 2 0 R {form} >>"
    objects[1] = f"<< /Type /Pages /Kids [{' '.join(kids)}] /Count {len(kids)} >>"
    body = "".join(f"{number} 0 obj\n{inner}\nendobj\n" for number, inner in enumerate(objects, 1))
    Path(path).write_text(f"%PDF-1.7\n{body}trailer\n<< /Root 1 0 R >>\n%%EOF", "latin-1")
    return path
