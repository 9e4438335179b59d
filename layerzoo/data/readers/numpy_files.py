"""NumPy's `.npy` and `.npz` files, and SciPy's sparse `.npz`."""

from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse

from layerzoo.data.dataset import Dataset, from_array
from layerzoo.data.labels import labels_of_values
from layerzoo.data.spool import csr_from, spool
from layerzoo.errors import LayerzooError, abridge, unknown

_FEATURE_KEYS = ("x", "data", "features", "x_train", "arr_0")
_LABEL_KEYS = ("y", "labels", "target", "y_train")
_CHUNK_VALUES = 2**22


def load_npy(path: Path) -> np.ndarray:
    return np.lib.format.open_memmap(path, mode="r")


def read_npz(path: Path, label: str | None = None) -> Dataset:
    """A SciPy sparse matrix, or NumPy arrays of which one holds the features."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        if {"format", "shape", "data"} <= set(archive.files):
            return from_array(_load_sparse(path, archive), path.name)
        if label is not None and label not in archive.files:
            raise unknown(f"array of {path.name}", label, archive.files)
        usual = [key for key in archive.files if key.lower() in _LABEL_KEYS]
        labels = usual if label is None else [label]
        others = [key for key in archive.files if key not in labels[:1]]
        features = others if len(others) == 1 else [k for k in others if k.lower() in _FEATURE_KEYS]
        if len(features) != 1:
            raise LayerzooError(
                f"{path.name} holds the arrays {abridge(archive.files)}, and it is unclear which "
                "has the features. Save them under the name x, and any labels under y."
            )
        dataset = from_array(archive[features[0]], path.name)
        if labels:
            dataset.labels, dataset.label_names = labels_of_values(archive[labels[0]]), labels[:1]
        return dataset


def _load_sparse(path: Path, archive: Any) -> Any:
    """The entries of a CSR matrix are unpacked a chunk at a time, to disk if they are many."""
    if archive["format"].item() not in (b"csr", "csr"):
        return scipy.sparse.load_npz(path)
    values, indices = _stream(archive, "data", "float32"), _stream(archive, "indices", "int32")
    matrix = csr_from(values, indices, archive["indptr"], int(archive["shape"][1]))
    matrix.check_format()  # SciPy's own routines would read past the arrays of a damaged file.
    return matrix


def _stream(archive: Any, key: str, dtype: str) -> np.ndarray:
    with archive.zip.open(f"{key}.npy") as file:
        np.lib.format.read_magic(file)
        stored = np.lib.format.read_array_header_1_0(file)[2]
        if stored.kind not in "biuf":
            raise ValueError(f"its entries are of the type {stored}, and not real numbers")
        chunks = iter(lambda: file.read(_CHUNK_VALUES * stored.itemsize), b"")
        parts = spool((np.frombuffer(chunk, stored).astype(dtype, copy=False),) for chunk in chunks)
    return parts[0] if parts else np.empty(0, dtype)
