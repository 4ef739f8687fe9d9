"""A workbook as an office keeps it, and LibreOffice to open workbooks with."""

import csv
import datetime
import io
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import openpyxl
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.styles import Font

# UTF-8, cells as they are shown, and a file for each sheet.
_AS_SHOWN = "csv:Text - txt - csv (StarCalc):44,34,76,1,,1033,false,true,true,false,false,-1"

SHOWN = {
    "March": [
        ["Open tickets"],
        ["For the finance team"],
        [],
        ["Ticket", "Amount", "Share", "Opened", "Doubled"],
        ["My parcel never arrived", "£1,234.50", "25%", "01/03/2024", "£2,469.00"],
        ["=charged twice", "-£5.00", "50%", "02/03/2024", "-£10.00"],
    ],
    "Notes": [["Ask finance"]],
}


def sheets(**content):
    """The bytes of a workbook with these rows, by the title of their sheet."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in content.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet.iter_rows() for cell in row):
            cell.data_type = "s" if str(cell.value).startswith("=1+1") else cell.data_type
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def libreoffice(path, to, folder):
    program = shutil.which("soffice")
    if not program:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("LibreOffice is not installed")
    profile = f"-env:UserInstallation={Path('libreoffice').absolute().as_uri()}"
    command = [program, profile, "--headless", "--convert-to", to, "--outdir", folder, path]
    subprocess.run(command, check=True, capture_output=True)


def as_shown(path):
    """Each sheet's rows as LibreOffice shows them, without the empty cells at their ends."""
    with tempfile.TemporaryDirectory() as folder:
        libreoffice(path, _AS_SHOWN, folder)
        return {
            file.stem.rpartition("-")[2]: list(
                map(_trimmed, csv.reader(file.read_text("utf-8").splitlines()))
            )
            for file in Path(folder).iterdir()
        }


def write_office_workbook(path):
    """It looks like `SHOWN`, with a filter and a chart. LibreOffice calculates and saves it."""
    book = openpyxl.Workbook()
    sheet = book.active
    sheet.title = "March"
    for row in SHOWN["March"][:4]:
        sheet.append(row)
    sheet.append(["My parcel never arrived", 1234.5, 0.25, datetime.date(2024, 3, 1), "=B5*2"])
    sheet.append(["=charged twice", -5, 0.5, datetime.date(2024, 3, 2), "=B6*2"])
    sheet["A6"].data_type = "s"
    for row in (5, 6):
        for column, shown in zip("BCD", ("[$£-809]#,##0.00", "0%", "dd/mm/yyyy"), strict=True):
            sheet[f"{column}{row}"].number_format = shown
    for cell in sheet[4]:
        cell.font = Font(bold=True)
    sheet.merge_cells("A1:E1")
    sheet.auto_filter.ref = "A4:E6"
    chart = BarChart()
    chart.add_data(Reference(sheet, 2, 5, 2, 6))
    notes = book.create_sheet("Notes")
    notes.append(["Ask finance"])
    notes.add_chart(chart, "C3")
    with tempfile.TemporaryDirectory() as folder:
        book.save(Path(folder, path))
        libreoffice(Path(folder, path), "xlsx", ".")
    return path


def _trimmed(cells):
    while cells and not cells[-1]:
        cells.pop()
    return cells
