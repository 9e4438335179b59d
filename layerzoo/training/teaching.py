"""Fine-tuning as a student of teachers, who pass on what the labels say of every other row."""

import math

import numpy as np

from layerzoo.data import Rows
from layerzoo.records import Run
from layerzoo.training.committee import Advice, advise
from layerzoo.training.pool import Pool
from layerzoo.training.scoring import calibration, record_scores
from layerzoo.training.settings import MOST_TAUGHT_LABELS, MOST_TAUGHT_OUTPUTS
from layerzoo.training.tuner import Labelled, Tuner
from layerzoo.training.validation import FEW_ROWS, hold_out

# The neighbour graph takes time in the square of its rows.
_FEWEST_ROWS, _MOST_ROWS, _MOST_BYTES = 4, 60_000, 2**28
# Blends fill up small data, to this many rows or this many for each real one.
_ENOUGH_ROWS, _MOST_FOR_EACH = 24_000, 20
# Consistency moves rows by at most this share of their spread. More lands them in other classes.
_REACH = 0.24
# It forgets the labels, and so should get about as many wrong as the teachers do on left-out rows.
# With this share more, it has gone astray.
_SLACK = 0.03
# Of many labels, the held-out ones add little, and so get this share of a lesson's epochs.
_SHORT_LESSON = 1 / 3
# Teachers take time in the cube of the labels. So with many, those held out are lost, and are few.
_MOST_LABELS_TAUGHT_TWICE, _MOST_HELD_OUT = 4000, 300


def can_teach(labels: int, outputs: int, rows: Rows) -> bool:
    most_labels = min(MOST_TAUGHT_LABELS, _MOST_BYTES // rows.row_bytes)
    return (
        2 <= labels <= most_labels and outputs <= MOST_TAUGHT_OUTPUTS and len(rows) >= _FEWEST_ROWS
    )


def lesson_size(rows: Rows) -> int:
    """How many rows the student learns from, real ones and blends."""
    wanted = max(len(rows), min(_ENOUGH_ROWS, _MOST_FOR_EACH * len(rows)))
    return min(wanted, _MOST_ROWS, _MOST_BYTES // rows.row_bytes)


class Course:
    """Teaches a tuner's model from `rows`, of which those at `index` have `targets`."""

    def __init__(self, tuner: Tuner, rows: Rows, index: np.ndarray, targets: np.ndarray) -> None:
        self._tuner, self._seed, body = tuner, tuner.settings.seed, tuner.model.body
        size, others = lesson_size(rows), np.setdiff1d(np.arange(len(rows)), index)
        others = np.random.default_rng(self._seed).permutation(others)[: size - len(index)]
        chosen = np.union1d(index, others)
        real = rows.block(chosen) if rows.filled else rows.dense(chosen)
        self._pool = Pool(real, size, body.stages[0].record.input, body.scaled, self._seed)
        self._all = tuner.labelled(body.as_taken(self._pool.rows), None)
        self._codes = tuner.codes(self._all.rows)
        self._known, self._targets = np.searchsorted(chosen, index), targets
        self._runs: list[Run] = []
        self._is_consistent, self._left_out_error = False, 0.0

    def run(self, validation: Labelled | float | None) -> list[Run]:
        """Teach, with other rows or a share of the labels held out. `None` is the default share."""
        tuner, everything = self._tuner, np.ones(len(self._known), bool)
        if isinstance(validation, Labelled):
            factor = self._teach(everything, validation)
        elif not (held := self._held_out(validation)).any():
            factor = self._teach(everything, None)
        else:
            factor = self._teach(~held, self._labelled(held), self._known[held])
            most = FEW_ROWS if self._pool.is_wide else _MOST_LABELS_TAUGHT_TWICE
            if validation is None and len(everything) < most:
                self._teach_again(everything)
        # The teachers are calibrated, and so is their student until it sharpens its own answers.
        tuner.scale_outputs(factor if self._is_consistent else 1.0)
        return self._runs

    def _held_out(self, share: float | None) -> np.ndarray:
        return hold_out(self._tuner, self._targets, len(self._known), share, _MOST_HELD_OUT)

    def _teach(
        self, used: np.ndarray, held: Labelled | None, unseen: np.ndarray | None = None
    ) -> float:
        """Learn from the labels that are `used`, and not from the pool's rows that are `unseen`.
        Returns the factor that would calibrate the outputs."""
        tuner, advice = self._tuner, self._advice(used)
        seen = self._pool.apart_from(np.zeros(0, int) if unseen is None else unseen)
        tries = advice.follows_clusters and tuner.tunes_layers and self._pool.real > len(used)
        lesson = self._lesson(advice, whole=tries).subset(seen)
        self._runs.append(tuner.imitate(lesson, "learning from teachers"))
        if tries:
            real = lesson.subset(np.flatnonzero(seen < self._pool.real))
            self._try_consistency(real, self._labelled(used), held)
        if held is None:
            return 1.0
        outputs = tuner.outputs(held)
        record_scores(tuner, self._labelled(used), held, tuner.task.misses(outputs, held.targets))
        return calibration(outputs, held.targets) if self._is_consistent else 1.0

    def _try_consistency(self, lesson: Labelled, used: Labelled, held: Labelled | None) -> None:
        """The labels have shown that classes follow clusters, but they may still object."""
        tuner, weights = self._tuner, self._tuner.model.arrays()

        def misses(judges: Labelled) -> np.ndarray:
            return tuner.task.misses(tuner.outputs(judges), judges.targets)

        before = held and misses(held)
        run = tuner.make_consistent(lesson, min(_REACH, self._pool.spacing))
        self._is_consistent = misses(used).mean() <= self._left_out_error + _SLACK
        if held and self._is_consistent:
            excess = misses(held) - before
            self._is_consistent = excess.mean() <= excess.std() / math.sqrt(len(excess))
        if self._is_consistent:
            self._runs.append(run)
        else:
            tuner.model.assign(weights)

    def _teach_again(self, used: np.ndarray) -> None:
        """Labels are too precious to leave out, so the student goes on with all of them."""
        lesson = self._lesson(self._advice(used), whole=self._is_consistent)
        share = 1.0 if len(used) < FEW_ROWS else _SHORT_LESSON
        self._runs.append(self._tuner.imitate(lesson, "learning again with all labels", share))
        if self._is_consistent:
            real = lesson.subset(np.arange(self._pool.real))
            self._try_consistency(real, self._labelled(used), None)

    def _lesson(self, advice: Advice, whole: bool) -> Labelled:
        """What the layers must learn. A shortcut takes over the part that is linear in the input,
        unless the layers need the `whole` answer, as consistency does."""
        if whole or not self._tuner.model.head.shortcut:
            return self._all._replace(targets=advice.outputs)
        self._tuner.model.shortcut.assign(advice.slopes)
        return self._all._replace(targets=advice.outputs - self._pool.input @ advice.slopes)

    def _advice(self, used: np.ndarray) -> Advice:
        model, known, targets = self._tuner.model, self._known[used], self._targets[used]
        classes = 0 if model.classes is None else len(model.classes)
        advice = advise(self._pool, self._codes, known, targets, classes, self._seed)
        self._left_out_error = advice.left_out_error
        shares = sorted(advice.shares.items(), key=lambda item: -item[1])
        model.provenance.notes["teachers"] = ", ".join(f"{n} {share:.0%}" for n, share in shares)
        return advice

    def _labelled(self, chosen: np.ndarray) -> Labelled:
        return self._all.subset(self._known[chosen])._replace(targets=self._targets[chosen])
