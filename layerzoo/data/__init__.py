"""Any source of data becomes `Rows`: sized, and readable in any order."""

from layerzoo.data.dataset import Dataset
from layerzoo.data.rows import Rows, SparseRows
from layerzoo.data.sources import read

__all__ = ["Dataset", "Rows", "SparseRows", "read"]
