"""Lays a study out as an Excel workbook."""

import io
import math
import textwrap
from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from xlsxwriter import Workbook

from eventcone_stages.errors import UsageError
from eventcone_stages.study.content import Block, Cell, Coverage, Facts, Figure, Missing, SiteStudy, Table

MAX_ROW_COUNT, MAX_COLUMN_COUNT, MAX_TEXT_LENGTH, MAX_LINE_COUNT = 1_048_576, 16_384, 32_767, 27
"""The limits of the file format."""
FIRST_COLUMN_WIDTH, COLUMN_WIDTH = 20, 15
TEXT_COLUMN_COUNT = 8
"""A paragraph spans this many columns."""
ROW_PX, ROW_POINTS = 20, 15
CHART_SIZE_PX = (620, 300)
SERIES_COLOURS = ("#2F7DE1", "#E8862A", "#1FA187", "#9A62D6")

_NUMBER_FORMATS = {"count": "#,##0", "decimal": "#,##0.0", "ratio": "#,##0.00", "percent": "0%"}
_STYLES: dict[str, dict[str, Any]] = {
    "site": {"bold": True, "font_size": 16},
    "title": {"bold": True, "font_size": 13, "font_color": "#1F4E96"},
    "note": {"italic": True, "font_color": "#5D6675", "text_wrap": True},
    "paragraph": {"text_wrap": True},
    "name": {"bold": True},
    "header": {"bold": True, "bg_color": "#DFE8F6", "bottom": 1, "text_wrap": True, "valign": "bottom"},
    "group": {"bold": True, "bg_color": "#DFE8F6", "left": 1, "align": "center"},
    "first group": {"bg_color": "#DFE8F6"},
    "right": {"align": "right"},
    "indented": {"align": "left", "indent": 1},
    "edge": {"left": 1},
    "missing": {"italic": True, "font_color": "#5D6675"},
    "text": {"num_format": "@", "quote_prefix": True},
    "clock": {"num_format": "yyyy-mm-dd hh:mm", "align": "left", "shrink": True},
    "clock with seconds": {"num_format": "yyyy-mm-dd hh:mm:ss", "align": "left", "shrink": True},
    "elapsed": {"num_format": "[h]:mm:ss", "align": "left"},
    Coverage.COMPLETE: {},
    Coverage.PARTIAL: {"bg_color": "#FFF1CC"},
    Coverage.NONE: {"bg_color": "#E4E4E4"},
    **{name: {"num_format": number_format} for name, number_format in _NUMBER_FORMATS.items()},
}


def render_workbook(sites: Sequence[SiteStudy]) -> bytes:
    """Return an .xlsx file with a sheet for each section of the non-empty `sites`. Text is never a formula, link or number."""
    output, formats = io.BytesIO(), dict[tuple[str, ...], Any]()
    workbook = Workbook(output, {"in_memory": True})
    workbook.set_properties({"title": "Traffic study"})
    for title in sites[0].sections:
        writer = _SheetWriter(workbook, title, formats)
        for site in sites:
            if len(sites) > 1:
                writer.add_heading(site.name, "site")
            for block in site.sections[title]:
                writer.add_block(block)
    workbook.close()
    return output.getvalue()


class _SheetWriter:
    """Appends blocks down one sheet. `formats` caches the workbook's formats by their names in `_STYLES`."""

    def __init__(self, workbook: Any, title: str, formats: dict[tuple[str, ...], Any]) -> None:
        self._workbook, self._sheet, self._formats, self._row = workbook, workbook.add_worksheet(title), formats, 0
        self._sheet.hide_gridlines(2)
        self._sheet.set_landscape()
        self._sheet.fit_to_pages(1, 0)
        self._sheet.set_footer("&L&A&RPage &P of &N")
        self._sheet.set_column(0, 0, FIRST_COLUMN_WIDTH)
        self._sheet.set_column(1, TEXT_COLUMN_COUNT, COLUMN_WIDTH)
        self._sheet.ignore_errors({"number_stored_as_text": "A1:XFD1048576"})

    def add_heading(self, text: str, style: str) -> None:
        self._sheet.set_row(self._row, 1.6 * ROW_POINTS)
        self._write_text(0, text, style)
        self._row += 1

    def add_block(self, block: Block) -> None:
        if block.title:
            self.add_heading(block.title, "title")
        if isinstance(block, Facts):
            for name, text in block.items:
                self._write_text(0, name, "name")
                self._add_paragraph(1, text, "paragraph")
        else:
            if block.note:
                self._add_paragraph(0, block.note, "note")
            if isinstance(block, Figure):
                options = {"image_data": io.BytesIO(block.data), "description": block.title, "object_position": 2}
                self._sheet.insert_image(self._row, 0, "figure", options)
                self._row += math.ceil(block.size[1] / ROW_PX)
            else:
                self._add_table(block)
        self._row += 1

    def _add_paragraph(self, column: int, text: str, style: str) -> None:
        """Excel does not fit a row to merged cells, so the height is estimated from the length of `text`."""
        line_count = math.ceil(len(text) / (COLUMN_WIDTH * (TEXT_COLUMN_COUNT - column))) or 1
        self._sheet.set_row(self._row, min(line_count, MAX_LINE_COUNT) * ROW_POINTS + 2)
        self._sheet.merge_range(self._row, column, self._row, TEXT_COLUMN_COUNT - 1, "", self._get_format(style))
        self._write_text(column, text, style)
        self._row += 1

    def _add_table(self, table: Table) -> None:
        if self._row + len(table.rows) + 100 > MAX_ROW_COUNT or len(table.columns) > MAX_COLUMN_COUNT:
            raise UsageError(f'"{table.title}" does not fit on a sheet; increase --bin, or narrow --since and --until')
        self._sheet.set_column(1, max(len(table.columns) - 1, 1), COLUMN_WIDTH)
        edges, start = set(), 0
        for name, width in table.list_groups():
            style = "group" if start else "first group"
            if width > 1:
                self._sheet.merge_range(self._row, start, self._row, start + width - 1, "", self._get_format(style))
            self._write_text(start, name, style)
            edges.add(start)
            start += width
        self._row += bool(edges)
        styles = [_get_column_styles(table, index) + ("edge",) * (index in edges - {0}) for index in range(len(table.columns))]
        line_count = max(len(textwrap.wrap(column.name, COLUMN_WIDTH)) for column in table.columns)
        self._sheet.set_row(self._row, min(line_count, MAX_LINE_COUNT) * ROW_POINTS + 2)
        for index, column in enumerate(table.columns):
            self._write_text(index, column.name, *styles[index], "header")
        header_row = self._row
        for row, coverage in zip(table.rows, table.coverage or [Coverage.COMPLETE] * len(table.rows), strict=True):
            self._row += 1
            for index, value in enumerate(row):
                self._write_cell(index, value, *styles[index], coverage)
        self._row += 1
        if table.histogram_edges:
            self._add_histogram(table, header_row)

    def _add_histogram(self, table: Table, header_row: int) -> None:
        """Chart `table` beside it. Names are references to cells, since a literal name could be read as a formula."""
        chart, name, rows = self._workbook.add_chart({"type": "column"}), self._sheet.name, (header_row + 1, self._row - 1)
        for index, colour in zip(range(1, len(table.columns)), SERIES_COLOURS, strict=False):
            ranges = {"categories": [name, rows[0], 0, rows[1], 0], "values": [name, rows[0], index, rows[1], index]}
            chart.add_series(ranges | {"name": [name, header_row, index], "fill": {"color": colour}, "gap": 30})
        chart.set_title({"none": True})
        chart.set_x_axis({"name": table.columns[0].name})
        chart.set_y_axis({"name": "Vehicles", "major_gridlines": {"visible": True, "line": {"color": "#E3E6EB"}}})
        chart.set_size(dict(zip(("width", "height"), CHART_SIZE_PX, strict=True)))
        self._sheet.insert_chart(header_row, len(table.columns), chart, {"x_offset": ROW_PX, "description": table.title})
        self._row = max(self._row, header_row + math.ceil(CHART_SIZE_PX[1] / ROW_PX))

    def _write_cell(self, column: int, value: Cell, *styles: str) -> None:
        if isinstance(value, str):
            self._write_text(column, value, *styles, "missing" if isinstance(value, Missing) else "paragraph")
        elif isinstance(value, datetime | timedelta):
            style = "elapsed" if isinstance(value, timedelta) else "clock with seconds" if value.second else "clock"
            self._sheet.write_datetime(self._row, column, value, self._get_format(*styles, style))
        else:
            self._sheet.write_number(self._row, column, value, self._get_format(*styles))

    def _write_text(self, column: int, text: str, *styles: str) -> None:
        valid_text = text.encode(errors="replace").decode()[:MAX_TEXT_LENGTH]  # A file name may not be valid UTF-8.
        write_cell = self._sheet.write_string if text else self._sheet.write_blank
        write_cell(self._row, column, valid_text, self._get_format(*styles, "text"))

    def _get_format(self, *styles: str) -> Any:
        if styles not in self._formats:
            properties = {key: value for style in styles for key, value in _STYLES[style].items()}
            self._formats[styles] = self._workbook.add_format({"valign": "top"} | properties)
        return self._formats[styles]


def _get_column_styles(table: Table, index: int) -> tuple[str, ...]:
    """Numbers are aligned right, and text that follows a number is indented to stay apart from it."""
    if (cell_type := table.columns[index].cell_type) in _NUMBER_FORMATS:
        return cell_type, "right"
    return ("indented",) if index and table.columns[index - 1].cell_type in _NUMBER_FORMATS else ()
