"""Clevert, Unterthiner and Hochreiter, "Rectified Factor Networks and Dropout".

Equation numbers are the paper's. It has examples as columns; here they are rows.
"""

import math
from typing import Any, Literal

import numpy as np
from keras import ops

import layerzoo as lz
from layerzoo import Tensor
from layerzoo.options import Positive, Rate, Share, Units
from layerzoo_rfn import start

# The origin and the frozen scales come from a sample of this many values.
_SAMPLE_VALUES = 2**23
# A batch estimates S, so it needs many rows. Past the most, more steps help more than more rows.
_BATCH_VALUES, _FEWEST_ROWS, _MOST_ROWS = 2**25, 256, 4096
# Half a Newton step averages out the noise of batches. Gradient steps are far shorter.
_NEWTON_RATE, _GRADIENT_STEPS_FOR_ONE = 0.5, 10
# From this share of zeros on, a product that skips them beats a plain one.
_MOSTLY_ZERO = 0.65
# The first Ψ as a multiple of the data's variance, and the first variance of W as a share of Ψ.
# On MNIST they give Ψ = 0.1 and W ~ N(0, 0.01²).
_FIRST_NOISE, _FIRST_LOADINGS = 1.5, 1e-3
# The default Ψ_min, unless the first Ψ is so small that a tenth of it is less.
_MIN_NOISE, _MIN_SHARE_OF_FIRST_NOISE = 0.01, 0.1
# Counts hold topics or cell types, of which a row has few. Whole Newton steps find them quickly.
_SPARSITY_OF_COUNTS, _STEPS_ON_COUNTS = 0.77, 16
# A first Ψ well above each column's own variance keeps the commonest words from leading.
_FIRST_NOISE_OF_COUNTS = 4
# About this many rows place the threshold that gives the sparsity.
_THRESHOLD_ROWS = 256
# On counts, no code may correlate more than this with its row's sum, which follows the depth.
_MOST_DEPTH_CORRELATION, _DEPTH_ROUNDS = 0.3, 10


class RFN(lz.LayerBase):
    """Rectified factor network: factor analysis with sparse, non-negative codes.

    The model is v = Wh + ε, with h ~ N(0, I) and ε ~ N(0, Ψ) for a diagonal Ψ. A code is the
    posterior mean of h, rectified and scaled to a mean square of 1.

    Args:
        units: The number of factors, l.
        dropout: The rate d at which training drops units.
        update: `"newton"` moves W by U S⁻¹ − W, and `"gradient"` by U − W S, with no inverse of S.
        centre: What is subtracted from each column: by default the median, or for counts the mean.
        noise_rate: η_Ψ. By default all steps together have a rate of 1. `learning_rate` is η_W.
        min_noise: Ψ_min. By default 0.01; less beside a dominant factor, and more on wide counts.
        rectify: Whether posterior means are clipped at zero.
        normalise: Whether each unit is scaled to a mean square of 1.
        sparsity: The share of the codes that are zero. One threshold, in each unit's standard
            deviations, is subtracted before rectifying. By default 0.77 for counts, and otherwise
            there is no threshold.

    Attributes:
        loadings: W, of shape (columns, units).
        noise: The diagonal of Ψ.
    """

    accepts_sparse_batches = True
    batch_size = None
    learning_rate = None
    usual_epochs = 1
    min_steps = 30

    def __init__(
        self,
        units: Units = 256,
        dropout: Rate = 0.0,
        update: Literal["newton", "gradient"] = "newton",
        centre: Literal["median", "mean"] | None = None,
        noise_rate: Share | None = None,
        min_noise: Positive | None = None,
        rectify: bool = True,
        normalise: bool = True,
        sparsity: Rate | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if sparsity is not None and not rectify:
            raise lz.LayerzooError("Only rectified codes can be sparse. Leave sparsity out.")
        self.units, self.dropout, self.update, self.centre = units, dropout, update, centre
        self.noise_rate, self.min_noise = noise_rate, min_noise
        self.rectify, self.normalise, self.sparsity = rectify, normalise, sparsity
        self._mostly_zero, self._least_noise, self._most_noise = False, min_noise, math.inf

    def defaults_for(self, profile: lz.Profile) -> dict[str, Any]:
        fitting = 4 * _BATCH_VALUES // profile.row_bytes
        batch_size = self.batch_size or max(_FEWEST_ROWS, min(_MOST_ROWS, fitting))
        steps_per_epoch = math.ceil(profile.rows / batch_size)
        topics, newton = profile.counts and self.rectify, self.update == "newton"
        steps = _STEPS_ON_COUNTS if topics else self.min_steps
        steps *= 1 if newton else _GRADIENT_STEPS_FOR_ONE
        epochs = self.epochs or math.ceil(steps / steps_per_epoch)
        # Small batches are too noisy for whole steps.
        rate = 1.0 if topics and batch_size >= min(profile.rows, _MOST_ROWS) else _NEWTON_RATE
        return {
            "batch_size": batch_size,
            "epochs": epochs,
            # The largest eigenvalue of S grows with the units, and bounds a stable gradient step.
            "learning_rate": rate if newton else min(_NEWTON_RATE, 1 / self.units),
            "noise_rate": 1 / (epochs * steps_per_epoch),
            "centre": "mean" if topics else "median",
            "sparsity": _SPARSITY_OF_COUNTS if topics else None,
        }

    def memory_needed(self, profile: lz.Profile) -> dict[str, float]:
        needs = super().memory_needed(profile)
        return needs | {"units": needs["units"] + 24 * self.units**2}

    def build(self, input_shape: tuple[int | None, int]) -> None:
        columns = input_shape[-1]
        self.kernel = self.add_weight(
            shape=(columns, self.units), initializer="zeros", name="kernel"
        )
        self.bias = self.add_weight(shape=(self.units,), initializer="zeros", name="bias")
        self.loadings = self.add_pretrain_weight((columns, self.units), name="loadings")
        self.noise = self.add_pretrain_weight((columns,), "ones", "noise")
        self.origin = self.add_pretrain_weight((columns,), name="origin")

    def call(self, x: Tensor) -> Tensor:
        return self._rectified(lz.ops.project(x, self.kernel) + self.bias)

    def decode(self, h: Tensor) -> Tensor:
        return ops.matmul(h, ops.transpose(self.loadings)) + self.origin

    @property
    def posterior_variance(self) -> np.ndarray:
        """The diagonal of Σ. The smaller it is, the more a unit says about the data."""
        return ops.convert_to_numpy(ops.diagonal(self._posterior()[1]))

    def pretrain_start(self, data: lz.TrainingData) -> None:
        sample = self._sample(data)
        is_dense = isinstance(sample, np.ndarray)
        if self.centre != "mean":
            origin: Any = start.median_of(sample)
        elif is_dense:
            origin = sum(batch.sum(axis=0, dtype="float64") for batch in data.batches()) / len(data)
        else:
            origin = lz.ops.total(sample, axis=0) / sample.shape[0]
        self._mostly_zero = is_dense and np.mean(sample == origin) > _MOSTLY_ZERO

        variances = start.variances_of(sample)
        variance = float(variances.mean()) or 1.0
        if self.input_profile.counts and self.input_profile.columns > self.units:
            noise: Any = _FIRST_NOISE_OF_COUNTS * variances
            least = variance * start.chance_level(self.input_profile)
        else:
            left = start.share_beside_dominant_factors(sample) if is_dense else 1.0
            noise = _FIRST_NOISE * variance * left
            least = min(_MIN_NOISE, _MIN_SHARE_OF_FIRST_NOISE * noise)
            if left < 1 and self.rectify:
                # What rectified codes miss of a dominant factor must not pass for noise.
                self._most_noise = noise
        self._least_noise = self.min_noise or least
        noise = np.maximum(np.broadcast_to(noise, len(origin)), self._least_noise)
        draws = np.random.default_rng(self.seed).standard_normal(self.loadings.shape, "float32")
        self.origin.assign(origin)
        self.noise.assign(noise)
        self.loadings.assign(draws * np.sqrt(noise * _FIRST_LOADINGS, dtype="float32")[:, None])

    def pretrain_step(self, x: Tensor) -> dict[str, Tensor]:
        w, psi, n = self.loadings.value, self.noise.value, x.shape[0]
        projection, sigma = self._posterior()

        def sums(rows: Tensor, rng: Any) -> tuple[Tensor, Tensor, Tensor]:
            v = rows - self.origin
            mu = lz.ops.matmul(v, projection, mostly_zero=self._mostly_zero)  # (2)
            h = self._rectified(mu - self._thresholds(mu) if self.sparsity is not None else mu)
            if self.dropout:  # (3)
                h = h * ops.cast(lz.ops.uniform(h.shape, rng) >= self.dropout, h.dtype)
            vh = lz.ops.matmul(v, h, transpose_a=True, mostly_zero=self._mostly_zero)
            return lz.ops.sum_of_squares(v, axis=0), vh, lz.ops.gram(h)

        vv, vh, hh = lz.ops.sum_over_rows(sums, x, self.rng, self.units)
        scales = self._scales(ops.diagonal(hh) / n)  # The normaliser of (3), applied to the sums.
        u = vh * (scales / n)  # (6)
        s = hh * (scales[:, None] * scales / n) + sigma  # (5), (6)
        ws = ops.matmul(w, s)
        c = vv / n + ops.sum(w * (ws - 2 * u), axis=1)

        direction = _divide(u, s) - w if self.update == "newton" else u - ws  # (7), or section 3.3
        self.loadings.assign(w + self.learning_rate * direction)
        psi = ops.minimum(psi + self.noise_rate * (c - psi), self._most_noise)
        self.noise.assign(ops.maximum(self._least_noise, psi))  # (8)
        return {"loss": ops.mean(c)}

    def pretrain_end(self, data: lz.TrainingData) -> None:
        """Fold the centring, the posterior map, the thresholds and the scales into one kernel and
        bias, so that they are frozen."""
        projection, _ = self._posterior()
        v = self._sample(data) - ops.convert_to_numpy(self.origin)
        mu = lz.ops.project(v, projection)
        if self.input_profile.counts and self.rectify:
            sums = lz.ops.total(v, axis=1)
            slopes = self._slopes_on_depth(mu, sums)
            projection, mu = projection - slopes, mu - sums[:, None] * slopes
        thresholds = self._thresholds(mu)
        scales = self._scales(ops.mean(ops.square(self._rectified(mu - thresholds)), axis=0))
        self.kernel.assign(projection * scales)
        self.bias.assign(-ops.matmul(self.origin[None], self.kernel)[0] - thresholds * scales)

    def _thresholds(self, mu: Tensor) -> Tensor:
        """One level for all units, so that a unit of a rare topic fires less than a common one."""
        if self.sparsity is None:
            return ops.zeros(self.units)
        spreads = ops.sqrt(ops.mean(mu * mu, axis=0)) + 1e-20
        some = ops.reshape(mu[:: max(1, mu.shape[0] // _THRESHOLD_ROWS)] / spreads, (-1,))
        return ops.sort(some)[int(self.sparsity * some.shape[0])] * spreads

    def _slopes_on_depth(self, mu: Tensor, sums: Tensor) -> Tensor:
        """How much of the row's sum to take out of each unit.

        A deeper row has more entries, however it is scaled, and some units would measure just
        that. They lose as little as brings them within the limit, and the others nothing.
        """
        mu, depth = np.asarray(mu), np.asarray(sums - ops.mean(sums))[:, None]
        thresholds, slopes = np.asarray(self._thresholds(mu)), np.zeros(self.units, "float32")
        for _ in range(_DEPTH_ROUNDS if depth.any() else 0):
            h = np.maximum(mu - depth * slopes - thresholds, 0)
            correlations = (h * depth).mean(axis=0) / (h.std(axis=0) * depth.std() + 1e-20)
            allowed = np.clip(correlations, -_MOST_DEPTH_CORRELATION, _MOST_DEPTH_CORRELATION)
            slopes += (correlations - allowed) * mu.std(axis=0) / depth.std()
        return slopes

    def _posterior(self) -> tuple[Tensor, Tensor]:
        """The map from v to its posterior mean (2), and Σ (4), by the smaller of two inverses."""
        w, psi = ops.copy(self.loadings), self.noise.value
        if self.units <= w.shape[0]:
            weighted = w / psi[:, None]
            identity = ops.eye(self.units)
            sigma = _solve(identity + ops.matmul(ops.transpose(w), weighted), identity)
            return ops.matmul(weighted, sigma), sigma
        projection = _solve(ops.matmul(w, ops.transpose(w)) + ops.diag(psi), w)
        return projection, ops.eye(self.units) - ops.matmul(ops.transpose(w), projection)

    def _rectified(self, h: Tensor) -> Tensor:
        return ops.relu(h) if self.rectify else h

    def _scales(self, mean_squares: Tensor) -> Tensor:
        if not self.normalise:
            return ops.ones_like(mean_squares)
        # A unit that never fires stays at zero.
        return ops.where(mean_squares > 1e-20, ops.rsqrt(mean_squares + 1e-30), 0.0)

    def _sample(self, data: lz.TrainingData) -> Any:
        widest = max(self.input_profile.row_bytes // 4, self.units)
        return data.sample(max(_FEWEST_ROWS, _SAMPLE_VALUES // widest))


class FactorAnalysis(RFN):
    """Factor analysis by EM: an RFN that neither rectifies, drops nor normalises."""

    min_steps = 200
    # Whole EM steps suit all rows at once. On mini-batches, shorter ones average out their noise.
    mini_batch_rate = 0.3

    def __init__(
        self,
        units: Units = 32,
        centre: Literal["median", "mean"] = "mean",
        min_noise: Positive = 1e-3,
        rectify: bool = False,
        normalise: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            units,
            centre=centre,
            min_noise=min_noise,
            rectify=rectify,
            normalise=normalise,
            **kwargs,
        )

    def defaults_for(self, profile: lz.Profile) -> dict[str, Any]:
        defaults = super().defaults_for(profile)
        rate = 1.0 if defaults["batch_size"] >= profile.rows else self.mini_batch_rate
        return (
            defaults
            | {"noise_rate": rate}
            | ({"learning_rate": rate} if self.update == "newton" else {})
        )


def _solve(a: Tensor, b: Tensor) -> Tensor:
    """a⁻¹ b, for a positive definite a."""
    lower = ops.cholesky(a)
    return ops.solve_triangular(ops.transpose(lower), ops.solve_triangular(lower, b, lower=True))


def _divide(u: Tensor, s: Tensor) -> Tensor:
    """u s⁻¹. For a tall u, a product with the inverse is much faster than solving for each row."""
    if u.shape[0] > 2 * s.shape[0]:
        return ops.matmul(u, _solve(s, ops.eye(s.shape[0])))
    return ops.transpose(_solve(s, ops.transpose(u)))
