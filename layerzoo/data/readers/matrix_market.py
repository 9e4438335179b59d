"""Sparse matrices in the Matrix Market format, `.mtx`, alone or as Cell Ranger writes them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

from layerzoo.data.dataset import Dataset, from_array
from layerzoo.data.spool import csr_from, spool
from layerzoo.errors import LayerzooError
from layerzoo.limits import check_memory

# A file with more entries is read in chunks of this many, straight into its final arrays.
_CHUNK_ENTRIES = 2**23
# What SciPy holds for each entry while it sorts a whole file.
_BYTES_AN_ENTRY = 32
_GENES = "Gene Expression"


def cell_ranger_matrix(folder: Path) -> Path | None:
    """The matrix in a folder that Cell Ranger wrote."""
    found = [path for path in folder.iterdir() if path.name.endswith((".mtx", ".mtx.gz"))]
    if len(found) > 1:
        raise LayerzooError(f"The folder {folder.name} has several .mtx files. Name one of them.")
    return found[0] if found else None


def read_matrix_market(path: Path, transpose: bool) -> Dataset:
    """With Cell Ranger's lists of features and barcodes beside it, each column is a cell."""
    import pandas as pd  # It is slow to import, and every command passes through this module.

    features, barcodes = _beside(path, "features", "genes"), _beside(path, "barcodes")
    if not (features and barcodes):
        return from_array(_load(path, transpose), path.name)
    if transpose:
        raise LayerzooError(
            f"{path.name} is Cell Ranger's, and its cells already become rows. Leave transpose out."
        )
    genes, cells = (
        pd.read_csv(file, sep="\t", header=None, dtype=str, keep_default_na=False)
        for file in (features, barcodes)
    )
    counts = _load(path, transposed=True)
    if counts.shape != (len(cells), len(genes)):
        raise LayerzooError(
            f"{path.name} has {counts.shape[1]:,} features and {counts.shape[0]:,} cells, but "
            f"{features.name} has {len(genes):,} lines and {barcodes.name} {len(cells):,}. Use the "
            "three files of one run, with no headers."
        )
    # Antibody and guide counts are on scales of their own, and would swamp the genes.
    if 2 in genes and 0 < (is_gene := (genes[2] == _GENES).to_numpy()).sum() < len(genes):
        counts, genes = counts.tocsr()[:, is_gene], genes[is_gene]
    symbols = genes[1 if 1 in genes else 0].tolist()
    name, ids = path.resolve().parent.name, cells[0].to_numpy(object)
    return from_array(counts, name, names=symbols, ids=ids, id_name="barcode")


def _beside(matrix: Path, *stems: str) -> Path | None:
    """Archives put a sample's name in front of all three files."""
    prefix, is_matrix, _ = matrix.name.rpartition("matrix.mtx")
    names = [f"{prefix}{stem}.tsv{packed}" for stem in stems for packed in ("", ".gz")]
    return next(filter(Path.exists, map(matrix.with_name, names)), None) if is_matrix else None


def _load(path: Path, transposed: bool) -> Any:
    rows, columns, entries, form, field, symmetry = scipy.io.mminfo(path)
    plain = (form, symmetry) == ("coordinate", "general") and field in ("integer", "real")
    if plain and entries > _CHUNK_ENTRIES:
        shape = (columns, rows) if transposed else (rows, columns)
        if (matrix := _in_chunks(path, shape, entries, transposed)) is not None:
            return matrix
    repair = "Sort its entries by example, or save it with scipy.sparse.save_npz."
    check_memory(_BYTES_AN_ENTRY * entries, f"Reading {path.name}", repair)
    matrix = scipy.io.mmread(path, spmatrix=False)
    return matrix.T if transposed else matrix


def _in_chunks(path: Path, shape: tuple[int, int], entries: int, transposed: bool) -> Any:
    """`None` if the entries are not in order of example."""
    import pandas as pd

    lengths, last, in_order = np.zeros(shape[0], "int64"), 0, True

    def chunks() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        nonlocal last, in_order
        options = {"sep": r"\s+", "comment": "%", "dtype": "float64", "chunksize": _CHUNK_ENTRIES}
        # The line of sizes has three numbers too, and so serves as the header.
        with pd.read_csv(path, header=0, names=range(3), **options) as reader:
            for chunk in reader:
                cells = chunk.to_numpy()
                places = cells[:, [1, 0] if transposed else [0, 1]] - 1
                if not ((places >= 0) & (places < shape)).all():
                    raise ValueError("an entry lies outside the matrix")
                row, column = places.T.astype("int32")
                if not (in_order := (np.diff(row, prepend=last) >= 0).all()):
                    return
                lengths[:] += np.bincount(row, minlength=shape[0])
                last = row[-1]
                yield cells[:, 2].astype("float32"), column

    parts = spool(chunks())
    if not in_order:
        return None
    if lengths.sum() != entries:
        raise ValueError(f"it announces {entries:,} entries, and has {lengths.sum():,}")
    return csr_from(parts[0], parts[1], np.concatenate([[0], np.cumsum(lengths)]), shape[1])
