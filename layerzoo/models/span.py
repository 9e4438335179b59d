"""Stages that run together, from one row for each example to one row for each example."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from keras import ops

from layerzoo.data import Rows
from layerzoo.data.spool import cache_codes
from layerzoo.engine.rowwise import Rowwise
from layerzoo.models.stage import Stage

# Patches of one image are much alike, so a sample takes only this many from each, if it can.
_PATCHES_AN_IMAGE = 20


class Span:
    """One stage, or all from the one that cuts patches to the one that pools them. In between, an
    image is many rows, which are too large to keep."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        self.stages = list(stages)

    def prepare(self, x: Any) -> Any:
        """Examples as the top layer gets them."""
        for stage in self.stages[:-1]:
            x = stage.call(x)
        return self.stages[-1].prepare(x)

    def call(self, x: Any) -> Any:
        return self.stages[-1].encoder.call(self.prepare(x))

    def rowwise(self, function: Any, ragged: bool = False) -> Rowwise:
        """A function that takes as much memory as these stages, and reads their variables."""
        variables = [variable for stage in self.stages for variable in stage.variables]
        working_bytes = max(stage.working_bytes(ragged) for stage in self.stages)
        return Rowwise(function, variables, working_bytes, self.stages[-1].positions)

    def encode(self, rows: Rows, title: str) -> Rows:
        """The codes of all rows, in memory or on disk."""
        batches = self.rowwise(self.call, bool(rows.filled)).batches(rows, title)
        return cache_codes(batches, self.stages[-1].width)

    def sample_patches(self, images: Rows, count: int, rng: np.random.Generator) -> Rows:
        """`count` of the rows that the top stage cuts from images."""
        cutter = self.stages[-1]
        positions = math.prod(cutter.output_profile.positions)
        images = images.sample(math.ceil(count / min(_PATCHES_AN_IMAGE, positions)), rng)
        each, shape = math.ceil(count / len(images)), (-1, positions, cutter.width)
        cut = self.rowwise(lambda x: ops.reshape(self.call(x), shape))
        chosen = (
            patches[rng.choice(positions, each, replace=False)]
            for batch in cut.batches(images, "patches")
            for patches in batch
        )
        return cache_codes(chosen, cutter.width).sample(count, rng)


def spans(stages: Sequence[Stage]) -> Iterator[tuple[int, Span]]:
    """Each span, after the depth at which it ends."""
    starts = [at for at, stage in enumerate(stages) if not stage.record.input.positions]
    for start, end in zip(starts, [*starts[1:], len(stages)], strict=False):
        yield end, Span(stages[start:end])
