"""AnnData objects, and their `.h5ad` files."""

import shutil
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import scipy.sparse

from layerzoo.data.columns import Wanted
from layerzoo.data.dataset import Dataset, from_array
from layerzoo.data.labels import labels_of_values
from layerzoo.data.spool import spool, spool_sparse
from layerzoo.errors import LayerzooError, unknown
from layerzoo.files import replacing

CODES = "X_layerzoo"

_BLOCK_ROWS = 4096


def is_annotated(source: Any) -> bool:
    return all(hasattr(source, part) for part in ("obs_names", "var_names", "X"))


def read_h5ad(path: Path, wanted: Wanted) -> Dataset:
    cells = _anndata().read_h5ad(path, backed="r")
    try:
        return read_annotated(cells, wanted, path.name)
    finally:
        cells.file.close()


def read_annotated(cells: Any, wanted: Wanted, name: str = "the AnnData") -> Dataset:
    """`X`, with the names of `var`. Labels and ids are columns of `obs`."""
    if (matrix := cells.X) is None:
        raise LayerzooError(f"{name} has no matrix X. Set X to the layer that holds the counts.")
    if getattr(matrix, "format", None) == "csc" and hasattr(matrix, "to_memory"):
        matrix = matrix.to_memory()  # Its rows are scattered all over the file.
    elif not (isinstance(matrix, np.ndarray) or scipy.sparse.issparse(matrix)):
        blocks = (matrix[at : at + _BLOCK_ROWS] for at in range(0, matrix.shape[0], _BLOCK_ROWS))
        sparse = hasattr(matrix, "format")
        matrix = spool_sparse(blocks, matrix.shape[1]) if sparse else spool(zip(blocks))[0]

    obs = getattr(cells, "obs", {})
    for column in (*wanted.labels, *filter(None, [wanted.id])):
        if column not in obs:
            raise unknown(f"column of the obs of {name}", column, map(str, obs))
    remembered = [column for column in wanted.like.labels if column in obs] if wanted.like else []
    dataset = from_array(matrix, name, names=list(map(str, cells.var_names)))
    dataset.ids = np.asarray(obs[wanted.id] if wanted.id else cells.obs_names, object)
    dataset.id_name = wanted.id or "cell"
    if labels := list(wanted.labels) or remembered:
        dataset.labels = labels_of_values(obs[labels if labels[1:] else labels[0]])
        dataset.label_names = labels
    return dataset


def copy_with_codes(source: Path, target: Path, codes: Any) -> None:
    """Copy a `.h5ad` file, and put the codes in its `obsm`."""
    import h5py

    with replacing(target) as draft:
        shutil.copyfile(source, draft)
        with h5py.File(draft, "r+") as file:
            _anndata().io.write_elem(file.require_group("obsm"), CODES, codes)


def _anndata() -> ModuleType:
    try:
        import anndata
    except ImportError:
        raise LayerzooError(
            "A .h5ad file needs the package anndata. Install it, or layerzoo's extra [anndata]."
        ) from None
    return anndata
