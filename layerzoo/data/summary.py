"""One pass over rows that checks them, and measures what scaling needs."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from layerzoo.data.dataset import check_finite
from layerzoo.data.rows import Rows

# A sample this large gives medians and deviations well enough, in a tenth of a second.
_SAMPLE_VALUES, _FEWEST_ROWS, _MOST_ROWS = 2**22, 32, 20_000
_SPARSE_BATCH_ROWS = 4096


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


def summarise(rows: Rows, name: str, names: Sequence[str] | None = None) -> Summary:
    low, high = np.full(rows.columns, np.inf, "float32"), np.full(rows.columns, -np.inf, "float32")
    digest = hashlib.sha256(str(rows.columns).encode())
    for batch in rows.slices(_SPARSE_BATCH_ROWS if rows.expands else None):
        block = rows.block(batch)
        if scipy.sparse.issparse(block):
            least, most = (np.ravel(e.toarray()) for e in (block.min(axis=0), block.max(axis=0)))
            parts = [block.indptr, block.indices, block.data]
        else:
            least, most, parts = block.min(axis=0), block.max(axis=0), [block]
        if not np.isfinite([least, most]).all():
            check_finite(block, batch.start, name, names)
        low, high = np.minimum(low, least), np.maximum(high, most)
        for part in parts:
            digest.update(np.ascontiguousarray(part).data)
    count = min(max(_FEWEST_ROWS, _SAMPLE_VALUES // rows.columns), _MOST_ROWS)
    return Summary(low, high, rows.sample(count).dense(slice(None)), digest.hexdigest())
