"""Checkpoints for the descents of one fine-tuning."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import keras
import numpy as np
from keras import ops

from layerzoo.engine.backends import backend
from layerzoo.engine.checkpoint import Checkpoint


class Checkpoints:
    """Gives each descent a file of its own.

    Args:
        job: All that sets this fine-tuning apart from others, except for the weights.
        paths: Each file is added to this list.
    """

    def __init__(self, folder: Path, job: Sequence[Any], paths: list[Path]) -> None:
        self._folder, self._paths = folder.absolute(), paths
        self._digest = hashlib.sha256()
        self._take_in([*job, keras.backend.backend(), backend.shard_count()])

    def next(self, variables: Sequence[keras.Variable], *more: Any) -> Checkpoint:
        """The file of a descent from the variables' values, after the descents so far."""
        self._take_in([*map(ops.convert_to_numpy, variables), *more])
        self._paths.append(self._folder / f"{self._digest.hexdigest()[:32]}.npz")
        return Checkpoint(self._paths[-1])

    def _take_in(self, parts: Sequence[Any]) -> None:
        for part in parts:
            is_array = isinstance(part, np.ndarray)
            self._digest.update(part.tobytes() if is_array else repr(part).encode())
