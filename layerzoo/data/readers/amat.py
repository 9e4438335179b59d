"""The `.amat` files of Larochelle's variations of MNIST."""

from pathlib import Path

import numpy as np

from layerzoo.data.dataset import Dataset, from_array
from layerzoo.data.labels import whole_if_possible
from layerzoo.data.spool import spool


def read_amat(path: Path) -> Dataset:
    """One example a line, separated by spaces, with the label last."""
    import pandas as pd

    with pd.read_csv(
        path, sep=r"\s+", header=None, dtype="float32", comment="#", chunksize=2048
    ) as chunks:
        features, labels = spool((a[:, :-1], a[:, -1]) for a in (c.to_numpy() for c in chunks))
    if np.isnan(labels).any():
        raise ValueError(f"example {np.isnan(labels).argmax() + 1} is shorter than the first")
    return from_array(features, path.name, labels=whole_if_possible(labels))
