"""Tables as people and spreadsheets save them.

The separator may be a comma, a semicolon, a tab, a bar or spaces. Titles above the header, comments, empty rows, the
order of the columns, their letter case and decimal commas make no difference. What is ambiguous is refused, by line.
"""

import csv
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

import numpy as np

from eventcone_stages.errors import InputError

MAX_BYTES = 200 << 20
"""For a file that is read into memory. A week of GPS at one fix a second is a fifth of it."""
MAX_STREAMED_BYTES = 4 << 30
MAX_TITLE_LINES = 100
_MAX_LINE_LENGTH = 1 << 16
_SEPARATORS = (";", "\t", "|", ",", " ")
_PLAIN_UNIT = re.compile(r"[(\[]\s*(px|pixels?|deg|degrees?|m|metres|meters)\s*[)\]]\s*$", re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d+)?|\d*\.\d+|\d+\.)(e[-+]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"(?P<whole>[-+]?[1-9]\d{0,2}(?P<mark>[.,' ])\d{3}((?P=mark)\d{3})*)((?!(?P=mark))[.,]\d+)?")
_AMBIGUOUS_NUMBER = re.compile(r"[-+]?[1-9]\d{0,2}([.,])\d{3}")
_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")

Columns = Mapping[str, Sequence[str]]


@dataclass
class Table:
    """Columns of text, by the caller's names for them."""

    path: Path
    line_numbers: Sequence[int]
    """The line of the file that each row is on."""
    cells: Mapping[str, Sequence[str]]

    def __len__(self) -> int:
        return len(self.line_numbers)

    def __contains__(self, column: str) -> bool:
        return column in self.cells

    def make_error(self, row: int, reason: str) -> InputError:
        """Return an error with `reason` that names the line of the row with index `row`."""
        return InputError(f"{self.path}:{self.line_numbers[row]}: {reason}")

    def check_rows(self, is_valid: np.ndarray, reason: str) -> None:
        """Raise an error with `reason` for the first row where the (N,) `is_valid` is false."""
        if not is_valid.all():
            raise self.make_error(int(is_valid.argmin()), reason)

    def get_strings(self, column: str) -> list[str]:
        """Return the cells of `column` without surrounding spaces."""
        return [cell.strip().removeprefix("'") for cell in self.cells[column]]

    def parse_numbers(self, column: str, blank: float | None = None) -> np.ndarray:
        """Return `column` as (N,) finite floats. An empty cell is an error, unless `blank` gives its value."""
        with suppress(ValueError):
            values = np.array(self.cells[column], float)
            if np.isfinite(values).all() and "," not in self._decimal_marks:
                return values
        return np.array(
            [self._parse_number(row, column, text, blank) for row, text in enumerate(self.get_strings(column))], float
        )

    @cached_property
    def _decimal_marks(self) -> set[str]:
        """The marks that some cell uses in a way that cannot be a thousands separator."""
        if not any("," in "".join(column) for column in self.cells.values()):
            return {"."}
        texts = {cell.strip() for column in self.cells.values() for cell in column}
        unambiguous = [t for t in texts if _NUMBER.fullmatch(t) and not _AMBIGUOUS_NUMBER.fullmatch(t)]
        return {mark for mark in ".," if any(mark in text for text in unambiguous)}

    def _parse_number(self, row: int, column: str, cell: str, blank: float | None) -> float:
        if blank is not None and cell.lower() in ("", "-", "nan", "n/a", "na", "null"):
            return blank
        text = re.sub(r"\s", " ", cell.replace("\N{MINUS SIGN}", "-")).removesuffix("%").strip()
        if ambiguous := _AMBIGUOUS_NUMBER.fullmatch(text):
            marks = self._decimal_marks or {"."} & {ambiguous[1]}
            if len(marks) != 1 or (marks, ambiguous[1]) == ({","}, "."):
                raise self.make_error(
                    row, f'{column} is "{cell}": is "{ambiguous[1]}" a decimal mark or a thousands separator?'
                )
            text = text if ambiguous[1] in marks else text.replace(ambiguous[1], "")
        elif grouped := _GROUPED.fullmatch(text):
            text = text.replace(grouped["mark"], "")
        if not _NUMBER.fullmatch(text) or not np.isfinite(value := float(text.replace(",", "."))):
            raise self.make_error(row, f'{column} is "{cell[:40]}", which is not a number' if cell else f"{column} is empty")
        return value / 100 if cell.endswith("%") else value


@dataclass(frozen=True)
class _Layout:
    separator: str
    column_indices: dict[str, int]
    header: list[str] | None


def read_table(path: Path, columns: Columns, optional: Sequence[str] = (), headerless: Sequence[str] | None = None) -> Table:
    """Read `columns`, each a name with its other spellings. All but the `optional` ones must be there.

    `headerless` names the columns, in order, of a file that has only numbers and no header.
    """
    with open_text(path, MAX_BYTES) as file:
        return next(_read_chunks(path, file, columns, optional, headerless, None))


def read_table_chunks(
    path: Path, columns: Columns, optional: Sequence[str] = (), headerless: Sequence[str] | None = None
) -> Iterator[Table]:
    """The same as `read_table` in chunks, for millions of rows. There is always at least one chunk."""
    with open_text(path, MAX_STREAMED_BYTES) as file:
        yield from _read_chunks(path, file, columns, optional, headerless, 20_000)


@contextmanager
def open_text(path: Path, max_bytes: int = MAX_BYTES) -> Iterator[TextIO]:
    """Open the UTF-8 file at `path`, of at most `max_bytes`, or raise an `InputError` that names it."""
    try:
        if path.stat().st_size > max_bytes:
            raise InputError(f"{path}: the file is larger than the limit of {max_bytes >> 20} MB")
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: it cannot be read: {error.strerror}") from None
    except csv.Error as error:
        raise InputError(f"{path}: this is not a table; is a quotation mark left open? ({error})") from None


def escape_formula(cell: str) -> str:
    """Return `cell` in a form that a spreadsheet shows as text, and never evaluates as a formula."""
    return f"'{cell}" if cell.startswith(_FORMULA_PREFIXES) else cell


def _read_chunks(
    path: Path,
    file: TextIO,
    columns: Columns,
    optional: Sequence[str],
    headerless: Sequence[str] | None,
    chunk_size: int | None,
) -> Iterator[Table]:
    head = [file.readline(_MAX_LINE_LENGTH) for _ in range(MAX_TITLE_LINES)]
    start, layout = _find_layout(path, head, columns, optional, headerless)
    rows = _read_rows(path, chain(filter(None, head[start:]), file), start, layout)
    while True:
        chunk = list(islice(rows, chunk_size))
        cells = {name: [row[column_index] for _, row in chunk] for name, column_index in layout.column_indices.items()}
        yield Table(path, [line for line, _ in chunk], cells)
        if len(chunk) != chunk_size:
            return


def _read_rows(path: Path, lines: Iterator[str], start: int, layout: _Layout) -> Iterator[tuple[int, list[str]]]:
    width = len(layout.header) if layout.header else len(layout.column_indices)
    if layout.separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=layout.separator, skipinitialspace=True)
    for row in reader:
        if not "".join(row).strip() or row[0].startswith("#") or row == layout.header:
            continue
        if len(row) < width:
            row += [""] * (width - len(row))
        elif layout.header and len(row) > width and "".join(row[width:]).strip():
            raise InputError(f"{path}:{start + reader.line_num}: the row has {len(row)} cells and the header {width}")
        yield start + reader.line_num, row


def _find_layout(
    path: Path, head: list[str], columns: Columns, optional: Sequence[str], headerless: Sequence[str] | None
) -> tuple[int, _Layout]:
    """Return the number of lines of `head` before the first row, and the layout of the columns."""
    required = [name for name in columns if name not in optional]
    best_match: tuple[int, Mapping[str, int]] = (0, {})
    for index, line in enumerate(head):
        for separator in _SEPARATORS:
            text = line.strip().replace("\t", " ") if separator == " " else line
            cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
            indices = _find_column_indices(cells, columns)
            if indices and all(name in indices for name in required):
                _check_duplicate_columns(path, index, cells, indices)
                return index + 1, _Layout(separator, indices, cells)
            if len(indices) > len(best_match[1]) and len(cells) > 1 and (separator != " " or len(indices) > 1):
                best_match = (index, indices)
            numbers = [bool(_NUMBER.fullmatch(cell.strip())) for cell in cells[: len(headerless or ())]]
            if headerless and len(numbers) == len(headerless) and all(numbers) and len(best_match[1]) < 2:
                _check_title_lines(path, head[:index], headerless)
                return index, _Layout(separator, {name: column_index for column_index, name in enumerate(headerless)}, None)
    if not "".join(head).strip():
        raise InputError(f"{path}: the file is empty")
    if best_match[1]:
        missing = ", ".join(name for name in required if name not in best_match[1])
        raise InputError(f"{path}:{best_match[0] + 1}: the header has no column for {missing}")
    alternative = f", nor rows of {len(headerless)} numbers" if headerless else ""
    raise InputError(f"{path}: found no header with {', '.join(required)}{alternative}; it must be a table saved as UTF-8 text")


def _normalize_heading(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.casefold())


def _find_column_indices(cells: list[str], columns: Columns) -> dict[str, int]:
    """Return the index in `cells` of each of `columns`, under the first of its aliases that is present."""
    keys = {_normalize_heading(_PLAIN_UNIT.sub("", cell)): column_index for column_index, cell in enumerate(cells)}
    keys |= {_normalize_heading(cell): column_index for column_index, cell in enumerate(cells)}
    candidates = {
        name: [keys[key] for key in map(_normalize_heading, (name, *aliases)) if key in keys]
        for name, aliases in columns.items()
    }
    return {name: indices[0] for name, indices in candidates.items() if indices}


def _check_duplicate_columns(path: Path, index: int, cells: list[str], indices: Mapping[str, int]) -> None:
    keys = [_normalize_heading(cell) for cell in cells]
    for column_index in indices.values():
        if keys.count(keys[column_index]) > 1:
            raise InputError(f'{path}:{index + 1}: two columns are named "{cells[column_index].strip()}"')


def _check_title_lines(path: Path, titles: list[str], headerless: Sequence[str]) -> None:
    """With no header, a malformed first row would be read as a title, and shift every row by one."""
    for index, line in enumerate(titles):
        words = [word for word in re.split(r"[\s,;|]+", line) if word]
        if 2 * sum(bool(_NUMBER.fullmatch(word)) for word in words) > len(words) and not line.startswith("#"):
            raise InputError(f"{path}:{index + 1}: expected a row of {len(headerless)} numbers")
