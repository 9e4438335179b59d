"""Readers of files that hold one array."""

import gzip
import math
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
import scipy.sparse

from layerzoo.data.dataset import Dataset, from_array
from layerzoo.data.spool import spool
from layerzoo.errors import LayerzooError, abridge

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_FEATURE_KEYS = ("x", "data", "features", "x_train", "arr_0")
_LABEL_KEYS = ("y", "labels", "target", "y_train")


def load_npy(path: Path) -> np.ndarray:
    return np.lib.format.open_memmap(path, mode="r")


def load_idx(path: Path) -> np.ndarray:
    """The format of MNIST: two zero bytes, a type, a rank, the sizes, then the values."""
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        magic = file.read(4)
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _IDX_TYPES:
            raise ValueError("it does not start as an idx file does")
        shape = np.frombuffer(file.read(4 * magic[3]), ">u4", magic[3]).tolist()
        chunks = iter(lambda: file.read(2**24), b"")
        (content,) = spool((np.frombuffer(c, "u1"),) for c in chunks) or [np.empty(0, "u1")]
    dtype = np.dtype(_IDX_TYPES[magic[2]])
    expected = math.prod(shape) * dtype.itemsize
    if content.size != expected:
        raise ValueError(f"its header announces {expected:,} bytes, and {content.size:,} follow")
    return content.view(dtype).reshape(shape)


def load_matrix_market(path: Path) -> Any:
    return scipy.io.mmread(path)


def read_npz(path: Path, label: str | None = None) -> Dataset:
    """A SciPy sparse matrix, or NumPy arrays of which one holds the features."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        if {"format", "shape", "data"} <= set(archive.files):
            return from_array(scipy.sparse.load_npz(path), path.name)
        labels = [key for key in archive.files if key == label] or [
            key for key in archive.files if key.lower() in _LABEL_KEYS
        ]
        others = [key for key in archive.files if key not in labels[:1]]
        features = others if len(others) == 1 else [k for k in others if k.lower() in _FEATURE_KEYS]
        if len(features) != 1:
            raise LayerzooError(
                f"{path.name} holds the arrays {abridge(archive.files)}, and it is unclear which "
                "has the features. Save them under the name x, and any labels under y."
            )
        dataset = from_array(archive[features[0]], path.name)
        if labels:
            dataset.labels, dataset.label_names = archive[labels[0]], labels[:1]
        return dataset


def read_amat(path: Path) -> Dataset:
    """One example a line, separated by spaces, with the label last."""
    import pandas as pd

    with pd.read_csv(
        path, sep=r"\s+", header=None, dtype="float32", comment="#", chunksize=2048
    ) as chunks:
        features, labels = spool((a[:, :-1], a[:, -1]) for a in (c.to_numpy() for c in chunks))
    if np.isnan(labels).any():
        raise ValueError(f"example {np.isnan(labels).argmax() + 1} is shorter than the first")
    whole = (labels == np.rint(labels)).all()
    return from_array(features, path.name, labels=labels.astype("int64") if whole else labels)
