"""Gathering batches into one array that moves to disk when it grows large."""

import tempfile
from collections.abc import Iterable
from contextlib import ExitStack
from typing import IO, Any

import numpy as np
import platformdirs
import scipy.sparse

from layerzoo.data.rows import RaggedRows, Rows, SparseRows
from layerzoo.errors import LayerzooError
from layerzoo.layers.sparse import SparseCodes

MEMORY_BYTES = 2**30


class Spool:
    """Rows appended in batches. The file that holds a large spool has no name, so it goes when
    its array does, even if the process is killed."""

    def __init__(self, cleanup: ExitStack) -> None:
        self._cleanup = cleanup
        self._buffer = bytearray()
        self._file: IO[bytes] | None = None

    def append(self, batch: np.ndarray) -> None:
        self._shape, self._dtype = (-1, *batch.shape[1:]), batch.dtype
        content = np.ascontiguousarray(batch).data
        if self._file is None and len(self._buffer) + content.nbytes <= MEMORY_BYTES:
            self._buffer += content
            return
        folder = platformdirs.user_cache_path("layerzoo")
        try:
            if self._file is None:
                folder.mkdir(parents=True, exist_ok=True)
                self._file = self._cleanup.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
                self._file.write(self._buffer)
                self._buffer = bytearray()
            self._file.write(content)
            self._file.flush()
        except OSError as error:
            raise LayerzooError(
                f"Cannot hold the rows in {folder}: {error.strerror}. "
                "Free some space there, or point XDG_CACHE_HOME at a larger disk."
            ) from error

    def array(self) -> np.ndarray:
        if self._file is None:
            return np.frombuffer(self._buffer, self._dtype).reshape(self._shape)
        return np.memmap(self._file, self._dtype, "r+").reshape(self._shape)


def spool(batches: Iterable[tuple[np.ndarray, ...]]) -> list[np.ndarray]:
    """Join tuples of batches into one array for each position. Empty if there were none."""
    spools: list[Spool] = []
    with ExitStack() as cleanup:
        for batch in batches:
            spools = spools or [Spool(cleanup) for _ in batch]
            for target, part in zip(spools, batch, strict=True):
                target.append(part)
        return [target.array() for target in spools]


def cache_codes(batches: Iterable[Any], columns: int) -> Rows:
    """Batches of dense or sparse codes, as rows for the next layer."""
    arrays = spool(batch if isinstance(batch, tuple) else (batch,) for batch in batches)
    return SparseRows(SparseCodes(*arrays), columns) if len(arrays) == 2 else Rows(arrays[0])


def spool_sparse(blocks: Iterable[Any], columns: int) -> scipy.sparse.csr_array:
    """Blocks of rows as one CSR matrix of float32, whose entries are on disk if they are many."""
    matrices = (scipy.sparse.csr_array(block, dtype="float32") for block in blocks)
    parts = ((m.data, m.indices.astype("int32", copy=False), np.diff(m.indptr)) for m in matrices)
    values, indices, lengths = spool(parts) or np.zeros((3, 0), "int32")
    return csr_from(
        values, indices, np.concatenate([[0], np.cumsum(lengths, dtype="int64")]), columns
    )


def csr_from(values: Any, indices: Any, starts: np.ndarray, columns: int) -> scipy.sparse.csr_array:
    """A matrix around these arrays. SciPy copies the indices unless `starts` is of their type."""
    if starts[-1] <= np.iinfo(indices.dtype).max:
        starts = starts.astype(indices.dtype)
    return scipy.sparse.csr_array((values, indices, starts), (len(starts) - 1, columns), copy=False)


def ragged(rows: Rows) -> RaggedRows:
    """The rows in sparse form, however they are stored."""
    if not rows.expands:
        rows = Rows(spool_sparse(map(rows.block, rows.slices()), rows.columns))
    return RaggedRows(rows)
