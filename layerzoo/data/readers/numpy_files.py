"""NumPy's `.npy` and `.npz` files, and SciPy's sparse `.npz`."""

from pathlib import Path

import numpy as np
import scipy.sparse

from layerzoo.data.dataset import Dataset, from_array
from layerzoo.data.labels import labels_of_values
from layerzoo.errors import LayerzooError, abridge, unknown

_FEATURE_KEYS = ("x", "data", "features", "x_train", "arr_0")
_LABEL_KEYS = ("y", "labels", "target", "y_train")


def load_npy(path: Path) -> np.ndarray:
    return np.lib.format.open_memmap(path, mode="r")


def read_npz(path: Path, label: str | None = None) -> Dataset:
    """A SciPy sparse matrix, or NumPy arrays of which one holds the features."""
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        if {"format", "shape", "data"} <= set(archive.files):
            return from_array(scipy.sparse.load_npz(path), path.name)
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
