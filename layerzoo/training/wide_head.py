"""A head on frozen codes that are too wide for a sample of rows to settle, or descent to finish."""

import numpy as np

from layerzoo.engine.progress import progress_bar
from layerzoo.training.normal_equations import NormalEquations
from layerzoo.training.scoring import calibration, record_scores
from layerzoo.training.tuner import Labelled, Tuner

# In proportion to the codes' variance. They are tried upwards, while held-out rows gain.
_PENALTIES = (0.01, 0.1, 1.0, 10.0, 100.0)
# Fewer rows at a time would leave the products short of the processor's speed.
_BLOCK_ROWS = 2048
# This turns indicators into plausible logits. Held-out rows then correct it.
_USUAL_STRETCH = 8


def solve_wide_head(tuner: Tuner, train: Labelled, held: Labelled, again: bool) -> None:
    """Ridge regression on all of `train`. If `again`, the held-out rows join in at the end."""
    model, classes = tuner.model, tuner.task.classes
    equations = NormalEquations(*model.kernel.shape)

    def wanted(targets: np.ndarray | None) -> np.ndarray:
        assert targets is not None
        return targets if classes is None else targets == np.arange(len(classes))

    with progress_bar("solving the head", len(train.rows)) as advance:
        for part in train.rows.slices(_BLOCK_ROWS):
            some = train.subset(np.arange(len(train.rows))[part])
            equations.add(tuner.codes(some.rows), wanted(some.targets))
            advance(len(some.rows))

    codes, truth, least = tuner.codes(held.rows), wanted(held.targets), np.inf
    for penalty in _PENALTIES:
        kernel, bias = equations.solve(penalty)
        if (error := np.square(codes @ kernel + bias - truth).sum()) >= least:
            break
        least, best = error, (penalty, kernel, bias)
    penalty, kernel, bias = best
    outputs = codes @ kernel + bias
    record_scores(tuner, train, held, tuner.task.misses(outputs, held.targets))
    stretch = 1.0
    if classes is not None:
        stretch = _USUAL_STRETCH * calibration(_USUAL_STRETCH * outputs, held.targets)
    if again:
        equations.add(codes, truth)
        kernel, bias = equations.solve(penalty)
    model.kernel.assign(stretch * kernel)
    model.bias.assign(stretch * bias)
