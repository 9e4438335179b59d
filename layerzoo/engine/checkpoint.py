"""Saving a run after an epoch, so that it can go on from there."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np

from layerzoo.files import replacing

type Curves = dict[str, list[float]]

_MOST_TIME_SPENT_SAVING = 0.05


class Checkpoint:
    """One file. Its name must change with anything that changes the run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._due = 0.0

    def load(self) -> tuple[int, list[np.ndarray], Curves] | None:
        """The epochs done, the state and the curves, if a run was saved."""
        if not self.path.exists():
            return None
        with np.load(self.path) as saved:
            state = [saved[f"arr_{i}"] for i in range(len(saved.files) - 2)]
            return int(saved["epoch"]), state, json.loads(str(saved["curves"]))

    def save(
        self, epoch: int, state: Callable[[], list[np.ndarray]], curves: Curves, last: bool
    ) -> None:
        """Save, unless epochs are so short that saving each would slow the run."""
        start = time.monotonic()
        if start < self._due and not last:
            return
        with suppress(OSError):  # The write below then fails too, and says why.
            self.path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(self.path) as draft:
            np.savez(draft, *state(), epoch=epoch, curves=json.dumps(curves))
        self._due = start + (time.monotonic() - start) / _MOST_TIME_SPENT_SAVING
