"""Tables in text files: `.csv`, `.tsv`, `.txt`, `.tab`, `.data` and `.dat`."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from layerzoo.data.columns import Header, Wanted
from layerzoo.data.readers.footer import without_totals
from layerzoo.data.readers.heading import COLUMNS_THAT_DECIDE, is_value, is_word
from layerzoo.data.readers.layout import (
    ALIGNED,
    Layout,
    find_layout,
    open_bytes,
    open_text,
    tidy,
    wrong_encoding,
)
from layerzoo.data.spool import spool
from layerzoo.data.table import Table, held_columns, matches, to_arrow
from layerzoo.errors import LayerzooError

_BLOCK_BYTES = 2**23
# A block of a wide table holds at least a few hundred rows, as each column of it has a cost.
_BLOCK_BYTES_PER_COLUMN = 2**11
_LARGEST_BLOCK = 2**28
# After this many readings that each met another odd column, all columns are read as text.
_ATTEMPTS = 3
_NULLS = ["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "?"]
_USUAL_HEADING = re.compile(r"(?i)labels?|class(es)?|targets?|category|y|x|0")


def read_text_table(path: Path, wanted: Wanted) -> Table:
    layout = find_layout(path, wanted.encoding, wanted.names())
    return without_totals(_read(path, layout, wanted))


def read_label_lines(path: Path, encoding: str | None, rows: int) -> Table:
    """A file of labels for so many rows. In a single column, an empty line is a missing label."""
    with open_text(path, encoding) as text:
        lines = [line.strip() for line in text]
    separators = list("\t;|,")
    if all(is_value(cell) for line in lines[1:20] for cell in line.split()):
        separators.append(ALIGNED)
    layout = find_layout(path, encoding, separators=separators)
    if layout.width > 1:
        return _read(path, layout, Wanted(encoding=encoding))

    while len(lines) > rows and not lines[-1]:
        lines.pop()
    first, *rest = cells = [re.sub(r'^"(.*)"$', r"\1", line).replace('""', '"') for line in lines]
    above_numbers = is_word(first) and 2 * sum(map(is_value, rest)) > len(rest)
    # One line too many is a header only if it cannot be a label.
    unlike_the_rest = is_word(first) and first.lower() not in map(str.lower, rest)
    usual = bool(_USUAL_HEADING.fullmatch(first)) and first not in rest
    headed = above_numbers or (len(rest) == rows and (usual or unlike_the_rest))
    if usual and is_word(first) and len(first) > 1:
        headed = True
    numbers = np.arange(headed, len(cells)) + 1
    header, column = ([first], rest) if headed else (None, cells)
    return Table.of(
        path.name, header, [to_arrow(column)], numbers=numbers, unit="line", written=True
    )


def _read(path: Path, layout: Layout, wanted: Wanted) -> Table:
    mark, plain = _plain_columns(layout, wanted)
    for attempt in itertools.count(1):
        try:
            columns, numbers = _parse(path, layout, wanted.encoding, plain, mark or ".")
            break
        except pa.ArrowInvalid as error:
            if not plain:
                raise
            # Further down is a cell that is no plain number, so its column is read as text.
            odd = re.search(r"column #(\d+)", str(error))
            plain = plain - {int(odd[1])} if odd and attempt < _ATTEMPTS else set()
    header = layout.header
    # Separators at the end of each line make columns with no name and no values.
    while len(columns) > 1 and not (header and header[-1]) and _blank(columns[-1]).all():
        columns, header = columns[:-1], header and header[:-1]
    about = {"unit": "line", "written": True, "separator": layout.delimiter, "mark": mark}
    table = Table.of(path.name, header, columns, numbers=numbers, **about)
    if layout.width == 1:
        table = table.head(len(table) - int(_blank(columns[0])[::-1].argmin()))
    _refuse_stray_quotes(table)
    return table


def _plain_columns(layout: Layout, wanted: Wanted) -> tuple[str | None, set[int]]:
    """The decimal mark, if the first rows leave no doubt, and the columns that Arrow can parse as
    numbers itself. That is much quicker, but ids and codes such as 007 must stay as written."""
    columns = ["\n".join(cells) + "\n" for cells in zip(*layout.sample, strict=True)]
    some = "".join(columns[:COLUMNS_THAT_DECIDE])
    sure = r"(?m)^-?(0[{0}]\d+|\d+[{0}](\d\d?|\d{{4,}}))([eE][-+]?\d+)?$"
    marks = [mark for mark in ".," if re.search(sure.format(mark), some)]
    mark = marks[0] if len(marks) == 1 else None
    if marks[1:] or (not mark and (layout.separator == ";" or "," in some)):
        return mark, set()
    number = rf"-?(0|[1-9]\d{{0,14}})([{mark or '.'}]\d+)?([eE][-+]?\d+)?"
    samples, nulls = pa.array(columns, pa.string()), "|".join(map(re.escape, _NULLS))
    plain = matches(samples, rf"^(({number}|{nulls})\n)*$") & matches(samples, "[0-9]")
    header = Header(layout.header, layout.width, "")
    like = wanted.like
    texts = [wanted.id, like and like.id, *wanted.types, *wanted.labels]
    texts += [column.name for column in (like and like.schema) or () if column.levels]
    as_text = {header.position(name) for name in texts if name and header.has(name)}
    return mark, set(np.flatnonzero(plain).tolist()) - as_text - {0}


def _parse(
    path: Path, layout: Layout, encoding: str | None, plain: set[int], mark: str
) -> tuple[list[pa.ChunkedArray], np.ndarray]:
    """The columns without their empty rows, and the line of each row."""
    names = [str(at) for at in range(layout.width)]
    types = {
        name: pa.float64() if at in plain else _text_type([row[at] for row in layout.sample])
        for at, name in enumerate(names)
    }
    odd_rows: list[Any] = []
    skipped: list[int] = []
    blanks: list[np.ndarray] = []

    def on_odd_row(row: Any) -> str:
        if row.text.strip(f'{layout.delimiter} \t"\x1a') and not row.text.startswith("# "):
            odd_rows.append(row)
            return "error"
        skipped.append(row.number)
        return "skip"

    def batches(stream: pa.NativeFile, encoding: str) -> Iterator[pa.RecordBatch]:
        block = min(_LARGEST_BLOCK, max(_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN * layout.width))
        for batch in pa.csv.open_csv(
            stream,
            pa.csv.ReadOptions(
                column_names=names,
                skip_rows=layout.skipped,
                use_threads=False,  # With threads, Arrow does not know the number of a faulty row.
                block_size=block,
                encoding=encoding,
            ),
            pa.csv.ParseOptions(
                delimiter=layout.delimiter,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_odd_row,
            ),
            pa.csv.ConvertOptions(column_types=types, null_values=_NULLS, decimal_point=mark),
        ):
            # In a single column, an empty line is a missing cell.
            blank = _blank_rows(batch) if layout.width > 1 else np.zeros(len(batch), bool)
            blanks.append(blank)
            yield batch.filter(~blank) if blank.any() else batch

    try:
        with _tidied(path, layout, encoding) if layout.untidy else open_bytes(path) as stream:
            columns = held_columns(batches(stream, "utf8" if layout.untidy else encoding or "utf8"))
    except (pa.ArrowInvalid, UnicodeError) as error:
        if odd_rows:
            raise _wrong_width(odd_rows[0], path, layout) from None
        if isinstance(error, UnicodeError) or "invalid UTF8" in str(error):
            raise wrong_encoding(path, encoding) from None
        if "straddl" in str(error):
            raise _open_quote(path, encoding) from None
        raise
    blank = np.concatenate([np.empty(0, bool), *blanks])
    lines = np.arange(len(blank) + len(skipped)) + layout.skipped + 1
    return columns, np.delete(lines, np.array(skipped, int) - layout.skipped - 1)[~blank]


def _text_type(sample: list[str]) -> pa.DataType:
    """Words that repeat take a quarter of the memory as positions in a dictionary."""
    repeats = len(set(sample)) < len(sample) / 2
    return pa.dictionary(pa.int32(), pa.string()) if repeats else pa.string()


def _tidied(path: Path, layout: Layout, encoding: str | None) -> pa.NativeFile:
    with open_text(path, encoding) as text:
        blocks = iter(lambda: "".join(text.readlines(_BLOCK_BYTES)), "")
        tidied = (tidy(block, layout.separator).encode() for block in blocks)
        return pa.BufferReader(spool((np.frombuffer(block, "u1"),) for block in tidied)[0])


def _blank(column: Any) -> np.ndarray:
    if pa.types.is_dictionary(column.type):
        column = column.cast(pa.string())
    is_text = column.type == pa.string()
    blank = pc.equal(pc.utf8_trim(column, " \t\x1a"), "") if is_text else column.is_null()
    return blank.to_numpy(zero_copy_only=False)


def _blank_rows(batch: pa.RecordBatch) -> np.ndarray:
    blank = np.ones(len(batch), bool)
    for at in range(batch.num_columns):
        blank &= _blank(batch.column(at))
        if not blank.any():
            break
    return blank


def _wrong_width(row: Any, path: Path, layout: Layout) -> LayerzooError:
    repair = "Close or remove its quote" if "\n" in row.text.strip() else "Complete or remove it"
    return LayerzooError(
        f"Line {row.number} of {path.name} has {row.actual_columns} cells, and the others have "
        f"{layout.width}: {row.text[:60]!r}. {repair}."
    )


def _stray_quote(place: str, source: str) -> LayerzooError:
    return LayerzooError(
        f"A quote in {place} of {source} is not closed, and takes in the lines after it. "
        "Close or remove it."
    )


def _open_quote(path: Path, encoding: str | None) -> LayerzooError:
    with open_text(path, encoding) as text:
        last = max((n for n, line in enumerate(text, 1) if line.count('"') % 2), default=0)
    if last:
        return _stray_quote(f"line {last}", path.name)
    return LayerzooError(f"A line of {path.name} is over {_BLOCK_BYTES:,} bytes long. Shorten it.")


def _refuse_stray_quotes(table: Table) -> None:
    """A cell may hold line breaks, but not lines that are themselves rows of the table."""
    width = len(table.columns)
    for at, cells in enumerate(table.columns):
        if not cells.holds_text:
            continue
        broken = np.flatnonzero(matches(cells.texts, "[\r\n]"))
        swallowing = []
        for code in broken:
            lines = filter(str.strip, cells.texts[code].as_py().splitlines())
            first, second = (next(lines, "").count(table.separator) for _ in range(2))
            if first >= width - 1 - at and (second >= width - 1 or second == at):
                swallowing.append(code)
        if 2 * len(swallowing) > len(broken):
            row = int(np.isin(cells.codes, swallowing).argmax())
            raise _stray_quote(table.place(row), table.source)
