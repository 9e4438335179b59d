"""Zhang, "Learning Deep Representation Without Parameter Inference for Nonlinear Dimensionality
Reduction", section 2."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import keras
import msgspec
import numpy as np
from keras import ops

import layerzoo as lz
from layerzoo import SparseCodes, Tensor
from layerzoo.options import Count, Rate, Share, Units
from layerzoo_drm import search
from layerzoo_drm.dictionary import Dictionary, Similarity
from layerzoo_drm.sizes import Sizes

# The default k grows with the root of the rows, so that a centre's cell and their number both grow.
_CENTRES_A_ROOT, _FEWEST_CENTRES, _MOST_CENTRES = 1.5, 8, 256
# With fewer bundles than this, experts would draw too many of the same centres.
_LEAST_BUNDLES = 1000
# With few columns the length of a row matters, and a cosine would discard it.
_FEW_COLUMNS = 16
# Experts with centres of their own are bundled if the smallest then has this many bundles.
_BUNDLES_AN_EXPERT = 4
# Soft codes are scaled by each column's largest value. That is taken from at least this many rows,
# of which at least this many use an average column.
_ROWS_FOR_PEAKS, _ROWS_A_PEAK = 2**15, 256
# What building holds at its peak.
_COPIES_OF_THE_DICTIONARY, _BYTES_A_CENTRE = 6, 300


class DRM(lz.LayerBase):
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
        bundle: Experts draw their centres this many at a time, so each k is a multiple of it. Each
            is still a uniform sample, and the search is that many times shorter. By default 16 for
            large experts with centres of their own. One-hot experts of one size that share a
            dictionary get what leaves at least 1,000 bundles.
    """

    accepts_sparse = accepts_sparse_batches = True
    differentiable = False
    stores_training_rows = True

    def __init__(
        self,
        experts: Annotated[int, msgspec.Meta(ge=1, le=100_000)] = 64,
        k_min: Units | None = None,
        k_max: Units | None = None,
        alpha: Rate = 0.01,
        random_alpha: bool = False,
        similarity: Similarity | None = None,
        codes: Literal["soft", "one-hot"] = "soft",
        features: Share = 1.0,
        dictionary: Count | None = None,
        bundle: Count | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if k_min and k_max and k_min > k_max:
            raise lz.LayerzooError(
                f"drm has k_min={k_min} above k_max={k_max}. Lower k_min, or raise k_max."
            )
        self.experts, self.k_min, self.k_max = experts, k_min, k_max
        self.alpha, self.random_alpha = alpha if codes == "soft" else 0.0, random_alpha
        self.similarity: Any = similarity
        self.features, self.dictionary_rows, self.bundle = features, dictionary, bundle or 1

    def defaults_for(self, profile: lz.Profile) -> dict[str, Any]:
        sizes = self._sizes(profile)
        usual = min(_MOST_CENTRES, max(_FEWEST_CENTRES, int(_CENTRES_A_ROOT * sizes.pool**0.5)))
        k_max = self.k_max or max(self.k_min or 0, usual)
        k_min = self.k_min or (k_max + 1) // 2
        return {
            "k_max": k_max,
            "k_min": k_min,
            "similarity": "euclidean" if profile.columns <= _FEW_COLUMNS else "cosine",
            "bundle": self._usual_bundle(dataclasses.replace(sizes, k_min=k_min, k_max=k_max)),
        }

    def output_profile(self, profile: lz.Profile) -> lz.Profile:
        k, t = (sizes := self._sizes(profile)).k_and_t
        if self.bundle > 1 and not sizes.can_bundle:
            raise lz.LayerzooError(
                f"drm cannot make its experts of bundles of {self.bundle}: each k must be a "
                "multiple of that, with a bundle for each centre that is kept. Leave bundle out."
            )
        return lz.Profile(profile.rows, int(k.sum()), int(t.sum()), sizes.one_hot, bounded=True)

    def rows_needed(self, profile: lz.Profile) -> int:
        if (sizes := self._sizes(profile)).one_hot:
            return sizes.pool
        k, t = (int(part.sum()) for part in sizes.k_and_t)
        for_centres = self.dictionary_rows or k
        return min(profile.rows, max(for_centres, _ROWS_FOR_PEAKS, _ROWS_A_PEAK * k // t))

    def memory_needed(self, profile: lz.Profile) -> dict[str, float]:
        sizes = self._sizes(profile)
        stored = _COPIES_OF_THE_DICTIONARY * sizes.dictionary * profile.row_bytes
        tables = _BYTES_A_CENTRE * int(sizes.k_and_t[0].sum()) + 8 * sizes.dictionary * self.experts
        if sizes.masked:
            return {"experts or k_max": stored + tables}
        return {"dictionary": stored, "experts or k_max": tables}

    def working_bytes(self) -> int:
        return self.dictionary.working_bytes() + 8 * int(self.k.sum()) // self.bundle

    def build(self, input_shape: tuple[int | None, int]) -> None:
        profile, sizes = self.input_profile, self._sizes(self.input_profile)
        (self.k, self.t), self.one_hot, self.bounds = sizes.k_and_t, sizes.one_hot, sizes.bounds
        # Counting the entries that one-hot rows share ranks them, and soft codes can use the count
        # itself unless they need distances.
        needs_distances = self.similarity == "euclidean" and not self.one_hot
        counted = profile.one_hot and not sizes.masked and not needs_distances
        self.dictionary = Dictionary(sizes.dictionary, profile, self.similarity, counted)
        self._build_search(counted)
        if not self.one_hot:
            self._build_shares()

    def _build_search(self, counted: bool) -> None:
        self.members = [
            self._table(f"members_{i}", len(k), int(k.max()) // self.bundle)
            for i, k in enumerate(self._grouped(self.k))
        ]
        self.offsets = self._table("offsets", self.experts)
        # The fast search packs a count and its position into one float, which must hold both.
        bundles = self.dictionary.size // self.bundle
        fits_a_float = ((self.input_profile.entries or 0) + 1) * bundles <= 2**24
        self.keyed = counted and self.one_hot and len(set(self.k)) == 1 and fits_a_float
        if self.keyed:
            self.slots = self._table("slots", bundles, self.experts)

    def _build_shares(self) -> None:
        self.neighbours = self._table("neighbours", self.experts)
        self.kept = self._table("kept", int(self.t.sum()))
        fixed = {"initializer": "ones", "trainable": False}
        self.peaks = self.add_weight(shape=(int(self.k.sum()),), name="peaks", **fixed)
        self.bandwidth = self.add_weight(shape=(), name="bandwidth", **fixed)

    def pretrain_start(self, data: lz.TrainingData) -> None:
        rng, size = np.random.default_rng(self.seed), self.dictionary.size // self.bundle
        sizes = self._sizes(self.input_profile)
        pool = rng.choice(len(data), sizes.pool, replace=False)
        offsets = np.cumsum(self.k) - self.k
        draw = self.bundle if sizes.shared else 1
        centres = [np.sort(rng.choice(len(pool) // draw, k // draw, replace=False)) for k in self.k]
        if sizes.shared:
            pool = pool[: self.dictionary.size]
        else:
            pool = pool[np.concatenate(centres)]
            centres = np.split(np.arange(size), offsets[1:] // self.bundle)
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
        nearest = self._nearest(self.dictionary.call(x))
        if self.one_hot:
            indices = _side_by_side(slots for _, slots in nearest) + self.offsets
            return SparseCodes(indices, ops.ones_like(indices, dtype="float32"))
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

    def anomaly(self, x: Tensor | SparseCodes) -> Tensor:
        """The mean over the experts of how far the nearest centre is."""
        best = ops.max(self._bundled(self.dictionary.call(x)), axis=2)
        nearest = [ops.max(group, axis=2) for group in self._by_expert(best)]
        return ops.mean(self.dictionary.distances(x, ops.concatenate(nearest, axis=1)), axis=1)

    def _usual_bundle(self, sizes: Sizes) -> int:
        wanted = []
        if not sizes.shared and sizes.k_min >= _BUNDLES_AN_EXPERT * search.RUN:
            wanted = [search.RUN]
        elif sizes.shared and sizes.k_min == sizes.k_max and not self.alpha:
            k, most = min(sizes.k_max, sizes.pool), sizes.pool // _LEAST_BUNDLES
            wanted = [n for n in range(1, most + 1) if k % n == 0]
        possible = (n for n in wanted if dataclasses.replace(sizes, bundle=n).can_bundle)
        return max(possible, default=1)

    def _nearest(self, scores: Tensor) -> list[tuple[Tensor, Tensor]]:
        """For each group, the scores and slots of its experts' nearest centres, each of shape
        (rows, experts, t). They lie in each expert's t best bundles."""
        best = ops.max(self._bundled(scores), axis=2) if self.bundle > 1 else scores
        if self.keyed:  # One-hot codes need no scores.
            found = [(None, search.by_key(best, self.members[0], self.slots)[..., None])]
        else:
            groups = zip(self._by_expert(best), self._grouped(self.t), strict=True)
            found = [search.best_of(group, int(t.max())) for group, t in groups]
        if self.bundle == 1:
            return found
        return [
            search.within_bundles(self._bundled(scores), members, slots)
            for members, (_, slots) in zip(self.members, found, strict=True)
        ]

    def _bundled(self, scores: Tensor) -> Tensor:
        return ops.reshape(scores, (-1, scores.shape[1] // self.bundle, self.bundle))

    def _by_expert(self, scores: Tensor) -> Iterator[Tensor]:
        """For each group, the scores of its centres or bundles, of shape (rows, experts, slots)."""
        columns = ops.pad(ops.transpose(scores), ((0, 1), (0, 0)), constant_values=-np.inf)
        return map(functools.partial(search.gathered, columns), self.members)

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
        if isinstance(rows, lz.SparseBatch):
            cells = rows.entries
            seen = masks[owners[np.asarray(cells.rows)], np.asarray(cells.columns)]
            return rows.with_values(np.asarray(cells.values) * seen)
        return rows * masks[owners]

    def _sizes(self, profile: lz.Profile) -> Sizes:
        pool = min(profile.rows, self.dictionary_rows or profile.rows)
        k = (self.k_min or 1, self.k_max or 1)
        codes = (self.alpha, self.random_alpha)
        return Sizes(self.experts, *k, *codes, pool, self.features < 1, self.bundle, self.seed or 0)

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
    if isinstance(rows, lz.SparseBatch):
        centred = rows - lz.ops.total(rows, axis=0) / rows.shape[0]
        return float(ops.mean(lz.ops.sum_of_squares(centred, axis=1)))
    if not isinstance(rows, SparseCodes):
        return float(rows.var(axis=0, dtype="float64").sum())
    mean = np.bincount(rows.indices.ravel(), rows.values.ravel(), profile.columns) / len(
        rows.values
    )
    return float(np.square(rows.values).sum(dtype="float64") / len(rows.values) - mean @ mean)
