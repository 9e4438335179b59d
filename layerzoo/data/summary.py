"""One pass over rows that checks them, and measures what scaling needs."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse

from layerzoo.data.dataset import check_finite
from layerzoo.data.rows import Rows

_SAMPLE_VALUES = 2**22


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
    for batch in rows.slices(4096 if rows.expands else None):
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
    count = min(len(rows), max(32, _SAMPLE_VALUES // rows.columns), 20_000)
    chosen = np.sort(np.random.default_rng(0).choice(len(rows), count, replace=False))
    return Summary(low, high, rows.dense(chosen), digest.hexdigest())
