"""A head on frozen codes that are too wide for a sample of rows to settle, or descent to finish."""

from collections.abc import Iterator

import numpy as np

from layerzoo.data.spool import spool
from layerzoo.engine.progress import progress_bar
from layerzoo.lookahead import map_ahead
from layerzoo.training.normal_equations import NormalEquations
from layerzoo.training.scoring import calibration, record_scores
from layerzoo.training.tuner import Labelled, Tuner

# In proportion to the codes' variance. They are tried upwards, while held-out rows gain.
_PENALTIES = (0.01, 0.1, 1.0, 10.0, 100.0)
# Fewer rows at a time would leave XᵀX short of the processor's speed. The passes that follow do
# little with each row, and are fastest on a cacheful.
_BLOCK_ROWS, _PASS_ROWS = 2048, 256
# The passes under the hinge loss, at first and once the held-out rows have joined.
_FIRST_PASSES, _LAST_PASSES = 16, 8
# This turns indicators into plausible logits. Held-out rows then correct it.
_USUAL_STRETCH = 8


def solve_wide_head(
    tuner: Tuner, train: Labelled, held: Labelled, again: bool, scores: bool
) -> None:
    """Ridge regression, or for classes a support vector machine, on all of `train`. If `again`,
    the held-out rows join in at the end. If `scores`, the card first gets their score."""
    problem = _Problem(tuner, train)
    problem.learn_from(train)
    codes, truth = problem.coded(held), problem.wanted(held)
    least, best = np.inf, _PENALTIES[0]
    for penalty in _PENALTIES:
        error = np.square(_outputs(codes, problem.ridge(penalty)) - truth).sum()
        if error >= least:
            break
        least, best = error, penalty
    weights = problem.refined(problem.ridge(best), _FIRST_PASSES)
    outputs = _outputs(codes, weights)
    if scores:
        record_scores(tuner, train, held, tuner.task.misses(outputs, held.targets))
    stretch = 1.0
    if tuner.task.classes is not None:
        stretch = _USUAL_STRETCH * calibration(_USUAL_STRETCH * outputs, held.targets)
    if again:
        problem.include(codes, truth)
        weights = problem.refined(problem.ridge(best, start=weights), _LAST_PASSES)
    kernel = weights[:-1] / problem.scale
    tuner.model.kernel.assign(stretch * kernel)
    tuner.model.bias.assign(stretch * (weights[-1] - problem.origin @ kernel))


class _Problem:
    """Codes and their targets. The codes are centred and scaled, and so can be kept in float16."""

    def __init__(self, tuner: Tuner, examples: Labelled) -> None:
        self._tuner, self._parts = tuner, list[tuple[np.ndarray, np.ndarray]]()
        self._classifies = tuner.task.classes is not None
        some = tuner.codes(examples.rows.sample(_PASS_ROWS))
        self.origin = some.mean(axis=0, dtype="float64").astype("float32")
        self.scale = np.abs(some - self.origin).max() or np.float32(1)
        self._equations = NormalEquations(len(self.origin))

    def coded(self, examples: Labelled) -> np.ndarray:
        codes, most = self._tuner.codes(examples.rows), np.finfo("float16").max
        return np.clip((codes - self.origin) / self.scale, -most, most).astype("float16")

    def wanted(self, examples: Labelled) -> np.ndarray:
        classes, targets = self._tuner.task.classes, np.asarray(examples.targets)
        return targets if classes is None else targets == np.arange(len(classes))

    def learn_from(self, examples: Labelled) -> None:
        def blocks() -> Iterator[tuple[np.ndarray]]:
            with progress_bar("codes for the head", count := len(examples.rows)) as advance:
                for part in examples.rows.slices(_BLOCK_ROWS):
                    yield (codes := self.coded(examples.subset(np.arange(count)[part])),)
                    advance(len(codes))

        self.include(spool(blocks())[0], self.wanted(examples))

    def include(self, codes: np.ndarray, wanted: np.ndarray) -> None:
        with progress_bar("equations of the head", len(codes)) as advance:
            for start in range(0, len(codes), _BLOCK_ROWS):
                self._equations.add(block := codes[start : start + _BLOCK_ROWS].astype("float32"))
                advance(len(block))
        starts = range(0, len(codes), _PASS_ROWS)
        self._parts += [
            (codes[at : at + _PASS_ROWS], wanted[at : at + _PASS_ROWS]) for at in starts
        ]

    def ridge(self, penalty: float, start: np.ndarray | None = None) -> np.ndarray:
        """Ridge regression. A classifier that has a `start` only takes one pass on from it."""
        self._equations.factorise(penalty)
        if start is not None and self._classifies:
            return self._improved(start, hinge=True)
        shape = (len(self.origin) + 1, self._tuner.model.head.outputs)
        return self._improved(np.zeros(shape, "float32"), hinge=False)

    def refined(self, weights: np.ndarray, passes: int) -> np.ndarray:
        """Under the squared hinge loss, an output beyond its 0 or 1 is no error. So each pass takes
        such outputs as their own targets, and solves the ridge again, with Nesterov's momentum."""
        if not self._classifies:
            return weights
        before = weights
        with progress_bar("solving the head", passes) as advance:
            for done in range(passes):
                ahead = weights + done / (done + 3) * (weights - before)
                before, weights = weights, self._improved(ahead, hinge=True)
                advance(1)
        return weights

    def _improved(self, weights: np.ndarray, hinge: bool) -> np.ndarray:
        pull = np.zeros(weights.shape)
        for x, wanted in map_ahead(
            lambda part: (part[0].astype("float32"), part[1]), self._parts, 1
        ):
            excess = (wanted - _outputs(x, weights)).astype("float32")
            if hinge:
                excess *= (excess > 0) == wanted
            missed = excess.any(axis=1)
            pull[:-1] += (excess[missed].T @ x[missed]).T
            pull[-1] += excess.sum(axis=0)
        return self._equations.corrected(weights, pull)


def _outputs(codes: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return codes @ weights[:-1] + weights[-1]
