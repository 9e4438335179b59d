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


class RFN(lz.LayerBase):
    """Rectified factor network: factor analysis with sparse, non-negative codes.

    The model is v = Wh + ε, with h ~ N(0, I) and ε ~ N(0, Ψ) for a diagonal Ψ. A code is the
    posterior mean of h, rectified and scaled to a mean square of 1.

    Args:
        units: The number of factors, l.
        dropout: The rate d at which training drops units.
        update: `"newton"` moves W by U S⁻¹ − W, and `"gradient"` by U − W S, with no inverse of S.
        centre: What is subtracted from each column.
        noise_rate: η_Ψ. By default all steps together have a rate of 1. `learning_rate` is η_W.
        min_noise: Ψ_min.
        rectify: Whether posterior means are clipped at zero.
        normalise: Whether each unit is scaled to a mean square of 1.

    Attributes:
        loadings: W, of shape (columns, units).
        noise: The diagonal of Ψ.
    """

    batch_size = None
    learning_rate = None
    usual_epochs = 1
    min_steps = 30

    def __init__(
        self,
        units: Units = 256,
        dropout: Rate = 0.0,
        update: Literal["newton", "gradient"] = "newton",
        centre: Literal["median", "mean"] = "median",
        noise_rate: Share | None = None,
        min_noise: Positive = 0.01,
        rectify: bool = True,
        normalise: bool = True,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.units, self.dropout, self.update, self.centre = units, dropout, update, centre
        self.noise_rate, self.min_noise = noise_rate, min_noise
        self.rectify, self.normalise = rectify, normalise
        self._mostly_zero = False

    def defaults_for(self, profile: lz.Profile) -> dict[str, Any]:
        batch_size = self.batch_size or max(
            _FEWEST_ROWS, min(_MOST_ROWS, _BATCH_VALUES // profile.columns)
        )
        steps_per_epoch = math.ceil(profile.rows / batch_size)
        newton = self.update == "newton"
        epochs = self.epochs or math.ceil(
            self.min_steps * (1 if newton else _GRADIENT_STEPS_FOR_ONE) / steps_per_epoch
        )
        return {
            "batch_size": batch_size,
            "epochs": epochs,
            # The largest eigenvalue of S grows with the units, and bounds a stable gradient step.
            "learning_rate": _NEWTON_RATE if newton else min(_NEWTON_RATE, 1 / self.units),
            "noise_rate": 1 / (epochs * steps_per_epoch),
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
        return self._rectified(ops.matmul(x, self.kernel) + self.bias)

    def decode(self, h: Tensor) -> Tensor:
        return ops.matmul(h, ops.transpose(self.loadings)) + self.origin

    @property
    def posterior_variance(self) -> np.ndarray:
        """The diagonal of Σ. The smaller it is, the more a unit says about the data."""
        return ops.convert_to_numpy(ops.diagonal(self._posterior()[1]))

    def pretrain_start(self, data: lz.TrainingData) -> None:
        sample = self._sample(data)
        if self.centre == "median":
            origin: Any = np.median(sample, axis=0)
        else:
            origin = sum(batch.sum(axis=0, dtype="float64") for batch in data.batches()) / len(data)
        self._mostly_zero = np.mean(sample == origin) > _MOSTLY_ZERO
        noise = max(
            _FIRST_NOISE * float(sample.var(axis=0, dtype="float64").mean()), self.min_noise
        )
        start = np.random.default_rng(self.seed).standard_normal(self.loadings.shape, "float32")
        self.origin.assign(origin)
        self.noise.assign(np.full(len(origin), noise))
        self.loadings.assign(start * math.sqrt(noise * _FIRST_LOADINGS))

    def pretrain_step(self, x: Tensor) -> dict[str, Tensor]:
        w, psi, n = self.loadings.value, self.noise.value, x.shape[0]
        projection, sigma = self._posterior()

        def sums(rows: Tensor, rng: Any) -> tuple[Tensor, Tensor, Tensor]:
            v = rows - self.origin
            h = self._rectified(lz.ops.matmul(v, projection, mostly_zero=self._mostly_zero))  # (2)
            if self.dropout:  # (3)
                h = h * ops.cast(lz.ops.uniform(h.shape, rng) >= self.dropout, h.dtype)
            vh = lz.ops.matmul(v, h, transpose_a=True, mostly_zero=self._mostly_zero)
            return ops.sum(v * v, axis=0), vh, lz.ops.gram(h)

        vv, vh, hh = lz.ops.sum_over_rows(sums, x, self.rng)
        scales = self._scales(ops.diagonal(hh) / n)  # The normaliser of (3), applied to the sums.
        u = vh * (scales / n)  # (6)
        s = hh * (scales[:, None] * scales / n) + sigma  # (5), (6)
        ws = ops.matmul(w, s)
        c = vv / n + ops.sum(w * (ws - 2 * u), axis=1)

        if self.update == "newton":
            direction = ops.transpose(_solve(s, ops.transpose(u))) - w  # (7)
        else:
            direction = u - ws  # Section 3.3
        self.loadings.assign(w + self.learning_rate * direction)
        self.noise.assign(ops.maximum(self.min_noise, psi + self.noise_rate * (c - psi)))  # (8)
        return {"loss": ops.mean(c)}

    def pretrain_end(self, data: lz.TrainingData) -> None:
        """Fold the centring, the posterior map and the frozen scales into one kernel and bias."""
        projection, _ = self._posterior()
        h = self._rectified(
            ops.matmul(self._sample(data) - ops.convert_to_numpy(self.origin), projection)
        )
        self.kernel.assign(projection * self._scales(ops.mean(h * h, axis=0)))
        self.bias.assign(-ops.matmul(self.origin[None], self.kernel)[0])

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

    def _sample(self, data: lz.TrainingData) -> np.ndarray:
        return data.sample(max(_FEWEST_ROWS, _SAMPLE_VALUES // max(self.loadings.shape)))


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
