"""One pass over rows that checks them, and measures what scaling needs."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse

from layerzoo.data.dataset import Dataset, check_finite
from layerzoo.data.rows import Rows
from layerzoo.lookahead import map_ahead

# A sample this large gives medians and deviations well enough, in a tenth of a second.
_SAMPLE_VALUES, _FEWEST_ROWS, _MOST_ROWS = 2**22, 32, 20_000
_LONG_ROW = 4096


@dataclass
class Summary:
    """Exact extremes of each column, and a sample of rows for all else."""

    low: np.ndarray
    high: np.ndarray
    sample: np.ndarray
    fingerprint: str

    @property
    def whole_numbers(self) -> bool:
        return bool((self.sample == np.rint(self.sample)).all())


def _extremes(block: scipy.sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Of each column. SciPy's own would first transpose the block."""
    full = np.bincount(block.indices, minlength=block.shape[1]) == block.shape[0]
    least, most = (np.where(full, end, 0).astype("float32") for end in (np.inf, -np.inf))
    with np.errstate(invalid="ignore"):  # NaN spreads to its column's extremes, and is reported.
        np.minimum.at(least, block.indices, block.data)
        np.maximum.at(most, block.indices, block.data)
    return least, most


def _dense_extremes(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of each column. NumPy is slow down short rows, so several are first laid side by side."""
    (rows, columns), abreast = block.shape, _LONG_ROW // block.shape[1]
    if abreast < 2 or rows < abreast or not block.flags.c_contiguous:
        return block.min(axis=0), block.max(axis=0)
    whole = rows - rows % abreast
    wide, rest = block[:whole].reshape(-1, abreast * columns), block[whole:]
    least = np.vstack([wide.min(axis=0).reshape(abreast, columns), rest]).min(axis=0)
    return least, np.vstack([wide.max(axis=0).reshape(abreast, columns), rest]).max(axis=0)


def summarise_input(dataset: Dataset, rows: Rows) -> Summary:
    """`rows` are the dataset's, as a bottom stage takes them. The fingerprint of a table that was
    expanded is that of its cells, which are far fewer."""
    if rows.columns == dataset.rows.columns:
        return summarise(rows, dataset.name, dataset.names)
    digest = hashlib.sha256(str(rows.columns).encode())
    cells = dataset.rows
    for batch in cells.slices():
        block = cells.dense(batch) if cells.expands else cells.raw(batch)
        digest.update(np.ascontiguousarray(block).data)
    return replace(summarise(rows, dataset.name, hashed=False), fingerprint=digest.hexdigest())


def summarise(
    rows: Rows, name: str, names: Sequence[str] | None = None, hashed: bool = True
) -> Summary:
    low, high = np.full(rows.columns, np.inf, "float32"), np.full(rows.columns, -np.inf, "float32")
    digest = hashlib.sha256(str(rows.columns).encode())

    def measure(batch: slice) -> tuple[Any, ...]:
        block = rows.block(batch)
        if scipy.sparse.issparse(block):
            return batch, block, *_extremes(block), [block.indptr, block.indices, block.data]
        return batch, block, *_dense_extremes(block), [block]

    # The next block is measured while this one is hashed.
    for batch, block, least, most, parts in map_ahead(measure, rows.slices(rows.streaming_size), 2):
        if not np.isfinite([least, most]).all():
            check_finite(block, batch.start, name, names)
        low, high = np.minimum(low, least), np.maximum(high, most)
        for part in parts if hashed else ():
            digest.update(np.ascontiguousarray(part).data)
    count = min(max(_FEWEST_ROWS, _SAMPLE_VALUES // rows.columns), _MOST_ROWS)
    return Summary(low, high, rows.sample(count).dense(slice(None)), digest.hexdigest())
