"""Zhang, "Learning Deep Representation Without Parameter Inference for Nonlinear Dimensionality
Reduction", section 2."""

from typing import Any

import keras
import numpy as np
from keras import ops

import layerzoo as lz
from layerzoo import SparseCodes, Tensor
from layerzoo_drm import search
from layerzoo_drm.dictionary import Dictionary
from layerzoo_drm.experts import Experts

# Experts of about one size are searched together, padded to the largest among them.
_MOST_GROUPS = 10


class DRM(Experts):
    """Distributed random model: experts whose centres are sampled rows, with sparse codes.

    Expert v has k centres. It keeps a row's similarities to the nearest t = max(1, ⌊αk⌋), divided
    by their sum. The experts' codes are joined, and each column is scaled to [0, 1].

    Args:
        experts: V.
        k_min: Each k is drawn from [k_min, k_max]. By default half of `k_max`.
        k_max: By default it grows with the data, up to 256. No k exceeds the rows there are.
        alpha: α.
        random_alpha: Whether each expert draws its own α from (0, alpha].
        similarity: By default `"cosine"`, or `"euclidean"` for up to 16 columns.
        codes: `"one-hot"` keeps only the nearest centre, with the value 1.
        features: The share of the columns that each expert looks at.
        dictionary: How many rows all experts draw their centres from. By default all.
        bundle: One-hot experts of one size draw their centres this many at a time, from a
            dictionary cut into random bundles. Each is still a uniform sample, and the search is
            that many times shorter. By default it leaves at least 1,000 bundles.
    """

    accepts_sparse = True
    differentiable = False
    stores_training_rows = True

    def working_bytes(self) -> int:
        return self.dictionary.working_bytes() + 8 * int(self.k.sum()) // self.bundle

    def build(self, input_shape: tuple[int | None, int]) -> None:
        profile = self.input_profile
        self.k, self.t = self.sizes(profile)
        self.one_hot, size = bool(self.t.max() == 1), self._dictionary_size(profile)
        counted = (
            profile.one_hot
            and self.features == 1
            and (self.one_hot or self.similarity != "euclidean")
        )
        self.dictionary = Dictionary(size, profile, self.similarity, counted)
        bundles, uniform = size // self.bundle, self.k[0] == self.k[-1]
        fits_a_float = ((profile.entries or 0) + 1) * bundles <= 2**24
        self.keyed = bool(counted and self.one_hot and uniform and fits_a_float)

        self.bounds = np.linspace(0, self.experts, min(_MOST_GROUPS, len(set(self.k))) + 1).astype(
            int
        )
        self.members = [
            self._table(f"members_{i}", len(k), int(k.max()) // self.bundle)
            for i, k in enumerate(self._grouped(self.k))
        ]
        self.offsets = self._table("offsets", self.experts)
        if self.keyed:
            self.slots = self._table("slots", bundles, self.experts)
        if not self.one_hot:
            self.neighbours = self._table("neighbours", self.experts)
            self.kept = self._table("kept", int(self.t.sum()))
            self.peaks = self.add_weight(
                shape=(int(self.k.sum()),), initializer="ones", name="peaks", trainable=False
            )
            self.bandwidth = self.add_weight(
                shape=(), initializer="ones", name="bandwidth", trainable=False
            )

    def pretrain_start(self, data: lz.TrainingData) -> None:
        rng, size = np.random.default_rng(self.seed), self.dictionary.size // self.bundle
        pool = rng.choice(len(data), self._pool(self.input_profile), replace=False)
        centres = [
            np.sort(rng.choice(len(pool) // self.bundle, k // self.bundle, replace=False))
            for k in self.k
        ]
        offsets = np.cumsum(self.k) - self.k
        if self._shares_dictionary(self.input_profile):
            pool = pool[: self.dictionary.size]
        else:
            pool = pool[np.concatenate(centres)]
            centres = [offset + np.arange(k) for offset, k in zip(offsets, self.k, strict=True)]
        rows = data.take(pool)
        self.dictionary.store(rows if self.features == 1 else self._masked(rows, rng))
        self.offsets.assign(offsets.astype("int32"))
        for weight, group in zip(self.members, self._grouped(centres), strict=True):
            # Row `size` pads. It scores below all others.
            padded = [
                np.pad(own, (0, weight.shape[1] - len(own)), constant_values=size) for own in group
            ]
            weight.assign(np.stack(padded).astype("int32"))
        if self.keyed:
            self.slots.assign(search.slot_table(np.stack(centres), size))
        if not self.one_hot:
            self.neighbours.assign(self.t.astype("int32"))
            real = [(np.arange(t.max()) < t[:, None]).ravel() for t in self._grouped(self.t)]
            self.kept.assign(np.flatnonzero(np.concatenate(real)).astype("int32"))
            self.bandwidth.assign(
                max(self.features * _variance(rows, self.input_profile) / 2, 1e-20)
            )

    def pretrain_end(self, data: lz.TrainingData) -> SparseCodes | None:
        """Freeze each column's largest value. A column that no training row used keeps 1."""
        if self.one_hot:
            return None
        codes, peaks = data.codes(), np.zeros(self.peaks.shape, "float32")
        np.maximum.at(peaks, codes.indices.ravel(), codes.values.ravel())
        peaks[peaks == 0] = 1
        self.peaks.assign(peaks)
        np.divide(codes.values, peaks[codes.indices], out=codes.values)
        return codes

    def call(self, x: Tensor | SparseCodes) -> SparseCodes:
        scores = self.dictionary.call(x)
        if self.one_hot:
            indices = self._nearest(scores) + self.offsets
            return SparseCodes(indices, ops.ones_like(indices, dtype="float32"))
        nearest = self._by_group(scores)
        groups = zip(
            nearest, self._grouped(self.offsets), self._grouped(self.neighbours), strict=True
        )
        parts = [
            (slots + offsets[:, None], self._shares(best, t))
            for (best, slots), offsets, t in groups
        ]
        indices, shares = (
            ops.take(_side_by_side(part), self.kept, axis=1) for part in zip(*parts, strict=True)
        )
        return SparseCodes(indices, ops.minimum(shares / ops.take(self.peaks, indices), 1.0))

    def _nearest(self, scores: Tensor) -> Tensor:
        """The slot of each expert's nearest centre: its best bundle, then the best in that."""
        bundled = ops.reshape(scores, (-1, scores.shape[1] // self.bundle, self.bundle))
        best = ops.max(bundled, axis=2) if self.bundle > 1 else scores
        if self.keyed:
            slots = search.by_key(best, self.members[0], self.slots)
        else:
            slots = ops.concatenate([slots[..., 0] for _, slots in self._by_group(best)], axis=1)
        if self.bundle == 1:
            return slots
        first = self.members[0].shape[1] * ops.arange(self.experts, dtype="int32")
        winners = ops.take(self.members[0], slots + first)
        return slots * self.bundle + search.within_bundles(bundled, winners)

    def _by_group(self, scores: Tensor) -> list[tuple[Tensor, Tensor]]:
        columns = ops.pad(ops.transpose(scores), ((0, 1), (0, 0)), constant_values=-np.inf)
        groups = zip(self.members, self._grouped(self.t), strict=True)
        return [search.by_expert(columns, members, int(t.max())) for members, t in groups]

    def _shares(self, best: Tensor, t: Tensor) -> Tensor:
        """ℓ / z. A negative similarity counts as 0, and where all are 0 the shares are equal."""
        top = best[..., :1]
        if self.similarity == "euclidean":
            relative = ops.exp((best - top) / self.bandwidth)  # The Gaussian of equation (2).
        else:
            relative = ops.where(top > 0, ops.divide_no_nan(ops.relu(best), top), 1.0)
        within = ops.arange(best.shape[-1], dtype="int32") < t[:, None]
        # Whole numbers, so that their sum is the same in any order.
        whole = ops.where(within, ops.round(relative * 2**16), 0.0)
        return whole / ops.sum(whole, axis=-1, keepdims=True)

    def _masked(self, rows: Any, rng: np.random.Generator) -> Any:
        """Each expert's centres, with zeros in the columns that it does not look at."""
        columns = self.input_profile.columns
        seen = np.arange(columns) < max(1, round(self.features * columns))
        masks = rng.permuted(np.tile(seen, (self.experts, 1)), axis=1)
        owners = np.repeat(np.arange(self.experts), self.k)
        if isinstance(rows, SparseCodes):
            return SparseCodes(rows.indices, rows.values * masks[owners[:, None], rows.indices])
        return rows * masks[owners]

    def _grouped(self, by_expert: Any) -> list[Any]:
        return [
            by_expert[int(a) : int(b)] for a, b in zip(self.bounds, self.bounds[1:], strict=False)
        ]

    def _table(self, name: str, *shape: int) -> keras.Variable:
        return self.add_weight(
            shape=shape, initializer="zeros", dtype="int32", name=name, trainable=False
        )


def _side_by_side(groups: Any) -> Tensor:
    return ops.concatenate([ops.reshape(g, (-1, g.shape[1] * g.shape[2])) for g in groups], axis=1)


def _variance(rows: Any, profile: lz.Profile) -> float:
    """The mean squared distance of rows from their mean."""
    if not isinstance(rows, SparseCodes):
        return float(rows.var(axis=0).sum())
    mean = np.bincount(rows.indices.ravel(), rows.values.ravel(), profile.columns) / len(
        rows.values
    )
    return float(np.square(rows.values).sum() / len(rows.values) - mean @ mean)
