"""For each column of a table, a ridge regression on the other columns.

It fills cells much better than layers do, which learn to rebuild a cell that they can see.
Each regression reads two kinds of features, and a missing cell adds to neither:

- Terms: the most telling of the other columns' levels, amounts and ranges.
- Likeness: how near the row is to each of a few hundred centres, by the columns that matter most
  to this one. This finds what no sum of terms can.
"""

from collections.abc import Mapping

import numpy as np
import scipy.linalg

from layerzoo.data import Rows
from layerzoo.schema import Column, Schema

# The time grows with the columns. With few rows there is too little to learn from.
_MOST_COLUMNS, _MOST_LEVELS, _FEWEST_ROWS, _SAMPLE_ROWS = 100, 2000, 50, 6000
# A number's range is cut at this many quantiles, between which its effect is straight.
_KNOTS = 17
# Every centre is the mean of several rows, so that none is a training row.
_CENTRES, _ROWS_A_CENTRE, _ROUNDS = 320, 5, 2
_TERMS, _TERM_WEIGHT = 80, 0.25
# How fast likeness falls with the squared distance, in which each column has a variance of 1.
_SHARPNESS = 7.0
# A column may matter only together with another, so this much relevance is shared evenly.
_EVEN_SHARE = 0.15
# A row with few of the columns that matter is not judged by those few alone.
_LEAST_KNOWN = 0.05
# A likeness below e to this power is nothing, and smaller ones would be slow to compute with.
_LEAST_LOGIT = -20
# The regression that only ranks the terms has this penalty, and more where rows are few.
_RANKING_PENALTY, _PENALTY_A_TERM = 0.005, 0.3
# Generalised cross-validation picks a penalty. It tends to pick too low, so weights count extra.
_PENALTIES, _CAUTION = np.logspace(-1.5, 2, 8), 1.3
# Each column has at least this share of its cells hidden in training, as new rows will have gaps.
_LEAST_HIDDEN = 0.1
_BATCH_ROWS = 8192


def can_learn_to_fill(schema: Schema, rows: int) -> bool:
    is_narrow = sum(len(column.shares) for column in schema) <= _MOST_LEVELS
    return is_narrow and 1 < len(schema.placed) <= _MOST_COLUMNS and rows >= _FEWEST_ROWS


class Filler:
    """Fills cells less their origin.

    Args:
        learnt: What `fit` gave.
    """

    def __init__(self, schema: Schema, origin: list[float] | None, learnt: Mapping) -> None:
        self._columns, self._learnt = schema.placed, dict(learnt)
        self._origin = origin or [0.0] * len(self._columns)
        self._is_word = np.array([column.type == "category" for column in self._columns])
        # A row becomes a point, with an axis for each number and for each level.
        self._axis_of = np.repeat(range(len(self._columns)), [_width(c) for c in self._columns])

    def fill(self, cells: Rows) -> np.ndarray:
        """The likeliest value of each missing cell. Other cells come back as they are."""
        return np.concatenate([self._filled(cells.dense(p)) for p in cells.slices(_BATCH_ROWS)])

    def fit(self, rows: Rows, seed: int) -> dict[str, np.ndarray]:
        rng, learnt = np.random.default_rng(seed), self._learnt
        truth = self._usable(rows.sample(_SAMPLE_ROWS, rng).dense(slice(None)))
        to_hide = _LEAST_HIDDEN - np.isnan(truth).mean(axis=0)
        cells = np.where(rng.random(truth.shape) < to_hide, np.nan, truth)
        self._fit_terms(truth)
        terms, points, known = self._expanded(cells)
        learnt["centres"] = _centres(points, known[:, self._axis_of], rng)

        count = min(_TERMS, len(cells) // _ROWS_A_CENTRE, terms.shape[1])
        learnt["relevance"], learnt["chosen"] = self._rank_terms(terms, count)
        kernels = []
        for at, column in enumerate(self._columns):
            given = ~np.isnan(truth[:, at])
            targets = truth[given, at, None].astype("float64")
            if self._is_word[at]:
                targets = (targets == np.arange(_width(column))).astype("float64")
            features = self._features(at, terms[given], points[given], known[given])
            kernels.append(_ridge(features, targets))
        learnt["kernel"] = np.hstack(kernels)
        return learnt

    def _filled(self, cells: np.ndarray) -> np.ndarray:
        filled, parts = cells.copy(), self._expanded(self._usable(cells))
        for at, column in enumerate(self._columns):
            if not (empty := np.isnan(cells[:, at])).any():
                continue
            kernel = self._learnt["kernel"][:, self._axis_of == at]
            said = self._features(at, *(part[empty] for part in parts)) @ kernel[:-1] + kernel[-1]
            if self._is_word[at]:  # The rare levels that were pooled have no name to fill in.
                filled[empty, at] = said[:, : len(column.levels) or 1].argmax(axis=1)
            else:
                filled[empty, at] = said[:, 0].clip(*self._knots(at)[[0, -1]])
        return filled

    def _usable(self, cells: np.ndarray) -> np.ndarray:
        """With NaN also for codes, levels that training never met, and unused columns."""
        cells = cells.copy()
        for values, column, origin in zip(cells.T, self._columns, self._origin, strict=True):
            is_code = np.isin(values, np.array(np.subtract(column.codes, origin), "float32"))
            is_unmet = values >= (_width(column) if column.type == "category" else np.inf)
            values[is_code | is_unmet | (not column.is_feature)] = np.nan
        return cells

    def _knots(self, at: int) -> np.ndarray:
        if self._is_word[at]:
            return np.arange(_width(self._columns[at]))
        return np.unique(self._learnt["knots"][at])

    def _ranges(self, cells: np.ndarray) -> list[np.ndarray]:
        """For each column, how each cell is shared between the two knots around it."""
        shares = []
        for at, values in enumerate(cells.T):
            steps = np.arange(len(knots := self._knots(at)), dtype="float32")
            places = np.where(np.isnan(values), np.nan, np.interp(values, knots, steps))
            shares.append(np.maximum(0, 1 - np.abs(places.astype("float32")[:, None] - steps)))
        return shares

    def _fit_terms(self, cells: np.ndarray) -> None:
        """The knots and their mean shares, and where each knot lies along its column's axis."""
        cells = np.where(np.isnan(cells).all(axis=0), 0, cells)
        quantiles = np.linspace(0, 1, _KNOTS)
        self._learnt["knots"] = np.nanquantile(cells, quantiles, axis=0, method="nearest").T
        means, places = [np.nanmean(shares, axis=0) for shares in self._ranges(cells)], []
        for at, mean in enumerate(means):
            if self._is_word[at]:
                places.append(np.full(len(mean), (mean @ (1 - mean) or 1) ** -0.5))
            else:  # Amounts keep proportions, and ranks tame tails. Each has half a say.
                ranks = _standard(np.cumsum(mean) - mean / 2, mean)
                places.append(_standard(_standard(self._knots(at), mean) + ranks, mean))
        self._learnt["means"] = np.concatenate(means)
        self._learnt["places"] = np.concatenate(places).astype("float32")

    def _expanded(self, cells: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows' terms, their points, and which of their cells are known."""
        ranges = self._ranges(cells)
        cuts = np.cumsum([shares.shape[1] for shares in ranges])[:-1]
        terms = np.nan_to_num(np.hstack(ranges) - self._learnt["means"], copy=False)
        parts = np.split(terms, cuts, axis=1), np.split(self._learnt["places"], cuts)
        axes = [
            shares * places if is_word else shares @ places[:, None]
            for shares, places, is_word in zip(*parts, self._is_word, strict=True)
        ]
        points = np.hstack(axes)
        amounts = points[:, ~self._is_word[self._axis_of]]
        return np.hstack([terms, amounts]), points, (~np.isnan(cells)).astype("float32")

    def _rank_terms(self, terms: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """For each column, how much each other one says about it, and its most telling terms."""
        columns = np.arange(len(self._columns))
        sizes = [len(self._knots(at)) for at in range(len(columns))]
        owners = np.append(np.repeat(columns, sizes), columns[~self._is_word])
        covariance = (terms.T @ terms).astype("float64") / len(terms)
        penalty = _RANKING_PENALTY + _PENALTY_A_TERM * len(owners) / len(terms)
        precision = np.linalg.inv(covariance + penalty * np.eye(len(owners)))
        within = covariance * (owners[:, None] == owners)
        relevance, chosen = [], []
        for at in columns:
            own = owners == at
            # One inverse holds the regression of any column's terms on all the others.
            slopes = np.linalg.solve(precision[np.ix_(own, own)], precision[own]).T * ~own[:, None]
            slopes = slopes if self._is_word[at] else slopes[:, -1:]
            effects = np.bincount(owners, (within @ slopes * slopes).sum(axis=1)).clip(0) ** 0.5
            even = (columns != at) / (len(columns) - 1)
            relevance.append(
                (1 - _EVEN_SHARE) * effects / (effects.sum() or 1) + _EVEN_SHARE * even
            )
            strengths = np.where(own, -1, np.square(slopes).sum(axis=1) * np.diag(covariance))
            order = np.argsort(-strengths, kind="stable")[:count]
            chosen.append(np.where(own[order], -1, order))
        return np.array(relevance, "float32"), np.array(chosen, "int32")

    def _features(
        self, at: int, terms: np.ndarray, points: np.ndarray, known: np.ndarray
    ) -> np.ndarray:
        relevance, chosen = self._learnt["relevance"][at], self._learnt["chosen"][at]
        sharpness = _SHARPNESS / (known @ relevance + _LEAST_KNOWN)
        weights = (known * relevance * sharpness[:, None])[:, self._axis_of]
        logits = _nearness(points, weights, self._learnt["centres"])
        logits -= logits.max(axis=1, keepdims=True)
        likeness = np.exp(np.maximum(logits, _LEAST_LOGIT, out=logits), out=logits)
        likeness /= likeness.sum(axis=1, keepdims=True)
        return np.hstack([likeness, _TERM_WEIGHT * terms[:, chosen] * (chosen >= 0)])


def _width(column: Column) -> int:
    return len(column.shares) or 1


def _standard(values: np.ndarray, shares: np.ndarray) -> np.ndarray:
    centred = values - shares.astype("float64") @ values
    return centred / (np.sqrt(shares @ centred**2) or 1)


def _nearness(points: np.ndarray, weights: np.ndarray, centres: np.ndarray) -> np.ndarray:
    """Less the weighted squared distances, but for a term that is the same across a row."""
    return np.hstack([points * weights, weights]) @ np.hstack([2 * centres, -(centres**2)]).T


def _centres(points: np.ndarray, known: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A few rounds of k-means on the known cells."""
    count = min(_CENTRES, len(points) // _ROWS_A_CENTRE)
    centres = points[rng.choice(len(points), count, replace=False)]
    for _ in range(_ROUNDS):
        members = np.eye(count, dtype="float32")[_nearness(points, known, centres).argmax(axis=1)]
        centres = members.T @ points / np.maximum(members.T @ known, 1)
    return centres[members.sum(axis=0) >= _ROWS_A_CENTRE]


def _ridge(features: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The weights of the features, above a row of biases."""
    if not len(targets):
        return np.zeros((features.shape[1] + 1, targets.shape[1]), "float32")
    mean = targets.mean(axis=0)
    scale = np.abs(targets - mean).max() or 1
    centred = ((targets - mean) / scale).astype("float32")
    powers, axes = scipy.linalg.eigh(features.T @ features, driver="evd")
    along = axes.T @ (features.T @ centred)
    damped = powers.clip(0) + _PENALTIES[:, None]
    explained = (damped + _PENALTIES[:, None]) / damped**2 @ np.square(along).sum(axis=1)
    spare = 1 - _CAUTION * (powers / damped).sum(axis=1) / len(targets)
    losses = np.where(spare > 0, (np.square(centred).sum() - explained) / spare**2, np.inf)
    kernel = axes @ (along / damped[losses.argmin(), :, None])
    return np.vstack([kernel * scale, mean]).astype("float32")
