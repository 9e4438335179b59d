"""Labels that are written as text."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from layerzoo.data.numbers import parse_numbers

_CODE = re.compile(r"[-+]?0[0-9]|[0-9]{16}")  # 007 and long digit strings are names, not numbers.


def read_label_table(path: Path, rows: int) -> np.ndarray:
    """One label a line, or several targets, below an optional header."""
    separator = {".tsv": "\t", ".tab": "\t"}.get(path.suffix.lower(), ",")
    if ";" in path.read_text("utf-8-sig")[:4096]:
        separator = ";"
    table = pd.read_csv(
        path,
        sep=separator,
        header=None,
        dtype=str,
        keep_default_na=False,
        skip_blank_lines=False,
        encoding="utf-8-sig",
    ).fillna("")
    while len(table) > rows and not "".join(table.iloc[-1]).strip():
        table = table.iloc[:-1]
    cells, mark = table.to_numpy(object), "," if separator == ";" else "."
    if cells.shape[1] > 1 and not cells[0, 0]:
        cells = cells[:, 1:]  # The index that pandas wrote.
    headed = len(cells) == rows + 1 or (
        len(cells) > 1
        and typed_labels(cells[1:], mark).dtype.kind in "if"
        and typed_labels(cells, mark).dtype == object
    )
    cells = cells[1:] if headed else cells
    return typed_labels(cells[:, 0] if cells.shape[1] == 1 else cells, mark)


def typed_labels(cells: np.ndarray, mark: str) -> np.ndarray:
    """Labels from text: numbers if all are, and otherwise text. Empty cells are NaN or `None`."""
    texts = [str(cell).strip() for cell in cells.ravel()]
    numbers = parse_numbers(pa.array(texts), mark).to_numpy(zero_copy_only=False)
    known = np.array([text.lower() not in ("", "na", "nan", "#n/a", "null") for text in texts])
    named = any(_CODE.match(text) or text.lower() in ("true", "false") for text in set(texts))
    if named or np.isnan(numbers[known]).any():
        return np.array([text or None for text in texts], object).reshape(cells.shape)
    whole = known.all() and (numbers == np.rint(numbers)).all()
    return (numbers.astype("int64") if whole else numbers).reshape(cells.shape)
