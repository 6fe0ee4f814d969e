"""Read delimited text tables, including the variants that spreadsheets and instruments write."""

import csv
import re
from collections.abc import Collection
from io import StringIO
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from geohybrid.errors import InputError

_DELIMITERS = ",;\t| "
_MAX_PREAMBLE_LINES = 1000
_HEADING = re.compile(r"(?s)^[\s#]*(.*?)\s*(?:[(\[](.*)[)\]])?\s*$")
"""A name with optional units, such as `x (km)`."""
_SPREADSHEET_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NUM!", "#NAME?", "#NULL!"]
_COMMENT_LINE = re.compile(rf'\s*"?(?!{"|".join(map(re.escape, _SPREADSHEET_ERRORS))})#')
_UNITS_CELL = r"[(\[]?(?:[^\W\d].*|-*)"
_MISSING_VALUES = ["-", "--", "?", "NAN", "na", "missing", *_SPREADSHEET_ERRORS]
"""In addition to those that pandas recognises."""


def read_csv_table(path: str, known_names: Collection[str]) -> xr.Dataset:
    """Read a table that may have a title, `#` comments, a units row and decimal commas.

    Args:
        path: A UTF-8 file.
        known_names: Lower-case column names. The header is the line with the most of them.

    Returns:
        One variable along `row` for each column, with a `units` attribute that may be empty.

    Raises:
        InputError: If the file is unreadable, has no data rows, or has ambiguous numbers.
    """
    try:
        lines = Path(path).read_text(encoding="utf-8-sig").split("\n")
        header_index, delimiter, headings = _find_header(lines, known_names)
        frame, units_row = _read_rows(lines, header_index, delimiter, len(headings))
    except UnicodeDecodeError as error:
        raise InputError(f"the file must be saved as UTF-8 ({error})") from None
    except (OSError, csv.Error, pd.errors.ParserError) as error:
        raise InputError(f"the file is not a readable table ({str(error).strip()})") from None
    dataset = xr.Dataset()
    for index, heading in enumerate(headings):
        name, units = _HEADING.findall(heading)[0]
        if name in dataset and name.lower() in known_names:
            raise InputError(f"the header has two columns named {name}")
        if name and name != "row":
            dataset[name] = "row", frame[index].to_numpy(), {"units": units or units_row[index]}
    return dataset


def _find_header(lines: list[str], known_names: Collection[str]) -> tuple[int, str, list[str]]:
    """Return the header's line index, delimiter and headings. NumPy writes it as a comment."""
    best_score, best = None, None
    for index, line in enumerate(lines[:_MAX_PREAMBLE_LINES]):
        for delimiter in _DELIMITERS if line.strip() else "":
            reader = csv.reader([line.strip("# ")], delimiter=delimiter, skipinitialspace=True)
            headings = next(reader)
            names = {_HEADING.findall(heading)[0][0].lower() for heading in headings}
            match_count = len(names.intersection(known_names))
            is_data = not _COMMENT_LINE.match(line)
            score = min(match_count, 3), is_data, delimiter != " ", match_count, len(headings)
            if best_score is None or score > best_score:
                best_score, best = score, (index, delimiter, headings)
    if best is None:
        raise InputError("the file is empty")
    return best


def _read_rows(
    lines: list[str], header_index: int, delimiter: str, column_count: int
) -> tuple[pd.DataFrame, list[str]]:
    """Return the data rows, and the cells of the units row or else empty strings."""
    # Skipped lines become blank, so that the parser's messages have the file's line numbers.
    rows = [
        "" if index <= header_index or line == lines[header_index] or _COMMENT_LINE.match(line)
        else re.sub(r"\s#\s[^,;\t]*$", "", line).rstrip(delimiter + " ")
        for index, line in enumerate(lines)
    ]  # fmt: skip

    def parse_rows(**options: Any) -> pd.DataFrame:
        # With a full-width header, the parser rejects any row that has too many fields.
        rows[header_index] = delimiter.join(map(str, range(column_count)))
        first_row = next(filter(None, rows[header_index + 1 :]), None)
        if first_row is None:
            raise InputError("the table has a header and no data rows")
        frame = pd.read_csv(
            StringIO("\n".join(rows)),
            sep=r"\s+" if delimiter == " " else delimiter,
            skipinitialspace=True,
            na_values=_MISSING_VALUES,
            low_memory=False,
            **options,
        )
        if not isinstance(frame.index, pd.RangeIndex):
            raise InputError(f"the row {first_row!r} has more fields than the header")
        return frame.set_axis(range(column_count), axis=1)

    cells = parse_rows(dtype=str).fillna("")
    units_row, first_cells = [""] * column_count, cells.iloc[0].str.strip()
    if first_cells.str.fullmatch(_UNITS_CELL).all():
        units_row = first_cells.str.strip("()[]-").tolist()
        rows[np.flatnonzero(list(map(bool, rows)))[1]] = ""
    return parse_rows(decimal=_detect_decimal_mark(cells)), units_row


def _detect_decimal_mark(cells: pd.DataFrame) -> str:
    values = pd.Series(cells.to_numpy().ravel(), dtype=str).str.strip()
    with_comma = values.loc[values.str.fullmatch(r"[-+]?[\d.]*,[\d.,]+(?:[eE][-+]?\d+)?")]
    if with_comma.empty:
        return "."
    has_point = values.str.fullmatch(r"[-+]?[\d,]*\.[\d,]+(?:[eE][-+]?\d+)?").any()
    if has_point or with_comma.str.fullmatch(r"[-+]?[1-9]\d{0,2}(?:,\d{3})+").all():
        raise InputError(
            f"the comma in {with_comma.iloc[0]!r} could be a decimal mark or a thousands "
            "separator; save the table with one decimal mark and no thousands separators"
        )
    return ","
