"""A sheet of a workbook: `.xlsx`, `.xlsm`, `.xlsb`, `.xls` or `.ods`."""

from pathlib import Path
from typing import Any

import numpy as np
import python_calamine as calamine

from layerzoo.data.columns import Wanted, fold
from layerzoo.data.readers.footer import without_totals
from layerzoo.data.readers.heading import Row, find_header
from layerzoo.data.table import Table, spelled, to_arrow
from layerzoo.errors import LayerzooError, abridge, no_rows, unknown

_SAMPLE_ROWS = 200


def read_workbook(path: Path, wanted: Wanted, sheet_name: str | None = None) -> Table:
    try:
        with path.open("rb") as file, calamine.CalamineWorkbook.from_filelike(file) as book:
            sheet = _choose_sheet(book, sheet_name, wanted, path.name)
            grid = _grid(sheet)
    except calamine.CalamineError as error:
        raise ValueError(str(error)) from None

    numbers = [n for n, cells in enumerate(grid, 1) if any(spelled(c).strip() for c in cells)]
    if not numbers:
        raise no_rows(path.name)
    # The table may stand anywhere on the sheet, and a title may reach beyond it.
    lower = [grid[number - 1] for number in numbers[len(numbers) // 2 :]]
    top = [[spelled(cell).strip() for cell in grid[n - 1]] for n in numbers[:_SAMPLE_ROWS]]
    fullest = max(top, key=lambda cells: sum(map(bool, cells)))
    used = [at for at, name in enumerate(fullest) if name or any(row[at] != "" for row in lower)]
    rows = [
        Row([cells[at] for at in used], number, f"Row {number} of {path.name}")
        for number, cells in zip(numbers, top, strict=False)
    ]
    position = find_header(rows, len(used), wanted.names())
    header = None if position is None else rows[position].cells
    numbers = numbers[0 if position is None else position + 1 :]
    columns = [to_arrow([_value(grid[number - 1][at]) for number in numbers]) for at in used]
    return without_totals(
        Table.of(path.name, header, columns, numbers=np.array(numbers), written=True)
    )


def _value(cell: Any) -> Any:
    return None if cell == "" else cell


def _choose_sheet(book: Any, name: str | None, wanted: Wanted, source: str) -> Any:
    def load(name: str) -> Any:
        return book.get_sheet_by_name(name, load_merged_cells=not source.lower().endswith(".ods"))

    if name is not None:
        if name not in book.sheet_names:
            raise unknown(f"sheet of {source}", name, book.sheet_names)
        return load(name)
    sheets = [
        load(about.name)
        for about in book.sheets_metadata
        if about.visible == calamine.SheetVisibleEnum.Visible
        and about.typ == calamine.SheetTypeEnum.WorkSheet
    ] or [load(book.sheet_names[0])]
    # Empty sheets, and covers with a column of notes, are passed over.
    sheets = [sheet for sheet in sheets if sheet.height > 1] or sheets[:1]
    sheets = [sheet for sheet in sheets if sheet.width > 1] or sheets
    sheets = [sheet for sheet in sheets if wanted.names() <= _top_cells(sheet)] or sheets
    if len(sheets) > 1:
        raise LayerzooError(
            f"{source} has tables on the sheets {abridge(repr(sheet.name) for sheet in sheets)}. "
            f"Choose one, as in {source}#{sheets[0].name}."
        )
    return sheets[0]


def _top_cells(sheet: Any) -> set[str]:
    return {fold(spelled(cell)) for row in sheet.to_python(nrows=_SAMPLE_ROWS) for cell in row}


def _grid(sheet: Any) -> list[list[Any]]:
    """A cell that is merged over several rows holds its value for each of them."""
    grid = sheet.to_python(skip_empty_area=False)
    for (top, left), (bottom, right) in sheet.merged_cell_ranges or ():
        for row in grid[top + 1 : bottom + 1] if left == right else ():
            if left < len(row):
                row[left] = grid[top][left]
    return grid
