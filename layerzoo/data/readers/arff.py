"""Weka's `.arff`: a declaration of each column, then comma-separated rows."""

import csv
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from layerzoo.data.columns import Wanted
from layerzoo.data.readers.layout import open_text
from layerzoo.data.table import Table, held_columns
from layerzoo.errors import LayerzooError

_ATTRIBUTE = re.compile(r"""(?i)@attribute\s+(?:'(.*?)'|"(.*?)"|([^\s{]+))\s*(.*)""")
_BATCH_CELLS = 2**20


def read_arff(path: Path, wanted: Wanted) -> Table:
    names: list[str] = []
    nominal: list[bool] = []
    numbers: list[int] = []

    def cells_of(number: int, line: str) -> list[str]:
        if line.startswith("{"):
            raise LayerzooError(f"{path.name} is a sparse ARFF file. Save it as a dense one.")
        quote = "'" if re.search(r"(^|,)\s*'", line) else '"'
        cells = next(csv.reader([line], quotechar=quote, escapechar="\\", skipinitialspace=True))
        if len(cells) != len(names):
            raise LayerzooError(
                f"Line {number} of {path.name} has {len(cells)} cells, and {len(names)} attributes "
                "are declared. Complete or remove it."
            )
        numbers.append(number)
        return cells

    def batches(rows: Iterator[list[str]]) -> Iterator[pa.RecordBatch]:
        for batch in itertools.batched(rows, _BATCH_CELLS // len(names) + 1, strict=False):
            columns = [pa.array(cells, pa.string()) for cells in zip(*batch, strict=True)]
            typed = zip(columns, nominal, strict=True)
            yield pa.record_batch([c.dictionary_encode() if n else c for c, n in typed], names)

    with open_text(path, wanted.encoding) as text:
        stripped = enumerate(map(str.strip, text), 1)
        lines = ((number, line) for number, line in stripped if line and line[0] != "%")
        for _, line in itertools.takewhile(lambda pair: pair[1].lower() != "@data", lines):
            if declared := _ATTRIBUTE.match(line):
                names.append(declared[1] or declared[2] or declared[3])
                nominal.append(declared[4].startswith("{"))
        if not names:
            raise ValueError("it declares no @attribute")
        columns = held_columns(batches(itertools.starmap(cells_of, lines)))
    return Table.of(path.name, names, columns, numbers=np.array(numbers), unit="line", written=True)
