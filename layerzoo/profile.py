"""What is known of a layer's input before the layer is built."""

import math
from dataclasses import dataclass, replace

# An entry of a sparse batch is its row, its column and its value.
ENTRY_BYTES = 12


@dataclass(frozen=True)
class Profile:
    """The size and kind of a matrix of rows.

    Attributes:
        rows: How many rows there are to train on.
        columns: The width of a row.
        entries: The entries in a row of sparse codes; `None` for dense rows.
        one_hot: Whether every entry of the sparse codes is exactly 1.
        bounded: Whether values read as intensities in [0, 1], as pixels and probabilities do.
        groups: For a table, which of its columns each column here comes from. A category's
            indicators share a number, as do a date's trend and cycles. Empty for other rows.
        missing_flags: The columns that are above zero where their group's cell was missing.
        filled: If raw rows are mostly zero, the mean number of entries in one that are not.
        counts: Whether the rows are counts, or like them in being wide, flat and mostly zero.
        shape: If each row is an image, its height, width and channels.
        positions: If the rows are patches, how many lie down and across an image. In `call`, all
            those of one image follow each other, line by line.
    """

    rows: int
    columns: int
    entries: int | None = None
    one_hot: bool = False
    bounded: bool = False
    groups: tuple[int, ...] = ()
    missing_flags: tuple[int, ...] = ()
    filled: float | None = None
    counts: bool = False
    shape: tuple[int, ...] = ()
    positions: tuple[int, ...] = ()

    @property
    def row_bytes(self) -> int:
        if self.filled:
            return ENTRY_BYTES * math.ceil(self.filled)
        return 8 * self.entries if self.entries else 4 * self.columns

    def dense(self) -> Profile:
        """The same rows, made dense."""
        return replace(self, entries=None, one_hot=False, filled=None)
