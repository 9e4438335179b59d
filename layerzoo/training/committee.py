"""Teachers that are fitted exactly to the labels, and weighed by their left-out predictions."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.optimize
import scipy.special
from sklearn.ensemble import ExtraTreesRegressor, RandomForestClassifier

from layerzoo.training.kernels import KernelRidge, Shape
from layerzoo.training.pool import Pool

_FOREST, _INPUT = "a forest", "the input"
# The teachers that walk on the neighbour graph, with their steps. Thin clusters need long walks.
_WALKS = {"short walks": 100, "long walks": 10_000}

# With more labels than this, all teachers are tried on so many, and only the best go on.
_AUDITION_ROWS, _KERNELS_KEPT = 800, 3
# Many rows make each tree slow, and also less noisy.
_TREES, _TREES_ON_MANY_ROWS = 100, 50
# Weights are drawn to equal shares of this sum, which turns indicators into plausible logits.
_USUAL_STRETCH = 6
# How hard they are drawn: against the log loss, and in rows' worth of squared error.
_PULL_ON_LOGITS, _PULL_ON_AMOUNTS = 0.1, 30
# The teachers would outvote a class with fewer labels than this even on its own rows.
_RARE_CLASS = 5
# The classes' logits move until their shares of all rows are right, but against this resistance.
_RESISTANCE, _BALANCING_ROUNDS = 0.2, 30
# The graph wins clearly if its left-out error is at most this share of any other teacher's.
_CLEAR_WIN = 0.75


class Advice(NamedTuple):
    """What the committee says.

    Attributes:
        outputs: Logits, or standardised targets, for every row of the pool.
        shares: How much each teacher counted.
        follows_clusters: Whether the neighbour graph predicted the labels clearly best.
        left_out_error: The share of labels that the others would have got wrong.
        slopes: The weights of the part of `outputs` that is linear in the pool's input.
    """

    outputs: np.ndarray
    shares: dict[str, float]
    follows_clusters: bool
    left_out_error: float
    slopes: np.ndarray


class _Opinion(NamedTuple):
    """Only a teacher that is linear in the pool's input has `slopes`."""

    left_out: np.ndarray
    on_pool: Callable[[], np.ndarray]
    slopes: Callable[[], np.ndarray] | None = None


def advise(
    pool: Pool, codes: Any, known: np.ndarray, targets: np.ndarray, classes: int, seed: int
) -> Advice:
    """Fit the teachers to the `targets` of the pool's rows `known`.

    Args:
        codes: What the stack's head reads, for each row of the pool.
        classes: Their number, or 0 to regress.
    """
    order = np.random.default_rng(seed).permutation(len(known))
    known, targets = known[order], targets[order].astype("float64")
    wanted = (targets == np.arange(classes)).astype("float64") if classes else targets
    few = slice(_AUDITION_ROWS)
    panel = _Panel(pool, codes, known[few], wanted[few], bool(classes), seed)
    opinions = {name: panel.opinion(name) for name in panel.teachers}
    weights = panel.weigh(opinions)
    if len(known) > _AUDITION_ROWS:
        # A forest, or a weight for each of many columns, gains more from rows than auditions show.
        hungry = _INPUT if pool.is_wide else _FOREST
        others = sorted(weights.keys() - {hungry}, key=lambda name: (-weights[name], name))
        panel = _Panel(pool, codes, known, wanted, bool(classes), seed, panel.relevance)
        opinions = {name: panel.opinion(name) for name in [*others[:_KERNELS_KEPT], hungry]}
        weights = panel.weigh(opinions)
    outputs = sum(w * opinions[name].on_pool() for name, w in weights.items() if w)
    outputs = np.zeros((len(pool.rows), wanted.shape[1])) + outputs
    total = sum(weights.values()) or 1.0
    shares = {name: weight / total for name, weight in weights.items() if weight}
    if classes:
        outputs += _balance(outputs[: pool.real], wanted.sum(axis=0))
        outputs[known] += _USUAL_STRETCH * wanted * (wanted.sum(axis=0) < _RARE_CLASS)
    follows_clusters = bool(classes) and panel.graph_wins(opinions)
    left_out = np.tensordot([*weights.values()], [each.left_out for each in opinions.values()], 1)
    error = float(np.mean(left_out.argmax(axis=1) != wanted.argmax(axis=1)))
    slopes = np.zeros((pool.input.shape[1], wanted.shape[1]), "float32")
    for name, opinion in opinions.items():
        if opinion.slopes:
            slopes += weights[name] * opinion.slopes()
    return Advice(outputs.astype("float32"), shares, follows_clusters, error, slopes)


class _Panel:
    """The teachers, on one set of labelled rows.

    Attributes:
        relevance: A weight for each column, from how much the forest used it.
    """

    def __init__(
        self,
        pool: Pool,
        codes: Any,
        known: np.ndarray,
        wanted: np.ndarray,
        classifies: bool,
        seed: int,
        relevance: Any = None,
    ) -> None:
        self._pool, self._known, self._wanted = pool, known, wanted
        self._classifies, self._seed, self.relevance = classifies, seed % 2**32, relevance
        # The only example of a class can never be predicted from the others.
        self._judged = wanted @ wanted.sum(axis=0) > 1 if classifies else np.ones(len(known), bool)
        self._kernels: dict[str, tuple[Shape, Callable[[], Any]]] = {
            _INPUT: ("linear", lambda: pool.input),
            "the codes": ("linear", lambda: codes),
        }
        for name, steps in _WALKS.items():
            self._kernels[name] = "linear", functools.partial(pool.graph, steps)
        if pool.is_wide:
            self._kernels |= {
                "the components": ("linear", lambda: pool.components),
                "near components": ("Gaussian", lambda: pool.components),
                "near leading components": ("Gaussian", lambda: pool.leading_components),
            }
        else:
            self._kernels |= {
                "near rows": ("Gaussian", lambda: pool.input),
                "near ranks": ("Laplace", lambda: pool.ranks),
                "near relevant columns": ("Gaussian", lambda: self._by_relevance(pool.input)),
                "near relevant ranks": ("Laplace", lambda: self._by_relevance(pool.ranks)),
            }
        self.teachers = [*self._kernels] if pool.is_wide else [_FOREST, *self._kernels]

    def opinion(self, teacher: str) -> _Opinion:
        if teacher == _FOREST:
            return self._forest()
        shape, view = self._kernels[teacher]
        ridge = KernelRidge(shape, view()[self._known], self._wanted, self._judged)
        slopes = ridge.slopes if teacher == _INPUT else None
        return _Opinion(ridge.left_out, lambda: ridge.predict(view()), slopes)

    def weigh(self, opinions: dict[str, _Opinion]) -> dict[str, float]:
        """The weights, none below zero, under which left-out rows are predicted best."""
        said = np.array([opinion.left_out[self._judged] for opinion in opinions.values()])
        weigh = _weigh_logits if self._classifies else _weigh_amounts
        return dict(zip(opinions, weigh(said, self._wanted[self._judged]).tolist(), strict=True))

    def graph_wins(self, opinions: dict[str, _Opinion]) -> bool:
        errors = {
            name: np.square(opinion.left_out - self._wanted)[self._judged].sum()
            for name, opinion in opinions.items()
        }
        walking = min(errors.pop(name, np.inf) for name in _WALKS)
        return walking < _CLEAR_WIN * min(errors.values(), default=np.inf)

    def _forest(self) -> _Opinion:
        x, wanted = self._pool.input, self._wanted
        trees = _TREES if len(wanted) <= _AUDITION_ROWS else _TREES_ON_MANY_ROWS
        options = {"bootstrap": True, "oob_score": True, "random_state": self._seed, "n_jobs": -1}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # Of few rows, or of many classes.
            if self._classifies:
                forest = RandomForestClassifier(trees, **options)
                forest.fit(x[self._known], wanted.argmax(axis=1))
                placing = np.eye(wanted.shape[1])[forest.classes_]
                left_out, predict = forest.oob_decision_function_, forest.predict_proba
            else:
                forest = ExtraTreesRegressor(trees, max_features=1 / 3, **options)
                forest.fit(x[self._known], wanted)
                placing = np.eye(wanted.shape[1])
                left_out, predict = forest.oob_prediction_, forest.predict
        forest.n_jobs = 1  # Threads would add up the trees in any order, and so round differently.
        self.relevance = np.sqrt(forest.feature_importances_).astype("float32")
        return _Opinion(
            left_out.reshape(len(wanted), -1) @ placing,
            lambda: predict(x).reshape(len(x), -1) @ placing,
        )

    def _by_relevance(self, view: np.ndarray) -> np.ndarray:
        """Columns are nearly standardised first, but not so far that a rare level stands out."""
        spread = view[: self._pool.real].std(axis=0)
        return view * (self.relevance / (spread + 0.3 * spread.mean() + 1e-30))


def _weigh_logits(said: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Lowering the log loss of left-out rows also calibrates the probabilities."""
    usual = np.full(len(said), _USUAL_STRETCH / len(said))

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logs, gap = scipy.special.log_softmax(np.tensordot(weights, said, 1), 1), weights - usual
        slope = np.tensordot(said, np.exp(logs) - wanted, 2) + _PULL_ON_LOGITS * gap
        return _PULL_ON_LOGITS * (gap @ gap) / 2 - (logs * wanted).sum(), slope

    return scipy.optimize.minimize(loss, usual, jac=True, bounds=[(0, None)] * len(said)).x


def _weigh_amounts(said: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    columns, truth = said.reshape(len(said), -1).T, wanted.ravel()
    pull = np.sqrt(_PULL_ON_AMOUNTS * np.square(columns.T - truth).mean(axis=1).min())
    system = np.vstack([columns, pull * np.eye(len(said))])
    return scipy.optimize.nnls(system, np.append(truth, [pull / len(said)] * len(said)))[0]


def _balance(logits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A shift of each class's logit, towards its likely share of all rows.

    Few labels give some classes too many by luck. So their shares are evened out, as far as luck
    could explain the differences (James and Stein's estimate).
    """
    seen, even = counts / counts.sum(), 1 / len(counts)
    unevenness = counts.sum() * np.square(seen - even).sum() / even
    luck = (len(counts) - 1) / max(unevenness, len(counts) - 1)
    likely = luck * even + (1 - luck) * (counts + 1) / (counts + 1).sum()
    shift = np.zeros(len(counts))
    for _ in range(_BALANCING_ROUNDS):
        shares = scipy.special.softmax(logits + shift, axis=1).mean(axis=0)
        shift += (np.log(likely / shares) - _RESISTANCE * shift) / 2
    return shift
