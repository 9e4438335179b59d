"""Sparse matrices in the Matrix Market format, `.mtx`."""

from pathlib import Path
from typing import Any

import scipy.io


def load_matrix_market(path: Path) -> Any:
    return scipy.io.mmread(path)
