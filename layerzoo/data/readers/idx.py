"""The idx files of MNIST."""

import gzip
import math
from pathlib import Path

import numpy as np

from layerzoo.data.spool import spool

_IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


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
